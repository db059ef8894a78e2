// Draws the cluster graph, with one ring of nodes for each network partition. In a large ("dense") cluster, nodes are
// small and are placed in rows of equal height with their names beside them, so that names never overlap.
const IS_DENSE = nodeIndexes.length > 7,
  RADIUS = IS_DENSE ? 9 : 25,
  SPACING = 140,
  ROW_HEIGHT = 33,
  MAX_NODES_PER_COLUMN = 8;
const LINE_HEIGHT = IS_DENSE ? 14 : 16,
  CHARACTER_WIDTH = 7,
  GAP = 14,
  CAPTION_HEIGHT = 22,
  MAX_TAGS = 10,
  MAX_NODES_WITH_IDLE_LINKS = 12;

// The two ring layouts return the ring's size, the shift of its centre within its panel, and each node's offset from
// that centre. (dx, dy) is the direction from a node to its labels.
function layOutCircularRing(nodes, isOnlyRing) {
  const radius = nodes.length < 2 ? 0 : Math.max(SPACING / 2 / Math.sin(Math.PI / nodes.length), 28 * nodes.length);
  const offsets = nodes.map((_, i) => {
    const angle = radius ? (2 * Math.PI * i) / nodes.length - Math.PI / 2 : Math.PI / 2;
    const dx = Math.cos(angle),
      dy = Math.sin(angle);
    return { x: dx * radius * (isOnlyRing && nodes.length > 2 ? 1.35 : 1), y: dy * radius, dx, dy };
  });
  const extent = Math.max(...offsets.map(offset => offset.x)),
    top = offsets[0].y,
    bottom = Math.max(...offsets.map(offset => offset.y));
  const width = 2 * (extent + (nodes.length > 2 ? 118 : 90)),
    height = bottom - top + 165;
  return { nodes, offsets, width, height, shiftX: 0, shiftY: -(top + bottom) / 2 };
}

function layOutDenseRing(nodes, isOnlyRing) {
  const columnCount = nodes.length > (isOnlyRing ? 1 : MAX_NODES_PER_COLUMN) ? 2 : 1,
    rows = Math.ceil(nodes.length / columnCount);
  const maxNameLength = Math.max(10, ...nodes.map(node => [...data.nodes[node].name].length));
  const step = Math.min(2.5 * ROW_HEIGHT, Math.max(ROW_HEIGHT, 300 / rows));
  const halfHeight = (rows * step) / 2,
    halfWidth = halfHeight * (isOnlyRing ? 1.05 : 0.7),
    labelWidth = Math.min(maxNameLength, 18) * CHARACTER_WIDTH + 36;
  const offsets = nodes.map((_, i) => {
    const dx = i < rows ? 1 : -1,
      y = dx * (((i % rows) + 0.5) * step - halfHeight);
    return { x: dx * halfWidth * Math.sqrt(1 - (y / (halfHeight + step / 3)) ** 2), y, dx, dy: 0 };
  });
  const width = columnCount === 2 ? 2 * (halfWidth + labelWidth) : halfWidth + labelWidth + GAP;
  return {
    nodes,
    offsets,
    width,
    height: 2 * halfHeight + 10,
    shiftX: columnCount === 2 ? 0 : GAP - width / 2,
    shiftY: 0,
  };
}

// Packs one panel per ring into rows, choosing the row length that allows the largest scale within `bounds`.
function layOutPartitions(partitions, bounds) {
  const isSplit = partitions.length > 1,
    caption = isSplit ? CAPTION_HEIGHT : 0;
  const rings = partitions.map(nodes => (IS_DENSE ? layOutDenseRing : layOutCircularRing)(nodes, !isSplit));
  const getRowWidth = row => sum(row.map(ring => ring.width + GAP)),
    getRowHeight = row => Math.max(...row.map(ring => ring.height)) + caption + GAP;
  const pack = perRow => {
    const rows = Array.from({ length: Math.ceil(rings.length / perRow) }, (_, i) =>
      rings.slice(i * perRow, (i + 1) * perRow),
    );
    const scale = Math.min(
      bounds.width / Math.max(...rows.map(getRowWidth)),
      bounds.height / sum(rows.map(getRowHeight)),
      1.25,
    );
    return { rows, scale };
  };
  const { rows, scale } = rings
    .map((_, i) => pack(i + 1))
    .reduce((best, other) => (other.scale >= best.scale ? other : best));
  const width = bounds.width / scale,
    height = bounds.height / scale,
    positions = [];
  let top = 0;
  for (const row of rows) {
    const rowHeight = (getRowHeight(row) * height) / sum(rows.map(getRowHeight));
    let left = 0;
    for (const ring of row) {
      const share = ((ring.width + GAP) * width) / getRowWidth(row);
      ring.panel = { x: left + GAP / 2, y: top + GAP / 2, width: share - GAP, height: rowHeight - GAP };
      Object.assign(ring, { x: left + share / 2 + ring.shiftX, y: top + (rowHeight + caption) / 2 + ring.shiftY });
      ring.offsets.forEach(
        (offset, i) => (positions[ring.nodes[i]] = { ...offset, x: ring.x + offset.x, y: ring.y + offset.y, ring }),
      );
      left += share;
    }
    top += rowHeight;
  }
  return { rings, positions, width, height };
}

function drawTag(label, kind, x, y) {
  const width = label.length * 6.5 + 14;
  return svg(
    "g",
    { class: `tag ${kind}`, transform: `translate(${x} ${y})` },
    svg("rect", { x: -width / 2, y: -9, width, height: 18, rx: 9 }),
    svg("text", {}, label),
  );
}

function drawLinks(snapshot, positions, selected) {
  const links = [],
    alive = snapshot.present.filter(node => snapshot.states[node] !== "ended");
  for (const a of alive)
    for (const b of alive) {
      if (a >= b || positions[a].ring !== positions[b].ring) continue;
      const forward = snapshot.getFault(a, b),
        reverse = snapshot.getFault(b, a),
        fault = formatFault(reverse) && !forward.cut ? reverse : forward;
      const areMembers = [
        [a, b],
        [b, a],
      ].every(ends => ["up", "leaving"].includes(snapshot.getSeenState(...ends)));
      const oneWay =
        formatFault(forward) === formatFault(reverse)
          ? ""
          : ` to ${abbreviate(data.nodes[fault === forward ? b : a].name, 8)}`;
      const rate = areMembers ? getRate(snapshot.index, a, b) + getRate(snapshot.index, b, a) : 0;
      // In a large cluster, idle links would hide the active ones.
      const isVisible =
        areMembers && (nodeIndexes.length <= MAX_NODES_WITH_IDLE_LINKS || rate > 0 || a === selected || b === selected);
      if (isVisible || formatFault(fault))
        links.push({ a, b, rate, tag: formatFault(fault) && formatFault(fault) + oneWay, cut: fault.cut });
    }
  const maxRate = Math.max(10, ...links.map(link => link.rate)),
    lines = [],
    tags = [];
  const densityFactor = Math.min(1, 4.5 / Math.sqrt(links.length));
  for (const { a, b, rate, tag, cut } of links.sort((link, other) => link.rate - other.rate)) {
    const from = positions[a],
      to = positions[b],
      weight = Math.sqrt(rate / maxRate),
      isSelected = a === selected || b === selected;
    const curvature = IS_DENSE ? 0.7 : 0,
      getControlPoint = axis => ((from[axis] + to[axis]) / 2) * (1 - curvature) + from.ring[axis] * curvature;
    const kind = cut ? "cut" : tag ? "slow" : rate > 0 ? "traffic" : "";
    const title = `${data.nodes[a].name} – ${data.nodes[b].name}: ${formatCount(rate)} messages per second ${tag}`;
    lines.push(
      svg(
        "path",
        {
          class: `link ${kind}`,
          d: `M${from.x} ${from.y}Q${getControlPoint("x")} ${getControlPoint("y")} ${to.x} ${to.y}`,
          "stroke-width": tag ? 2.5 : 1 + weight * (IS_DENSE ? 2 : 4),
          opacity: tag ? 0.9 : (0.45 + 0.35 * weight) * (isSelected ? 1 : densityFactor),
        },
        svg("title", {}, title),
      ),
    );
    // Place the tag off-centre, because the links of a ring cross at their midpoints.
    const [start, end] = 2 * (b - a) > alive.length ? [to, from] : [from, to],
      t = alive.length === 5 || alive.length < 4 ? 0.5 : 0.35;
    const getTagPosition = axis =>
      (1 - t) ** 2 * start[axis] + 2 * t * (1 - t) * getControlPoint(axis) + t ** 2 * end[axis];
    const label = tag || (!IS_DENSE && links.length <= MAX_TAGS && rate >= 0.5 && formatCount(rate) + "/s");
    if (label) tags.push(drawTag(label, kind, getTagPosition("x"), getTagPosition("y")));
  }
  return tags.length <= MAX_TAGS ? lines.concat(tags) : lines;
}

// Returns the node's label lines as [CSS class, text] pairs.
function getLabels(node, state, singletons) {
  const { name, roles } = data.nodes[node],
    maxLength = IS_DENSE ? 18 : 14;
  const singletonLabel = singletons.length && [
    "singleton",
    "◆ " + (singletons.length > 1 ? `${singletons.length} singletons` : abbreviate(singletons[0], 12)),
  ];
  const nameLabel = (IS_DENSE || [...name].length > 4) && ["name", abbreviate(name, maxLength)];
  const stateLabel = state !== "up" && ["state", state],
    rolesLabel = roles.length && ["roles", abbreviate(roles.join(", "), maxLength)];
  return (
    IS_DENSE
      ? [nameLabel, stateLabel || singletonLabel || rolesLabel]
      : [nameLabel, stateLabel, rolesLabel, singletonLabel]
  ).filter(Boolean);
}

function drawNode(snapshot, node, position, selected, selectNode) {
  const { name, roles } = data.nodes[node],
    state = snapshot.states[node],
    characters = [...name];
  const singletons = snapshot.services
    .filter(service => service.kind === "singleton" && service.owners[node] > 0)
    .map(service => service.name);
  const sharded = snapshot.services.filter(service => service.kind === "sharded");
  const countShards = owner => sum(sharded.map(service => service.owners[owner])),
    share = countShards(node) / sum(nodeIndexes.map(countShards));
  const labels = getLabels(node, state, singletons),
    extent = RADIUS + (IS_DENSE ? 11 : 15);
  const labelHalfWidth = IS_DENSE
    ? 0
    : (Math.max(0, ...labels.map(([, text]) => [...text].length)) * CHARACTER_WIDTH) / 2;
  const x = position.dx * (extent + labelHalfWidth),
    y = position.dy * (extent + (labels.length * LINE_HEIGHT) / 2);
  const style = IS_DENSE ? `text-anchor: ${position.dx > 0 ? "start" : "end"}` : undefined;
  const title = [
    `${name}: ${state}`,
    roles.join(", "),
    singletons.join(", "),
    share > 0 && `${formatCount(share * 100)}% of the shards`,
  ];
  const initials = characters.length <= 4 ? name : characters[0] + (name.match(/\d{1,2}$/) ?? characters[1]);
  return svg(
    "g",
    {
      class: `member ${state} ${node === selected ? "selected" : ""}`,
      transform: `translate(${position.x} ${position.y})`,
      id: `member-${node}`,
      tabindex: 0,
      role: "button",
      onclick: () => selectNode(node),
      onkeydown: event => {
        if (event.key === "Enter") selectNode(node);
      },
    },
    svg("title", {}, title.filter(Boolean).join("\n")),
    svg("circle", { class: "halo", r: RADIUS + (IS_DENSE ? 7 : 10) }),
    svg("circle", { class: "body", r: RADIUS }),
    // In a dense graph the arc for one node's share would be too short to see, so a full circle is drawn.
    share > 0 &&
      svg("circle", {
        class: "share",
        r: RADIUS + (IS_DENSE ? 2 : 3),
        pathLength: 1,
        "stroke-dasharray": `${IS_DENSE ? 1 : share} 2`,
        transform: "rotate(-90)",
      }),
    !IS_DENSE && svg("text", { class: `initials ${initials.length > 2 ? "long" : ""}` }, initials),
    snapshot.isLeader(node) &&
      (IS_DENSE
        ? svg("text", { class: "initials long" }, "★")
        : svg(
            "g",
            { transform: `translate(${-RADIUS * 0.8} ${-RADIUS * 0.8})` },
            svg("circle", { class: "leader-badge", r: 9 }),
            svg("text", { class: "star" }, "★"),
          )),
    labels.map(([kind, text], i) =>
      svg("text", { class: kind, style, x, y: y + (i - (labels.length - 1) / 2) * LINE_HEIGHT }, text),
    ),
  );
}

function drawPanel(snapshot, { nodes, panel }) {
  const kind = ["minority", "half", "majority"][1 + Math.sign(2 * nodes.length - snapshot.present.length)];
  return svg(
    "g",
    { class: `partition ${kind === "minority" ? "cut" : ""}` },
    svg("rect", { ...panel, rx: 14 }),
    svg("text", { x: panel.x + 14, y: panel.y + 18 }, `${kind} · ${nodes.length} of ${snapshot.present.length}`),
  );
}

function drawGraph(snapshot, selected, selectNode) {
  if (!snapshot.present.length) return replaceContent("graph");
  const { rings, positions, width, height } = layOutPartitions(
    getPartitions(snapshot),
    byId("graph").getBoundingClientRect(),
  );
  byId("graph").setAttribute("viewBox", `0 0 ${width} ${height}`);
  replaceContent(
    "graph",
    rings.length > 1 && rings.map(ring => drawPanel(snapshot, ring)),
    drawLinks(snapshot, positions, selected),
    snapshot.present.map(node => drawNode(snapshot, node, positions[node], selected, selectNode)),
  );
}
