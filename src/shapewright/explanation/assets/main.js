// Ties the fields, the diagram and the list together.

let state = null;

// The diagram stays where it is, since the sizes on the way to the one that is meant often fail.
function update() {
  state = new State(typedSizes());
  updateSummary(state);
  updateList(state);
  updateDiagram(state);
}

function reveal(box, withFocus = false) {
  view.selected = box;
  byId("path").scrollIntoView({ block: "nearest" });
  scrollToBox(box, state);
  updateDiagram(state);
  if (withFocus) view.drawn.get(box).focus({ preventScroll: true });
}

function select(box) {
  view.selected = box;
  updateDiagram(state);
  narrowList(box, state);
}

showSummary();
setUpDiagram(() => state);
setUpList(() => state);
update();
const firstFailing = state.failingBoxes.find(Number.isInteger);
if (firstFailing === undefined) showPart(0, state);
else scrollToBox(firstFailing, state);
