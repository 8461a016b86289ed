// The searchable table of tensors.

const ROWS_AT_ONCE = 100;
const table = { shown: ROWS_AT_ONCE, box: null };
const shapeTexts = data.shapes.map((dims) => spelled(dims).toLowerCase());

function matching() {
  if (table.box !== null) return tensors.filter((tensor) => tensor.box === table.box || tensor === boxes[table.box].tensor);
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  if (words.length === 0) return byId("all").checked ? tensors : tensors.filter((tensor) => tensor.flows);
  return tensors.filter((tensor) => {
    tensor.text ??= [tensor.name, tensor.op, tensor.node, tensor.dtype, shapeTexts[tensor.general]].join(" ").toLowerCase();
    return words.every((word) => tensor.text.includes(word));
  });
}

function bytesOf(state, tensor) {
  const { dims, reached } = state.shapeOf(tensor);
  const sizes = dims?.map((dim) => state.dim(dim)) ?? [null];
  if (!reached || !tensor.bits || sizes.includes(null)) return "";
  return amount((sizes.reduce((a, b) => a * b, BigInt(tensor.bits)) + 7n) / 8n, true);
}

function tensorRow(state, tensor) {
  const row = make("tr", "",
    make("td", "", make("div", "tensor clipped", make("code", "", tensor.name)), make("div", "aside clipped", `${tensor.op} \u00b7 ${tensor.dtype}`)),
    make("td", "shape", make("div", "line", chips(state, tensor), make("span", "aside", bytesOf(state, tensor))), expression(state, tensor, true)));
  row.title = tensor.node ? `${tensor.name}\nfrom ${tensor.op} ${tensor.node}` : tensor.name;
  if (tensor.box !== null) row.addEventListener("click", () => reveal(tensor.box));
  return row;
}

function updateTable(state) {
  const found = matching();
  const clear = table.box !== null && button("link", "show all", () => narrowTable(null, state));
  const among = table.box === null ? ` of ${tensors.length.toLocaleString("en")}` : ` in and behind ${boxes[table.box].name} `;
  byId("found").replaceChildren(make("span", "aside", counted(found.length, "tensor", "tensors"), among, clear));
  byId("rows").replaceChildren(...found.slice(0, table.shown).map((tensor) => tensorRow(state, tensor)));
  byId("more").hidden = found.length <= table.shown;
}

function narrowTable(box, state) {
  Object.assign(table, { box, shown: ROWS_AT_ONCE });
  updateTable(state);
  byId("list").scrollTop = 0;
}

function setUpTable(currentState) {
  for (const id of ["search", "all"]) byId(id).addEventListener("input", () => narrowTable(null, currentState()));
  byId("more").addEventListener("click", () => {
    table.shown += 5 * ROWS_AT_ONCE;
    updateTable(currentState());
  });
}
