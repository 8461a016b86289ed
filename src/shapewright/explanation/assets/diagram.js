// The data path. dagre lays out one part at a time, so that a model of any size opens quickly.

const PART_SIZE = 120;
const FAR = 28;
const MANY_USERS = 5;
const MOST_SOURCES = 16;
const MOST_OPS = 4;
const MARGIN = 24;
const ZOOM = { least: 0.05, most: 2, step: 1.25, readable: 0.8 };
const SVG = "http://www.w3.org/2000/svg";

const partCount = Math.max(1, Math.ceil(boxes.length / PART_SIZE));
const partSize = Math.ceil(boxes.length / partCount);
const partOf = (index) => Math.floor(index / partSize);
const users = boxes.map(() => []);
for (const box of boxes) for (const source of box.sources) users[source].push(box);

const view = { part: -1, zoom: 1, width: 0, height: 0, drawn: new Map(), frames: new Map(), edges: [], selected: null };

function titleOf({ kind, name, ops }) {
  if (kind === "input" || kind === "output") return [name, ""];
  if (kind === "join") return [`end ${ops[0]}`, ""];
  const shown = ops.length > MOST_OPS ? [...ops.slice(1, MOST_OPS - 1), `+${ops.length - MOST_OPS + 1}`] : ops.slice(1);
  return [ops[0], shown.join(" ")];
}

// An edge from far away is left out, which keeps the diagram narrow, unless the path would break without it.
function isDrawn(source, target) {
  if (partOf(source.index) !== partOf(target.index) || target.sources.lastIndexOf(source.index) < target.sources.length - MOST_SOURCES) return false;
  const isOnlyPath = target.sources.length === 1 && users[source.index].length === 1;
  const reach = users[source.index].length < MANY_USERS ? FAR : FAR / 2;
  const beginsSide = target.sources.some((index) => boxes[index].kind === "fork");
  return isOnlyPath || beginsSide || target.kind === "join" || target.index - source.index <= reach;
}

// Stands at each end of an edge that is left out, and leads to the other end.
function label(arrow, ends) {
  const text = ends.length === 1 ? titleOf(ends[0])[0] : `${ends.length} uses`;
  const element = button("label clipped", `${arrow} ${text}`, () => reveal(ends[0].index, true));
  return Object.assign(element, { title: ends.slice(0, MOST_SOURCES).map((end) => end.name).join("\n"), tabIndex: -1 });
}

function graphOf(part) {
  const graph = new dagre.graphlib.Graph({ compound: true });
  graph.setGraph({ nodesep: 14, edgesep: 10, ranksep: 26, marginx: MARGIN, marginy: MARGIN });
  const add = (key, element, frame) => {
    graph.setNode(key, { element });
    if (frame === null) return;
    if (!view.frames.has(frame)) {
      view.frames.set(frame, make("div", "frame"));
      add(`frame ${frame}`, view.frames.get(frame), frames[frame].parent);
    }
    graph.setParent(key, `frame ${frame}`);
  };
  for (const box of boxes.slice(part * partSize, (part + 1) * partSize)) {
    const element = Object.assign(button("box", "", () => select(box.index)), { tabIndex: -1 });
    element.title = box.name + (box.ops.length > 1 ? `\n${box.ops.join(", ")}` : "");
    view.drawn.set(box.index, element);
    add(`box ${box.index}`, element, box.frame);
    for (const source of box.sources.slice(-MOST_SOURCES).map((index) => boxes[index])) {
      const from = isDrawn(source, box) ? `box ${source.index}` : `from ${source.index} to ${box.index}`;
      if (!isDrawn(source, box)) add(from, label("\u2191", [source]), box.frame);
      graph.setEdge(from, `box ${box.index}`, { target: box.index });
    }
    const far = users[box.index].filter((user) => !isDrawn(box, user));
    if (far.length > 0) {
      add(`from ${box.index}`, label("\u2193", far), box.frame);
      graph.setEdge(`box ${box.index}`, `from ${box.index}`, { target: -1 });
    }
  }
  return graph;
}

// Boxes are measured once, with room for larger numbers, so that typing never moves one.
function layOut(graph) {
  const nodes = graph.nodes().map((key) => graph.node(key));
  byId("sheet").classList.add("measuring");
  for (const node of nodes.filter(({ element }) => !element.classList.contains("frame"))) {
    Object.assign(node, { width: node.element.offsetWidth + 2, height: node.element.offsetHeight });
  }
  byId("sheet").classList.remove("measuring");
  if (nodes.length > 0) dagre.layout(graph);
  for (const { element, x, y, width, height } of nodes) {
    const place = { left: x - width / 2, top: y - height / 2, width, height };
    for (const [side, pixels] of Object.entries(place)) element.style[side] = `${pixels}px`;
  }
  // A frame may be wider than the pane, so its title goes above its first box.
  for (const [frame, element] of view.frames) {
    const [, first] = [...view.drawn].find(([index]) => boxes[index].frame === frame) ?? [];
    if (first) element.style.setProperty("--start", `${first.offsetLeft - element.offsetLeft}px`);
  }
}

function curve(points) {
  const middle = (a, b) => `${(a.x + b.x) / 2},${(a.y + b.y) / 2}`;
  const last = points.length - 1;
  const bends = points.slice(1, last).map((p, n) => (
    `Q${p.x},${p.y} ${n + 2 === last ? `${points[last].x},${points[last].y}` : middle(p, points[n + 2])}`
  ));
  return `M${points[0].x},${points[0].y} ${bends.join(" ")}`;
}

function drawEdges(graph) {
  const svg = document.createElementNS(SVG, "svg");
  view.edges = graph.edges().map((key) => {
    const { points, target } = graph.edge(key);
    const [from, to] = [graph.node(key.v), graph.node(key.w)];
    const within = (node, x) => Math.min(Math.max(x, node.x - node.width / 2 + 14), node.x + node.width / 2 - 14);
    const bends = points.slice(1, -1);
    const start = { x: within(from, bends[0].x), y: from.y + from.height / 2 };
    const end = { x: within(to, bends.at(-1).x), y: to.y - to.height / 2 };
    const path = svg.appendChild(document.createElementNS(SVG, "path"));
    path.setAttribute("d", curve([start, ...bends, end]));
    return { path, target };
  });
  return svg;
}

// What is in the middle of the pane stays there.
function setZoom(zoom) {
  const [viewport, canvas] = [byId("viewport"), byId("canvas")];
  const middle = () => {
    const [outer, inner] = [viewport.getBoundingClientRect(), canvas.getBoundingClientRect()];
    return [outer.x + viewport.clientWidth / 2 - inner.x, outer.y + viewport.clientHeight / 2 - inner.y];
  };
  const before = middle().map((pixels) => pixels / view.zoom);
  view.zoom = Math.min(ZOOM.most, Math.max(ZOOM.least, zoom));
  Object.assign(canvas.style, { width: `${view.width * view.zoom}px`, height: `${view.height * view.zoom}px` });
  byId("sheet").style.transform = `scale(${view.zoom})`;
  viewport.scrollBy(...middle().map((pixels, axis) => before[axis] * view.zoom - pixels));
}

function fit() {
  const { offsetWidth, offsetHeight } = byId("viewport");
  setZoom(Math.min(1, (offsetWidth - 2) / view.width, (offsetHeight - 2) / view.height));
}

function showPart(part, state) {
  const isFirst = view.part < 0;
  Object.assign(view, { part, drawn: new Map(), frames: new Map(), edges: [] });
  const [graph, sheet] = [graphOf(part), byId("sheet")];
  const elements = graph.nodes().map((key) => graph.node(key).element);
  sheet.replaceChildren(...elements);
  updateDiagram(state);
  layOut(graph);
  Object.assign(view, { width: graph.graph().width ?? 0, height: graph.graph().height ?? 0 });
  Object.assign(sheet.style, { width: `${view.width}px`, height: `${view.height}px` });
  sheet.prepend(drawEdges(graph));
  updateDiagram(state);
  setZoom(isFirst ? Math.min(1, Math.max(ZOOM.readable, byId("viewport").clientWidth / view.width)) : view.zoom);
  byId("part").value = part;
  byId("earlier").disabled = part === 0;
  byId("later").disabled = part === partCount - 1;
  const firsts = [...view.drawn.values()].slice(0, FAR / 2);
  if (firsts.length > 0) centre(firsts.sort((a, b) => a.offsetLeft - b.offsetLeft)[firsts.length >> 1]);
  byId("viewport").scrollTop = 0;
}

function centre(element) {
  const viewport = byId("viewport");
  const [inner, outer] = [element.getBoundingClientRect(), viewport.getBoundingClientRect()];
  viewport.scrollBy(inner.x + inner.width / 2 - outer.x - outer.width / 2, inner.y - outer.y - 0.6 * outer.height);
}

function updateDiagram(state) {
  const isFailing = (index) => state.failingBoxes.includes(index);
  for (const [index, element] of view.drawn) {
    const box = boxes[index];
    const [[title, rest], shape] = [titleOf(box), state.shapeOf(box.tensor)];
    const marks = { failing: isFailing(index), baked: box.baked.length > 0, selected: index === view.selected };
    element.className = ["box", box.kind, ...Object.keys(marks).filter((mark) => marks[mark])].join(" ");
    const badge = marks.failing ? "fails here" : marks.baked && `bakes ${box.baked.join(", ")}`;
    const hasShape = box.kind !== "fork";
    element.replaceChildren(
      make("div", "line", make("b", "", title), make("span", "aside", rest), hasShape && chips(state, shape)),
      hasShape ? expression(shape, true) : "",
      badge ? make("span", "badge", badge) : "",
    );
  }
  for (const [index, element] of view.frames) {
    const { title, label: name } = frames[index];
    const isDead = state.run.failedSides.has(name);
    element.classList.toggle("failing", isDead);
    const note = isDead ? ": cannot run" : state.run.skippedSides.has(name) ? ": not taken" : "";
    element.replaceChildren(Object.assign(make("span", "badge", title + note), { title: name }));
  }
  for (const { path, target } of view.edges) path.classList.toggle("failing", isFailing(target));
}

function scrollToBox(index, state) {
  if (partOf(index) !== view.part) showPart(partOf(index), state);
  if (view.zoom < ZOOM.readable / 2) setZoom(ZOOM.readable);
  centre(view.drawn.get(index));
}

function setUpDiagram(currentState) {
  const viewport = byId("viewport");
  const baked = boxes.filter((box) => box.baked.length > 0).map((box) => box.index);
  const onClick = (id, action) => byId(id).addEventListener("click", action);
  for (let part = 0; part < partCount; part += 1) byId("part").append(new Option(`part ${part + 1} of ${partCount}`, part));
  byId("part").addEventListener("change", (event) => showPart(Number(event.target.value), currentState()));
  byId("paging").hidden = partCount === 1;
  Object.assign(byId("next-baked"), { hidden: baked.length === 0, textContent: `next of ${baked.length} baked` });
  onClick("next-baked", () => reveal(baked.find((index) => index > (view.selected ?? -1)) ?? baked[0]));
  onClick("earlier", () => showPart(view.part - 1, currentState()));
  onClick("later", () => showPart(view.part + 1, currentState()));
  onClick("smaller", () => setZoom(view.zoom / ZOOM.step));
  onClick("larger", () => setZoom(view.zoom * ZOOM.step));
  onClick("fit", fit);
  viewport.addEventListener("mousemove", (event) => {
    if (event.buttons === 1) viewport.scrollBy(-event.movementX, -event.movementY);
  });
  viewport.addEventListener("keydown", (event) => {
    const id = { "+": "larger", "=": "larger", "-": "smaller", 0: "fit" }[event.key];
    if (id && !event.ctrlKey && !event.metaKey) byId(id).click();
  });
  // From the pane itself, the first arrow key goes to the first box that is in sight.
  const fromTop = (a, b) => a.offsetTop - b.offsetTop || a.offsetLeft - b.offsetLeft;
  const isInReach = (element) => document.activeElement !== viewport || element.offsetTop * view.zoom >= viewport.scrollTop;
  onArrows(viewport, () => [...viewport.querySelectorAll("button")].filter(isInReach).sort(fromTop));
}
