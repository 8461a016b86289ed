// Ties the fields, the diagram and the table together.

let state = null;

function update() {
  const failedAt = state?.failingBox ?? null;
  state = new State(typedSizes());
  updateSummary(state);
  updateTable(state);
  if (state.failingBox !== null && state.failingBox !== failedAt) scrollToBox(state.failingBox, state);
  if (view.part < 0) showPart(0, state);
  updateDiagram(state);
}

function reveal(box) {
  view.selected = box;
  scrollToBox(box, state);
  updateDiagram(state);
}

function select(box) {
  view.selected = box;
  updateDiagram(state);
  narrowTable(box, state);
}

showSummary();
setUpDiagram(() => state);
setUpTable(() => state);
update();
