// The left column: the fields, the verdict, the costs and the rest of the summary.

const MOST_PORTS = 12;
const inputs = new Map();

function typedSizes() {
  const sizes = new Map();
  for (const [name, input] of inputs) {
    const text = input.value.normalize("NFKC").trim();
    const valid = /^\d{1,19}$/.test(text);
    input.setAttribute("aria-invalid", String(!valid && text !== ""));
    if (valid) sizes.set(name, BigInt(text));
  }
  return sizes;
}

function setSize(name, size) {
  inputs.get(name).value = size;
  update();
}

function field({ name, value }) {
  const input = Object.assign(make("input"), { value, inputMode: "numeric", autocomplete: "off" });
  input.dataset.dim = name;
  input.addEventListener("input", () => update());
  input.addEventListener("keydown", (event) => {
    const [step, size] = [{ ArrowUp: 1n, ArrowDown: -1n }[event.key], typedSizes().get(name)];
    if (step && size !== undefined && size + step > 0n) setSize(name, size + step);
  });
  inputs.set(name, input);
  const label = make("label", "field", dimName(name), input, make("span", "rule"));
  label.style.setProperty("--own", colourOf(name));
  return label;
}

// A line must not break inside a flag.
const unbroken = (command) => command.split(/( )/).map((word) => (word === " " ? word : make("span", "", word)));

function showSummary() {
  const { facts } = data;
  byId("about").textContent = `${counted(facts.nodes, "node", "nodes")}, opset ${facts.opset}`;
  byId("fields").replaceChildren(...data.fields.map(field));
  fill("fixed", facts.fixed.map((dim, index) => {
    const [verdict, reason] = data.outlooks[index];
    const [[input, axis], ...others] = dim.axes;
    const axes = `${input}[${axis}]${others.length ? ` and ${others.length} more` : ""}`;
    return make("div", "entry",
      make("div", "line", make("code", "", dimName(dim.name), ` = ${dim.size}`), make("span", "aside clipped", axes)),
      make("div", `status ${dim.status}`, dim.named && "named, but baked inside; ", verdict),
      make("div", "aside", reason));
  }));
  fill("next", facts.next.map(({ purpose, command }) => (
    make("div", "entry", make("div", "aside", purpose), make("code", "command", unbroken(command)))
  )));
  fill("notes", data.notes.map((note) => make("div", "entry aside", note)));
}

function updateRules(state) {
  for (const { name, baked, source } of data.fields) {
    const rules = (baked === null ? state.rules : data.freedRules).filter((rule) => rule.names.includes(name));
    const words = rules.map((rule) => rule.words).join("; ");
    const element = inputs.get(name).nextSibling;
    element.textContent = source ? `known only at run time, from ${source}`
      : baked === null ? words : `baked at ${baked}; once freed, ${words}`;
    element.classList.toggle("broken", state.broken.some((rule) => rule.names.includes(name)));
  }
}

function tensorEntry(state, tensor, name = tensor.name, aside = "") {
  const title = make("code", "clipped", name);
  title.title = name;
  return make("div", "entry",
    make("div", "line", title, make("span", "aside", aside), chips(state, tensor)), expression(state, tensor));
}

function nearestSizes(state) {
  const names = [...new Set(state.broken.flatMap((rule) => rule.names))];
  return names.map((name) => {
    const sizes = state.nearest(name).map((size) => button("size", String(size), () => setSize(name, size)));
    return sizes.length > 0 && make("div", "nearest", make("span", "", "nearest ", dimName(name)), sizes);
  });
}

function failure(state) {
  const { check } = state;
  const place = check ?? state.broken[0];
  const node = place.box === null ? place.node : button("link", place.node, () => reveal(place.box));
  const routes = state.asked && check ? data.routes.slice(0, 4) : [];
  return [
    make("div", "headline", state.reshaped ? "Fails even after reshape, at " : "Fails at ", node),
    check?.operands.slice(0, 4).map((index) => tensorEntry(state, tensors[index])),
    make("div", "needs", "needs ", make("code", "", coloured(check?.text ?? place.words))),
    routes.map(([name, route]) => make("div", "route", dimName(name), ` ${route.replaceAll(" ", "\u00a0").replaceAll("\u00a0->", " \u2192")}`)),
    nearestSizes(state),
  ];
}

function verdictOf(state) {
  const headline = (text) => make("div", "headline", text);
  const { size } = data.facts;
  if (state.fails) return ["fails", failure(state)];
  if (state.blank.length > 0) return ["open", headline(`Give ${state.blank[0].name} a whole number`)];
  if (state.moved.length > 0) {
    const fixed = state.moved.map(({ name, baked }) => `${name} at ${baked}`).join(", ");
    const unsure = data.facts.fixed.some((dim) => dim.status === "confirmable" && state.moved.some((f) => f.name === dim.name));
    const proviso = unsure ? ", if a run confirms it" : "";
    return ["reshape", headline("Needs reshape"), `The file bakes ${fixed}. Once freed, it takes these sizes${proviso}.`];
  }
  if (state.asked && size?.works === false) {
    const reasons = [...size.fixed, size.failure && `${size.failure.node}: ${size.failure.message}`];
    return ["fails", headline("Fails at the shapes asked about"), reasons.map((reason) => make("div", "", reason))];
  }
  return data.unknownOps ? ["open", headline("No node that has a rule fails")] : ["works", headline("Works")];
}

function costTile(title, value, ofBytes, detail) {
  const number = make("div", "number", amount(value, ofBytes));
  number.title = value ?? "";
  return make("div", "cost", make("div", "line", make("span", "", title), number), detail);
}

function updateCosts(state) {
  const { costs } = data.facts;
  const standIns = data.standIns.filter(([name]) => !inputs.has(name)).map(([name, size]) => [name, BigInt(size)]);
  const evaluator = new Evaluator(new Map([...standIns, ...state.sizes]));
  const tile = (title, totals, { formula, brief, value }, ofBytes) => {
    const detail = brief !== String(value) && make("div", "expression wrapped", coloured(brief), ofBytes && " bytes");
    if (detail) detail.title = formula;
    return costTile(title, state.fails ? null : evaluator.largest(totals), ofBytes, detail);
  };
  fill("costs", [
    costTile("Parameters", costs.parameters, false, make("div", "expression", `${amount(costs.weight_bytes, true)} of constants`)),
    tile("Multiply-adds", data.multiplyAdds, costs.multiply_adds, false),
    tile("Peak activations", data.peakBytes, costs.peak_activation_bytes, true),
  ]);
}

function updateSummary(state) {
  updateRules(state);
  const [kind, ...content] = verdictOf(state);
  byId("verdict").replaceChildren(make("div", `card ${kind}`, content));
  updateCosts(state);
  ["inputs", "outputs"].forEach((side, n) => {
    const ports = data.facts[side];
    const shown = ports.slice(0, MOST_PORTS).map(({ name, dtype }, index) => (
      tensorEntry(state, tensors[data.ports[n][index]], name, dtype)
    ));
    const rest = ports.length - shown.length;
    fill(side, rest ? [...shown, make("div", "aside", `and ${rest} more, in the table`)] : shown);
  });
}
