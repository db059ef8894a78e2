// The report page apart from the graph: the time axis, the event list, the node details and the controls. The URL
// fragment stores the selected time and node, as in #t=12.5&node=b.
const urlParams = new URLSearchParams(location.hash.slice(1)),
  duration = Math.max(data.duration, 0.1);
const GUTTER_WIDTH = 76,
  MAX_PLAYBACK_SECONDS = 20,
  MAX_AUTO_EXPANDED_ACTORS = 8;
const view = {
  time: Number.isFinite(parseFloat(urlParams.get("t"))) ? parseFloat(urlParams.get("t")) : duration,
  node: Math.max(
    0,
    data.nodes.findIndex(node => node.name === urlParams.get("node")),
  ),
  line: undefined,
  expanded: new Map(),
  playing: false,
};
let cursor, timeToX;

// Draws the time axis: the message rate, the event markers, and one lane per node with its state over time.
function drawLanes() {
  const width = byId("track").clientWidth,
    lane = Math.max(3, Math.min(13, Math.floor(120 / nodeIndexes.length)));
  const top = 50,
    bottom = top + lane * nodeIndexes.length,
    getSnapshot = createReplayer(),
    bars = [],
    bands = [],
    last = [];
  timeToX = time => GUTTER_WIDTH + ((width - GUTTER_WIDTH) * time) / duration;
  // Round observation times to whole pixels, because a large cluster has very many observations.
  const secondsPerPixel = duration / width,
    eventTimes = [...data.changes, ...data.frames]
      .map(item => item.time)
      .concat(
        data.observations.map(([time]) => Math.min(duration, Math.ceil(time / secondsPerPixel) * secondsPerPixel)),
      );
  const times = [...new Set(eventTimes)].sort((a, b) => a - b);
  times.forEach((time, i) => {
    const snapshot = getSnapshot(time),
      until = times[i + 1] ?? duration;
    for (const node of snapshot.present) {
      if (last[node]?.state !== snapshot.states[node])
        bars.push((last[node] = { node, state: snapshot.states[node], time }));
      last[node].until = until;
    }
    if (getPartitions(snapshot).length < 2) return;
    if (bands.at(-1)?.until === time) bands.at(-1).until = until;
    else bands.push({ time, until });
  });
  const getSpan = ({ time, until }) => ({ x: timeToX(time), width: Math.max(1, timeToX(until) - timeToX(time)) });
  const peak = Math.max(1, ...totalRates),
    labelStride = Math.ceil(12 / lane);
  const minTickStep = (duration * 90) / width,
    power = 10 ** Math.floor(Math.log10(minTickStep));
  const step = power * [1, 2, 5, 10].find(factor => factor * power >= minTickStep);
  const curve = data.frames.map((frame, i) => `V${46 - (28 * totalRates[i]) / peak}H${timeToX(frame.time)}`).join("");
  cursor = svg("g", { class: "cursor" }, svg("line", { y1: 6, y2: bottom + 2 }), svg("circle", { cy: 6, r: 5 }));
  byId("lanes").setAttribute("height", bottom + 20);
  byId("slider").style.width = `${width - GUTTER_WIDTH}px`;
  replaceContent(
    "lanes",
    bands.map(band => svg("rect", { class: "band cut", ...getSpan(band), y: 0, height: bottom })),
    svg("path", { class: "rate", d: `M${GUTTER_WIDTH} 46${curve}V46z` }),
    svg("text", { x: GUTTER_WIDTH - 8, y: 34 }, `${formatCount(peak)}/s`),
    data.timeline.map(line => svg("circle", { class: `mark ${line.severity}`, cx: timeToX(line.time), cy: 6, r: 3 })),
    bars.map(bar =>
      svg("rect", { class: bar.state, ...getSpan(bar), y: top + bar.node * lane, height: lane - (lane > 6 ? 3 : 1) }),
    ),
    nodeIndexes
      .filter(node => node % labelStride === 0)
      .map(node =>
        svg("text", { x: GUTTER_WIDTH - 8, y: top + (node + 0.4) * lane }, abbreviate(data.nodes[node].name, 10)),
      ),
    Array.from({ length: Math.floor(duration / step) + 1 }, (_, i) =>
      svg("text", { class: "tick", x: timeToX(i * step), y: bottom + 11 }, `${Number((i * step).toPrecision(6))}s`),
    ),
    cursor,
  );
}

// `branches` and `earlier` are trees as packed by page.lua, sampled `elapsed` seconds apart.
function buildTreeRows(branches, earlier, elapsed, path, depth) {
  const countActors = ([, , , , , folded, children]) => 1 + folded + sum(children.map(countActors));
  return branches.flatMap(branch => {
    const [name, state, handled, mailbox, restarts, folded, children] = branch;
    const key = `${path}/${name}`,
      before = earlier?.find(other => other[0] === name),
      descendantCount = countActors(branch) - 1;
    const open = view.expanded.get(key) ?? (depth === 0 || descendantCount <= MAX_AUTO_EXPANDED_ACTORS);
    const indent = level => `padding-left: ${level * 16}px`;
    const label = [html("span", { class: "expander" }, descendantCount > 0 && (open ? "▾" : "▸")), name];
    const toggle = () => {
      view.expanded.set(key, !open);
      draw();
    };
    const row = html(
      "tr",
      {},
      html(
        "td",
        { style: indent(depth), title: name },
        descendantCount ? html("button", { id: key, onclick: toggle, "aria-expanded": open }, label) : label,
        descendantCount > 0 && !open && html("small", {}, `  ${formatCount(descendantCount)} inside`),
      ),
      html("td", { class: "muted" }, state),
      html("td", {}, handled > 0 && formatCount(handled)),
      html("td", {}, before && handled > before[2] && formatCount((handled - before[2]) / elapsed)),
      html("td", { class: "warning" }, mailbox > 0 && formatCount(mailbox)),
      html("td", { class: "bad" }, restarts > 0 && formatCount(restarts)),
    );
    const omittedRow = html(
      "tr",
      {},
      html("td", { class: "muted", colspan: 6, style: indent(depth + 2) }, `and ${formatCount(folded)} more`),
    );
    return open
      ? [row, ...buildTreeRows(children, before?.[6], elapsed, key, depth + 1), ...(folded ? [omittedRow] : [])]
      : [row];
  });
}

const buildTable = (headings, rows) =>
  html(
    "div",
    {},
    html(
      "table",
      {},
      html(
        "tr",
        {},
        headings.map(heading => html("th", {}, heading)),
      ),
      rows,
    ),
  );

function drawDetail(snapshot) {
  const node = view.node,
    { name, address, roles } = data.nodes[node],
    sample = snapshot.getSample(node);
  const state = snapshot.states[node] ?? "not started",
    [tree, earlier] = sample ? getRecentTrees(snapshot.index, node) : [];
  const details = sample
    ? [
        address,
        `${formatCount(sample.actors)} actors`,
        sample.entities && `${formatCount(sample.entities)} entities`,
        `${(sample.memory / 2 ** 20).toFixed(1)} MB`,
        sample.failures && `${formatCount(sample.failures)} failures`,
      ]
    : [address];
  const buildPeerRow = peer =>
    html(
      "tr",
      {},
      html(
        "td",
        { title: `seen as ${snapshot.getSeenState(node, peer)}` },
        html("i", { class: snapshot.getSeenState(node, peer) }),
        data.nodes[peer].name,
        html("small", {}, `  ${formatFault(snapshot.getFault(node, peer))}`),
      ),
      [getRate(snapshot.index, node, peer), getRate(snapshot.index, peer, node)].map(rate =>
        html("td", {}, rate > 0 && formatCount(rate)),
      ),
    );
  replaceContent(
    "node",
    html(
      "h3",
      {},
      name,
      html("span", { class: `chip ${state}` }, state),
      snapshot.isLeader(node) && html("span", { class: "chip action" }, "leader"),
      roles.map(role => html("span", { class: "chip" }, role)),
      html("small", {}, details.filter(Boolean).join("  ·  ")),
    ),
    sample &&
      html(
        "div",
        { class: "halves" },
        buildTable(
          ["Actor", "State", "Handled", "Per s", "Mailbox", "Restarts"],
          tree ? buildTreeRows(tree.roots, earlier?.roots, tree.time - earlier?.time, "", 0) : [],
        ),
        buildTable(["Peer", "Out/s", "In/s"], snapshot.present.filter(peer => peer !== node).map(buildPeerRow)),
      ),
  );
}

function drawService(snapshot, { name, kind, settled, owners }) {
  const ownerIndexes = nodeIndexes.filter(node => owners[node] > 0),
    isUnavailable = node => !["up", "leaving"].includes(snapshot.states[node]);
  const heading = end => html("p", {}, html("b", {}, name), html("small", {}, kind + (settled ? "" : ", moving")), end);
  if (kind === "singleton" || !ownerIndexes.length) {
    const severity = !ownerIndexes.length || isUnavailable(ownerIndexes[0]) ? "bad" : "good";
    return html(
      "div",
      { class: "service" },
      heading(
        html(
          "span",
          { class: `chip ${severity}` },
          ownerIndexes.length ? "on " + abbreviate(data.nodes[ownerIndexes[0]].name, 20) : "nowhere",
        ),
      ),
    );
  }
  return html(
    "div",
    { class: "service" },
    heading(html("small", {}, `${sum(owners)} shards on ${ownerIndexes.length}`)),
    html(
      "div",
      { class: "bar" },
      ownerIndexes.map(node =>
        html(
          "span",
          {
            class: `${isUnavailable(node) ? "bad" : "shards"} ${node === view.node ? "selected" : ""}`,
            style: `flex: ${owners[node]} 1 0`,
            title: `${data.nodes[node].name}: ${owners[node]} shards`,
            onclick: () => selectNode(node),
          },
          ownerIndexes.length <= 12 && data.nodes[node].name,
        ),
      ),
    ),
  );
}

const getCurrentLine = () => view.line ?? findLastIndexAt(data.timeline, view.time);

function draw() {
  const snapshot = createReplayer()(view.time),
    current = getCurrentLine(),
    focused = document.activeElement?.id;
  const figures = {
    "nodes up": `${snapshot.states.filter(state => state === "up").length} of ${snapshot.present.length}`,
    actors: formatCount(sum(snapshot.present.map(node => snapshot.getSample(node)?.actors ?? 0))),
    "on links": `${formatCount(totalRates[snapshot.index] ?? 0)}/s`,
  };
  replaceContent(
    "figures",
    Object.entries(figures).map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value))),
  );
  drawGraph(snapshot, view.node, selectNode);
  drawDetail(snapshot);
  replaceContent(
    "services",
    html("h2", {}, "Singletons and shards"),
    snapshot.services.length
      ? snapshot.services.map(service => drawService(snapshot, service))
      : html("p", { class: "service muted" }, "None at this time."),
  );
  [...byId("timeline").children].forEach((item, i) => {
    item.classList.toggle("future", i > current);
    item.classList.toggle("current", i === current);
  });
  byId("clock").textContent = formatSeconds(view.time);
  byId("slider").value = view.time;
  byId("play")
    .querySelector("path")
    .setAttribute("d", view.playing ? "M3 2h4v12H3zM9 2h4v12H9z" : "M4 2v12l10-6z");
  cursor.setAttribute("transform", `translate(${timeToX(view.time)})`);
  if (focused) byId(focused)?.focus({ preventScroll: true });
}

function updateUrl() {
  history.replaceState(
    null,
    "",
    "#" + new URLSearchParams({ t: Math.ceil(view.time * 100) / 100, node: data.nodes[view.node].name }),
  );
}

function selectNode(node) {
  view.node = node;
  draw();
  updateUrl();
}

function seek(time, line) {
  Object.assign(view, { time: Math.min(Math.max(time, 0), duration), line });
  draw();
  const list = byId("timeline"),
    item = list.querySelector(".current");
  if (
    item &&
    (item.offsetTop < list.scrollTop || item.offsetTop + item.offsetHeight > list.scrollTop + list.clientHeight)
  ) {
    list.scrollTop = item.offsetTop - list.clientHeight / 2;
  }
}

function pauseAt(time, line) {
  view.playing = false;
  seek(time, line);
  updateUrl();
}

function togglePlayback() {
  if (view.playing) return pauseAt(view.time);
  const run = (view.playing = { from: view.time < duration ? view.time : 0, startedAt: performance.now() });
  const step = () => {
    if (view.playing !== run) return;
    const time =
      run.from + (((performance.now() - run.startedAt) / 1000) * duration) / Math.min(duration, MAX_PLAYBACK_SECONDS);
    if (time >= duration) return pauseAt(duration);
    seek(time);
    requestAnimationFrame(step);
  };
  step();
}

// Seeks to the time of the line's last observation, so that the graph shows the state that the line describes.
const showLine = line =>
  data.timeline[line] ? pauseAt(data.timeline[line].last, line) : pauseAt(line < 0 ? 0 : duration);
const showPreviousLine = () =>
  showLine(getCurrentLine() - (view.line === undefined && data.timeline[getCurrentLine()]?.last < view.time ? 0 : 1));
const showNextLine = () => showLine(getCurrentLine() + 1);

// Wraps each word in a span, so that lines break after commas and spaces but not at a hyphen in a name.
const wrapWords = text => text.match(/[^ ,]*,|[^ ,]+| /g).map(word => (word === " " ? word : html("span", {}, word)));

document.body.classList.toggle("dense", IS_DENSE);
document.body.style.setProperty("--nodes", nodeIndexes.length);
byId("about").textContent = [
  `${nodeIndexes.length} node${nodeIndexes.length === 1 ? "" : "s"}`,
  formatSeconds(data.duration),
  data.seed ? `simulated, seed ${data.seed}` : "real processes",
].join("  ·  ");
replaceContent(
  "legend",
  [
    ["up"],
    ["joining", "joining or out"],
    ["unreachable"],
    ["paused"],
    ["ended"],
    ["traffic", "messages"],
    ["slow"],
    ["cut"],
    ["shards"],
  ].map(([kind, text]) => html("li", {}, html("i", { class: kind }), text ?? kind)),
  html("li", {}, html("b", {}, "★"), "leader"),
  html("li", {}, html("b", {}, "◆"), "singleton"),
);
replaceContent(
  "timeline",
  data.timeline.map((line, i) =>
    html(
      "li",
      { class: line.severity },
      html(
        "button",
        {
          onclick: () => {
            view.node = line.nodes[0] ?? view.node;
            showLine(i);
          },
        },
        html("time", {}, formatSeconds(line.time)),
        html("i"),
        html("p", {}, wrapWords(line.text)),
      ),
    ),
  ),
  data.omitted_count > 0 && html("li", { class: "muted" }, `${data.omitted_count} more events are omitted.`),
);
Object.assign(byId("slider"), {
  max: duration,
  oninput: event => seek(Number(event.target.value)),
  onchange: () => pauseAt(view.time),
});
byId("play").onclick = togglePlayback;
byId("previous").onclick = showPreviousLine;
byId("next").onclick = showNextLine;
addEventListener("keydown", event => {
  const action = {
    ArrowLeft: showPreviousLine,
    ArrowRight: showNextLine,
    " ": event.target.tagName !== "BUTTON" && togglePlayback,
  }[event.key];
  if (!action || event.altKey || event.metaKey || (event.target.id === "slider" && event.key !== " ")) return;
  event.preventDefault();
  action();
});
addEventListener("resize", () => {
  drawLanes();
  draw();
});
drawLanes();
seek(view.time);
