// The report's data model: reconstructs the cluster's state at any time. Process states, link faults and membership are
// replayed from events, so they are exact. Everything else comes from the latest frame (a packed sample) before that
// time. page.lua describes `data`. DOM and formatting helpers follow at the end.
const data = JSON.parse(document.getElementById("data").textContent);
const nodeIndexes = data.nodes.map((_, index) => index);
const sum = numbers => numbers.reduce((total, number) => total + number, 0);
for (const frame of data.frames) for (const node of frame.nodes) if (node) node.sent = new Map(node.sent);
const getLinkKey = (from, to) => from * nodeIndexes.length + to;

// Returns the index of the last item whose time is at most `time`, or -1. `list` is sorted by time.
function findLastIndexAt(list, time) {
  let low = -1,
    high = list.length - 1;
  while (low < high) {
    const middle = Math.ceil((low + high) / 2);
    if (list[middle].time <= time) low = middle;
    else high = middle - 1;
  }
  return low;
}

// Applies a process or link event to `cluster`.
function applyChange(cluster, change) {
  const { kind, node, from, to } = change;
  const addFault = (a, b, fault) =>
    cluster.faults.set(getLinkKey(a, b), { ...cluster.faults.get(getLinkKey(a, b)), ...fault });
  if (kind === "start") cluster.incarnations[node] = { since: change.time, state: "joining", view: [] };
  if (kind === "start" || kind === "resume") cluster.processes[node] = "running";
  if (kind === "kill" || kind === "exit") cluster.processes[node] = "ended";
  if (kind === "pause") cluster.processes[node] = "paused";
  if (kind === "cut") addFault(from, to, { cut: true });
  if (kind === "link") {
    const fault = { delay: change.delay, jitter: change.jitter, loss: change.loss };
    addFault(from, to, fault);
    if (!change.one_way) addFault(to, from, fault);
  }
  if (kind === "heal" && from === undefined) cluster.faults.clear();
  if (kind === "heal" && from !== undefined)
    for (const key of [getLinkKey(from, to), getLinkKey(to, from)]) cluster.faults.delete(key);
  if (kind === "partition") {
    for (const group of change.groups)
      for (const other of change.groups) {
        if (group !== other) for (const a of group) for (const b of other) addFault(a, b, { cut: true });
      }
  }
}

// Applies a membership event that `node` observed about `member`. `code` is one of OBSERVATION_CODES in page.lua. A
// node that observes its own removal is outside the cluster, so its view is cleared.
function applyObservation(cluster, [, node, member, code]) {
  const incarnation = cluster.incarnations[node];
  if (code === "*") return (incarnation.isLeader = member === node);
  if (member === node && code === "d") {
    return Object.assign(incarnation, {
      state: incarnation.state === "leaving" ? "outside" : "out",
      view: [],
      isLeader: false,
    });
  }
  if (code === "r") return (incarnation.view[member] = "up");
  incarnation.view[member] = { u: "up", l: "leaving", x: "unreachable", d: "removed" }[code];
  if (member !== node) return;
  incarnation.state = incarnation.view[node];
  for (const other of cluster.incarnations) if (other?.view[node] === "removed") other.view[node] = undefined;
}

// Returns a function that maps a time to a snapshot of the cluster. The times must not decrease, and each snapshot is
// valid only until the next call.
function createReplayer() {
  const cluster = { processes: [], incarnations: [], faults: new Map() };
  let nextChange = 0,
    nextObservation = 0;
  return time => {
    for (;;) {
      const changeTime = data.changes[nextChange]?.time ?? Infinity,
        observationTime = data.observations[nextObservation]?.[0] ?? Infinity;
      if (Math.min(changeTime, observationTime) > time) break;
      if (changeTime <= observationTime) applyChange(cluster, data.changes[nextChange++]);
      else applyObservation(cluster, data.observations[nextObservation++]);
    }
    const index = findLastIndexAt(data.frames, time),
      frame = data.frames[index];
    const present = nodeIndexes.filter(node => cluster.processes[node]),
      isRunning = node => cluster.processes[node] === "running";
    const getSample = node => isRunning(node) && frame?.time >= cluster.incarnations[node].since && frame.nodes[node];
    const getSeenState = (node, other) => cluster.incarnations[node].view[other] ?? "outside";
    const members = present.filter(node => isRunning(node) && cluster.incarnations[node].state === "up");
    const getState = node => {
      if (!isRunning(node)) return cluster.processes[node];
      const { state } = cluster.incarnations[node];
      if (state !== "up") return state === "joining" && getSample(node)?.outside ? "outside" : state;
      const suspecting = members.filter(other => ["unreachable", "removed"].includes(getSeenState(other, node)));
      return 2 * suspecting.length > members.length ? "unreachable" : "up";
    };
    const states = nodeIndexes.map(getState);
    return {
      index,
      present,
      getSample,
      getSeenState,
      states,
      services: frame?.services ?? [],
      isLeader: node => states[node] === "up" && cluster.incarnations[node].isLeader,
      getFault: (from, to) => cluster.faults.get(getLinkKey(from, to)) ?? {},
    };
  };
}

// getRate returns a link's messages per second over about one second before frame `index`. A counter that has decreased
// was reset by a restart.
const RATE_WINDOW_SECONDS = 0.95,
  earlierFrames = data.frames.map(frame => data.frames[findLastIndexAt(data.frames, frame.time - RATE_WINDOW_SECONDS)]);
function getRate(index, from, to) {
  const now = data.frames[index],
    before = earlierFrames[index];
  if (!now?.nodes[from] || !before?.nodes[from]) return 0;
  const count = now.nodes[from].sent.get(to) ?? 0,
    earlier = before.nodes[from].sent.get(to) ?? 0;
  return (count >= earlier ? count - earlier : count) / (now.time - before.time);
}
const totalRates = data.frames.map((frame, index) =>
  sum(frame.nodes.flatMap((node, from) => (node ? [...node.sent.keys()].map(to => getRate(index, from, to)) : []))),
);

// Returns the connected components of the network, as sorted lists of node indexes.
function getPartitions(snapshot) {
  const unvisited = new Set(snapshot.present),
    partitions = [];
  for (const first of unvisited) {
    const partition = [first];
    unvisited.delete(first);
    for (const node of partition)
      for (const other of unvisited) {
        if (!snapshot.getFault(node, other).cut || !snapshot.getFault(other, node).cut)
          (partition.push(other), unvisited.delete(other));
      }
    partitions.push(partition.sort((a, b) => a - b));
  }
  return partitions;
}

// Returns the node's two latest actor trees up to frame `index`. In a large report only some frames have trees.
function getRecentTrees(index, node) {
  const trees = [];
  for (; index >= 0 && trees.length < 2 && data.frames[index].nodes[node]; index--) {
    const { time, nodes } = data.frames[index];
    if (nodes[node].tree && !(trees[0]?.time - time < RATE_WINDOW_SECONDS))
      trees.push({ time, roots: nodes[node].tree });
  }
  return trees;
}

// String children become text nodes, so user-supplied names are never parsed as markup.
function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (value !== undefined) element.setAttribute(name, value);
  }
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}
const html = (tag, attributes = {}, ...children) => populateElement(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  populateElement(document.createElementNS(byId("graph").namespaceURI, tag), attributes, children);
const byId = id => document.getElementById(id);
const replaceContent = (id, ...children) =>
  byId(id).replaceChildren(populateElement(new DocumentFragment(), {}, children));

// Shortens `text` by removing its middle, because names usually differ at their ends.
function abbreviate(text, maxLength) {
  const characters = [...text],
    tail = Math.floor(maxLength / 3);
  return characters.length > maxLength
    ? `${characters.slice(0, maxLength - tail - 1).join("")}…${characters.slice(-tail).join("")}`
    : text;
}
const formatSeconds = time => time.toFixed(1) + "s";
const formatCount = number =>
  number >= 1e6
    ? (number / 1e6).toFixed(1) + "M"
    : number >= 1e4
      ? (number / 1e3).toFixed(1) + "k"
      : String(Number(number.toFixed(number < 10 ? 1 : 0)));
const formatFault = fault =>
  fault.cut
    ? "cut"
    : [
        fault.delay && `${formatCount(fault.delay * 1000)} ms`,
        fault.jitter && `±${formatCount(fault.jitter * 1000)} ms`,
        fault.loss && `${formatCount(fault.loss * 100)}% loss`,
      ]
        .filter(Boolean)
        .join(" ");
