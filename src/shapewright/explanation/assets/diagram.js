// The data path. dagre lays out one part at a time, so that a model of any size opens quickly.

const PART_SIZE = 120;
const FAR = 28;
const MANY_USERS = 5;
const MOST_SOURCES = 16;
const SPARE_WIDTH = 10;
const MARGIN = 24;
const SVG = "http://www.w3.org/2000/svg";

const partCount = Math.max(1, Math.ceil(boxes.length / PART_SIZE));
const partSize = Math.ceil(boxes.length / partCount);
const partOf = (index) => Math.floor(index / partSize);
const userCounts = boxes.map(() => 0);
for (const box of boxes) for (const source of box.sources) userCounts[source] += 1;

const view = { part: -1, zoom: 1, drawn: new Map(), edges: [], selected: null };

function titleOf(box) {
  const rest = box.ops.slice(1);
  return box.kind === "op" ? [box.ops[0], rest.length > 2 ? `+${rest.length}` : rest.join(" ")] : [box.name, ""];
}

// An edge from far away starts at a small label instead, which keeps the diagram narrow.
function graphOf(part) {
  const graph = new dagre.graphlib.Graph();
  graph.setGraph({ nodesep: 14, edgesep: 10, ranksep: 26, marginx: MARGIN, marginy: MARGIN });
  for (const box of boxes.slice(part * partSize, (part + 1) * partSize)) {
    const element = button("box", "", () => select(box.index));
    element.title = box.name + (box.ops.length > 1 ? `\n${box.ops.join(", ")}` : "");
    view.drawn.set(box.index, element);
    graph.setNode(`box ${box.index}`, { element });
    for (const source of box.sources.slice(-MOST_SOURCES)) {
      const far = partOf(source) !== part || box.index - source > (userCounts[source] < MANY_USERS ? FAR : FAR / 2);
      const from = far ? `label ${source} ${box.index}` : `box ${source}`;
      if (far) graph.setNode(from, { element: labelFor(boxes[source]) });
      graph.setEdge(from, `box ${box.index}`, { target: box.index });
    }
  }
  return graph;
}

function labelFor(box) {
  const element = button("label clipped", `\u2191 ${titleOf(box)[0]}`, () => reveal(box.index));
  element.title = box.name;
  return element;
}

// Boxes are measured once, with room to spare, so that typing never moves one.
function layOut(graph) {
  const nodes = graph.nodes().map((key) => graph.node(key));
  for (const node of nodes) {
    node.width = node.element.offsetWidth + SPARE_WIDTH;
    node.height = node.element.offsetHeight;
  }
  if (nodes.length > 0) dagre.layout(graph);
  for (const { element, x, y, width, height } of nodes) {
    const place = { left: x - width / 2, top: y - height / 2, width, height };
    for (const [side, pixels] of Object.entries(place)) element.style[side] = `${pixels}px`;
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

function drawEdges(graph, state) {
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
    path.classList.toggle("failing", target === state.failingBox);
    return { path, target };
  });
  return svg;
}

function setZoom(zoom) {
  view.zoom = Math.min(2, Math.max(0.2, zoom));
  byId("canvas").style.zoom = view.zoom;
}

function showPart(part, state) {
  Object.assign(view, { part, drawn: new Map() });
  const graph = graphOf(part);
  setZoom(1);
  byId("canvas").replaceChildren(...graph.nodes().map((key) => graph.node(key).element));
  updateDiagram(state);
  layOut(graph);
  const { width = 0, height = 0 } = graph.graph();
  Object.assign(byId("canvas").style, { width: `${width}px`, height: `${height}px` });
  byId("canvas").prepend(drawEdges(graph, state));
  setZoom(Math.min(1, Math.max(0.8, byId("viewport").clientWidth / width)));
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
  for (const [index, element] of view.drawn) {
    const box = boxes[index];
    const [title, rest] = titleOf(box);
    const failing = index === state.failingBox;
    const marks = { failing, baked: box.baked.length > 0, selected: index === view.selected };
    element.className = ["box", box.kind, ...Object.keys(marks).filter((mark) => marks[mark])].join(" ");
    const badge = failing ? "fails here" : marks.baked && `bakes ${box.baked.join(", ")}`;
    element.replaceChildren(
      make("div", "line", make("b", "clipped", title), make("span", "aside clipped", rest), chips(state, box.tensor)),
      expression(state, box.tensor, true),
      badge ? make("span", "badge", badge) : "",
    );
  }
  for (const { path, target } of view.edges) path.classList.toggle("failing", target === state.failingBox);
}

function scrollToBox(index, state) {
  if (partOf(index) !== view.part) showPart(partOf(index), state);
  centre(view.drawn.get(index));
}

function setUpDiagram(currentState) {
  const baked = boxes.filter((box) => box.baked.length > 0).map((box) => box.index);
  const onClick = (id, action) => byId(id).addEventListener("click", action);
  for (let part = 0; part < partCount; part += 1) byId("part").append(new Option(`part ${part + 1} of ${partCount}`, part));
  byId("part").addEventListener("change", (event) => showPart(Number(event.target.value), currentState()));
  byId("paging").hidden = partCount === 1;
  Object.assign(byId("next-baked"), { hidden: baked.length === 0, textContent: `next of ${baked.length} baked` });
  onClick("next-baked", () => reveal(baked.find((index) => index > (view.selected ?? -1)) ?? baked[0]));
  byId("viewport").addEventListener("mousemove", (event) => {
    if (event.buttons === 1) event.currentTarget.scrollBy(-event.movementX, -event.movementY);
  });
  onClick("earlier", () => showPart(view.part - 1, currentState()));
  onClick("later", () => showPart(view.part + 1, currentState()));
  onClick("smaller", () => setZoom(view.zoom / 1.25));
  onClick("larger", () => setZoom(view.zoom * 1.25));
}
