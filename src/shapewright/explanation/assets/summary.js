// The left column: the fields, the verdict, the costs and the rest of the summary.

const MOST_PORTS = 12;
const LONG_NAME = 12;
const inputs = new Map();

function typedSizes() {
  const sizes = new Map();
  for (const [name, input] of inputs) {
    const text = input.value.normalize("NFKC").trim();
    if (/^\d+$/.test(text) && BigInt(text) <= LARGEST_SIZE) sizes.set(name, BigInt(text));
  }
  return sizes;
}

// The button that was pressed goes with the verdict, so the focus moves to the field.
function setSizes(sizes) {
  const changed = [...sizes].filter(([name, size]) => inputs.get(name).value !== String(size));
  for (const [name, size] of changed) inputs.get(name).value = size;
  update();
  inputs.get(changed[0]?.[0])?.focus();
}

function field({ name, value }) {
  const input = Object.assign(make("input"), { value, inputMode: "numeric", autocomplete: "off" });
  input.dataset.dim = name;
  input.addEventListener("input", () => update());
  input.addEventListener("keydown", (event) => {
    const [step, size] = [{ ArrowUp: 1n, ArrowDown: -1n }[event.key], typedSizes().get(name)];
    if (step && size !== undefined && size + step >= 0n) setSizes([[name, size + step]]);
  });
  inputs.set(name, input);
  const label = make("label", "field", dimName(name), input, make("span", "rule"));
  label.style.setProperty("--own", colourOf(name));
  return label;
}

function showSummary() {
  const { facts } = data;
  byId("about").textContent = counted(facts.nodes, "node", "nodes") + (facts.opset === null ? "" : `, opset ${facts.opset}`);
  byId("fields").classList.toggle("stacked", data.fields.some(({ name }) => name.length > LONG_NAME));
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
  fill("decoder", data.cache ? [make("div", "", data.cache)] : []);
  fill("notes", data.notes.map((note) => make("div", "entry aside", note)));
}

function updateRules(state) {
  for (const { name, baked, source } of data.fields) {
    const input = inputs.get(name);
    const { rules } = baked === null ? state.run.version : data.versions[1];
    const words = rules.filter((rule) => rule.names.includes(name)).map((rule) => rule.words).join("; ");
    const isUnread = !state.sizes.has(name) && !(source && input.value.trim() === "");
    const usual = source ? `known only at run time, from ${source}` : baked === null ? words : `baked at ${baked}; once freed, ${words}`;
    input.setAttribute("aria-invalid", String(isUnread));
    input.nextSibling.textContent = isUnread ? "needs a whole number, such as 64" : usual;
    input.nextSibling.classList.toggle("broken", isUnread || state.run.broken.some((rule) => rule.names.includes(name)));
  }
}

function shapeEntry(evaluator, name, shape, aside = "") {
  const title = make("code", "clipped", name);
  title.title = name;
  return make("div", "entry",
    make("div", "line", title, make("span", "aside", aside), chips(evaluator, shape)), expression(shape));
}

function validSizes(state) {
  const singly = [...state.nearest].map(([name, near]) => (
    make("div", "nearest", make("span", "", "nearest ", dimName(name)),
      near.map((size) => button("size", String(size), () => setSizes([[name, size]]))))
  ));
  const changes = [...(state.closest ?? [])].filter(([name, size]) => size !== state.sizes.get(name));
  const label = `Use ${changes.map(([name, size]) => `${name}=${size}`).join(", ")}`;
  return [changes.length > 0 && make("div", "needs", button("closest", label, () => setSizes(changes))), singly];
}

function nodeLink({ node, box }) {
  return box === null ? make("span", "failing-node", node) : button("link failing-node", node, () => reveal(box));
}

function checkDetails(state, check) {
  const operands = check.operands.slice(0, 4).map(([name, shape]) => (
    shapeEntry(state, name, { dims: data.shapes[shape], reached: true })
  ));
  return [operands, check.text && make("div", "needs", "It needs: ", coloured(shortened(check.text)))];
}

function failureCard(state) {
  const routes = state.isAsOpened ? data.routes.slice(0, 4) : [];
  return [
    make("div", "headline", state.freed ? "Fails even after reshape, at " : "Fails at ", nodeLink(state.failure)),
    checkDetails(state, state.failure),
    routes.map(([name, route]) => make("div", "route", dimName(name), ` ${route.replaceAll(" ", "\u00a0").replaceAll("\u00a0->", " \u2192")}`)),
    validSizes(state),
  ];
}

function deadSides(state) {
  const sides = state.run.deadSides.slice(0, 4).map(({ label, failure }) => (
    make("div", "dead-side", make("div", "", "In ", make("b", "", label), ", it fails at ", nodeLink(failure)), checkDetails(state, failure))
  ));
  return sides.length > 0 ? [sides, validSizes(state)] : [];
}

// Returns the cards of the verdict, each as its kind and its content.
function verdictOf(state) {
  const headline = (text) => make("div", "headline", text);
  const unread = state.blank.map(({ name }) => ["open", headline(`Give ${name} a whole number`)]);
  if (state.failure) return [...unread, ["fails", failureCard(state)]];
  if (unread.length > 0) return unread;
  if (state.moved.length > 0) {
    const baked = state.moved.map(({ name, baked }) => `${name} at ${baked}`).join(", ");
    const cause = state.works ? `It runs, but bakes ${baked} inside, so its results may be wrong.` : `The file bakes ${baked}.`;
    return [["reshape", headline("Needs reshape"), `${cause} Once freed, it takes these sizes${state.proviso()}.`, deadSides(state)]];
  }
  const { size } = data.facts;
  if (state.isAsOpened && size?.works === false) {
    const reasons = [...size.fixed, size.failure && `${size.failure.node}: ${size.failure.message}`];
    return [["fails", headline("Fails at the shapes asked about"), reasons.map((reason) => make("div", "", reason))]];
  }
  if (state.run.deadSides.length > 0) return [["partly", headline("Works only on some paths"), deadSides(state)]];
  return [data.unknownOps ? ["open", headline("No node that has a rule fails")] : ["works", headline("Works")]];
}

// Selecting the text is the way out where the browser keeps its clipboard closed.
async function copy(code, pressed) {
  try {
    await navigator.clipboard.writeText(code.textContent);
    pressed.textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(code);
    pressed.textContent = "Selected";
  }
}

function commandEntry({ purpose, command }) {
  // A line must not break inside a flag.
  const words = command.split(/( )/).map((word) => (word === " " ? word : make("span", "", word)));
  const code = Object.assign(make("code", "command", words), { tabIndex: 0 });
  const copier = button("copy", "Copy", () => copy(code, copier));
  return make("div", "entry", make("div", "line", make("span", "aside purpose", purpose), copier), code);
}

function costTile(title, value, ofBytes, detail) {
  const number = make("div", "number", amount(value, ofBytes));
  number.title = value ?? "";
  return make("div", "cost", make("div", "line", make("span", "", title), number), detail);
}

function updateCosts(state) {
  const { costs } = data.facts;
  const evaluator = new Evaluator(state.sizes);
  for (const [name, dim] of data.standIns) {
    if (!state.sizes.has(name)) evaluator.set(name, evaluator.dim(dim));
    if (inputs.has(name)) inputs.get(name).placeholder = evaluator.sizes.get(name) ?? "";
  }
  const tile = (title, totals, { formula, brief, value }, ofBytes) => {
    const detail = brief && brief !== String(value) && make("div", "expression wrapped", coloured(brief), ofBytes && " bytes");
    if (detail) detail.title = formula;
    return costTile(title, state.failure ? null : evaluator.largest(totals), ofBytes, detail);
  };
  fill("costs", [
    costTile("Parameters", costs.parameters, false, make("div", "expression", `${amount(costs.weight_bytes, true)} of constants`)),
    tile("Multiply-adds", data.multiplyAdds, costs.multiply_adds, false),
    tile("Peak activations", data.peakBytes, costs.peak_activation_bytes, true),
  ]);
}

function updateSummary(state) {
  updateRules(state);
  byId("verdict").replaceChildren(...verdictOf(state).map(([kind, ...content]) => make("div", `card ${kind}`, content)));
  fill("next", (state.isAsOpened ? data.facts.next : [state.command(), ...data.general]).filter(Boolean).map(commandEntry));
  updateCosts(state);
  ["inputs", "outputs"].forEach((side, n) => {
    const ports = data.facts[side];
    const shown = ports.slice(0, MOST_PORTS).map(({ name, dtype }, index) => (
      shapeEntry(state, name, state.shapeOf(tensors[data.ports[n][index]]), dtype)
    ));
    const rest = ports.length - shown.length;
    fill(side, rest ? [...shown, make("div", "aside", `and ${rest} more, in the table`)] : shown);
  });
}
