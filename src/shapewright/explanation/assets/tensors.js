// The searchable list of tensors.

const ROWS_AT_ONCE = 100;
const list = { shown: ROWS_AT_ONCE, box: null };
const bare = (text) => String(text).toLowerCase().replace(/\s+/g, "");

// Reads `[1, seq, 64]`, `1x12x32x32` or `1 12 32 32`. A bracket ties that end to the end of the shape.
function shapeQuery(text) {
  if (/^\d+(\s*[x\u00d7,\s]\s*\d+)+$/.test(text)) return { parts: text.match(/\d+/g), rest: "" };
  const [whole, inner, end] = text.match(/\[([^\]]*)(\]?)/) ?? [];
  if (whole === undefined) return null;
  const parts = inner.split(/,(?![^(]*\))/).map(bare).filter(Boolean);
  return { parts, fromStart: true, toEnd: Boolean(end), rest: text.replace(whole, " ") };
}

// Each dim answers to its number and to its formula, as the page writes them.
function spellings(state, tensor) {
  const { dims, reached } = state.shapeOf(tensor);
  return (dims ?? []).map((dim) => {
    const entry = data.dims[dim];
    entry.spellings ??= [entry.text, shortened(entry.text)].map(bare);
    return [...entry.spellings, String((reached && state.dim(dim)) ?? "?")];
  });
}

function hasShape(axes, { parts, fromStart, toEnd }) {
  if (toEnd && axes.length !== parts.length) return false;
  const isUnfinished = (n) => fromStart && !toEnd && n === parts.length - 1;
  const matchesAt = (start) => parts.every((part, n) => (
    axes[start + n]?.some((text) => (isUnfinished(n) ? text.startsWith(part) : text === part))
  ));
  return fromStart ? matchesAt(0) : axes.some((_, start) => matchesAt(start));
}

function matching(state) {
  if (list.box !== null) return tensors.filter((tensor) => tensor.box === list.box || tensor === boxes[list.box].tensor);
  const query = byId("search").value.trim().toLowerCase().replace(/[\u201c\u201d]/g, '"');
  if (query === "") return byId("all").checked ? tensors : tensors.filter((tensor) => tensor.flows);
  const shape = shapeQuery(query);
  const words = (shape?.rest ?? query).split(/\s+/).filter(Boolean);
  return tensors.filter((tensor) => {
    tensor.text ??= [tensor.name, tensor.op, tensor.node, tensor.dtype].join(" ").toLowerCase();
    if (tensor.text.includes(query)) return true;
    const axes = spellings(state, tensor);
    const isInShape = (word) => axes.flat().some((text) => (/^\d+$/.test(word) ? text === word : text.includes(word)));
    return (!shape || hasShape(axes, shape)) && words.every((word) => tensor.text.includes(word) || isInShape(word));
  });
}

function bytesOf(state, tensor, { dims, reached }) {
  const sizes = dims?.map((dim) => state.dim(dim)) ?? [null];
  if (!reached || !tensor.bits || sizes.includes(null)) return "";
  return amount((sizes.reduce((a, b) => a * b, BigInt(tensor.bits)) + 7n) / 8n, true);
}

function tensorRow(state, tensor) {
  const shape = state.shapeOf(tensor);
  const row = button("row", [
    make("code", "tensor", tensor.name),
    make("div", "line",
      make("span", "aside clipped", `${tensor.op} \u00b7 ${tensor.dtype}`), chips(state, shape),
      make("span", "aside bytes", bytesOf(state, tensor, shape))),
    expression(shape, true),
  ], () => tensor.box !== null && reveal(tensor.box));
  row.title = tensor.node && `from ${tensor.node}`;
  return row;
}

function updateList(state) {
  const found = matching(state);
  const clear = list.box !== null && button("link", "show all", () => {
    narrowList(null, state);
    byId("search").focus();
  });
  const among = list.box === null ? ` of ${tensors.length.toLocaleString("en")}` : ` in and behind ${boxes[list.box].name} `;
  byId("found").replaceChildren(make("span", "aside", counted(found.length, "tensor", "tensors"), among, clear));
  byId("rows").replaceChildren(...found.slice(0, list.shown).map((tensor) => tensorRow(state, tensor)));
  byId("more").hidden = found.length <= list.shown;
}

function narrowList(box, state) {
  Object.assign(list, { box, shown: ROWS_AT_ONCE });
  updateList(state);
  byId("list").scrollTop = 0;
}

function setUpList(currentState) {
  for (const id of ["search", "all"]) byId(id).addEventListener("input", () => narrowList(null, currentState()));
  byId("search").addEventListener("keydown", (event) => event.key === "Enter" && byId("rows").firstChild?.click());
  onArrows(byId("tensors"), () => [byId("search"), ...byId("rows").children]);
  byId("more").addEventListener("click", () => {
    const first = list.shown;
    list.shown += 5 * ROWS_AT_ONCE;
    updateList(currentState());
    byId("rows").children[first].focus();
  });
}
