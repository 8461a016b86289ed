// Builds elements. Strings only ever become text nodes, so names from the model stay text.

const COLOURS = 8;
const byId = (id) => document.getElementById(id);
const colours = new Map(data.fields.map((field, index) => [field.name, `var(--dim-${index % COLOURS})`]));
const colourOf = (name) => colours.get(name) ?? "var(--muted)";
const longestFirst = [...colours.keys()].sort((a, b) => b.length - a.length);
const literal = (text) => text.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&");
const dimNames = new RegExp(`(?<!\\w)(${longestFirst.map(literal).join("|") || "(?!)"})(?!\\w)`);

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

function button(className, label, action) {
  const element = make("button", className, label);
  element.addEventListener("click", action);
  return element;
}

// The arrow keys move between the elements that `items` lists.
function onArrows(container, items, arrive = (element) => element.focus()) {
  container.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const all = items();
    if (!step || all.length === 0) return;
    event.preventDefault();
    arrive(all[Math.min(all.length - 1, Math.max(0, all.indexOf(event.target) + step))]);
  });
}

// Fills a part of the summary, and hides its section if there is nothing to show.
function fill(id, children) {
  byId(id).replaceChildren(...children);
  byId(id).parentElement.hidden = children.length === 0;
}

function dimName(name) {
  const element = make("span", "name", name);
  element.style.color = colourOf(name);
  return element;
}

const coloured = (text) => text.split(dimNames).map((part, index) => (index % 2 ? dimName(part) : part));
const spelled = (dims) => (dims ? `[${dims.map((dim) => data.dims[dim].text).join(", ")}]` : "rank unknown");
const isSymbolic = (dims) => !dims || dims.some((dim) => data.dims[dim].names.length > 0);

function chip(dim, value) {
  const { names, text } = data.dims[dim];
  const element = make("span", names.length ? "chip free" : "chip", String(value ?? (names.length ? "?" : text)));
  const stripes = names.map((name, n) => `${colourOf(name)} ${(100 * n) / names.length}% ${(100 * (n + 1)) / names.length}%`);
  if (names.length) element.style.background = `linear-gradient(110deg, ${stripes.join(", ")})`;
  element.title = text;
  return element;
}

// A shape as numbers, each in the colours of the input dims that it depends on.
function chips(evaluator, { dims, reached }) {
  const parts = dims?.map((dim) => chip(dim, reached ? evaluator.dim(dim) : null)) ?? [];
  return make("span", reached ? "chips" : "chips unreached", dims?.length === 0 ? make("span", "chip", "scalar") : parts);
}

// Where room is short, `(h + 15)//16` is written as a division that rounds up.
function shortened(text) {
  const ceiling = (whole, name, extra, step) => (Number(extra) + 1 === Number(step) ? `\u2308${name}/${step}\u2309` : whole);
  return text.replace(/\((\w+) \+ (\d+)\)\/\/(\d+)/g, ceiling).replace(/(?<!\w)\((\u2308[^\u2309]*\u2309)\)/g, "$1");
}

function expression({ dims }, short = false) {
  const text = short ? shortened(spelled(dims)) : spelled(dims);
  const element = make("div", "expression", isSymbolic(dims) && coloured(text));
  element.title = spelled(dims);
  return element;
}

function amount(number, ofBytes) {
  if (number === null) return "\u2013";
  const [step, units] = ofBytes ? [1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB"]] : [1000, ["", "k", "M", "G", "T", "P"]];
  const power = units.findIndex((_, n) => Number(number) / step ** n < 999.5);
  if (power < 0) return `over 999 ${units.at(-1)}`;
  return `${power ? (Number(number) / step ** power).toPrecision(3) : number} ${units[power]}`.trim();
}

const counted = (count, one, many) => `${count.toLocaleString("en")} ${count === 1 ? one : many}`;
