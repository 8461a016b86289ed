// What follows from the sizes in the fields.

const tensors = data.tensors.map(([name, op, node, dtype, bits, flows, box, ...places]) => (
  { name, op, node, dtype, bits, flows, box, places }
));
const boxes = data.boxes.map(([kind, name, ops, tensor, sources, baked, frame], index) => (
  { kind, name, ops, tensor: tensors[tensor], sources, baked, frame, index }
));
const frames = data.frames.map(([title, label, parent]) => ({ title, label, parent }));
const inputFields = data.fields.filter((field) => !field.source);

// Follows what each node asks of the sizes, in the order of a run. Version 0 is the file, and 1 the freed model.
class Run extends Evaluator {
  constructor(number, typed) {
    const version = data.versions[number];
    super([...typed].filter(([name]) => version.names.includes(name)));
    Object.assign(this, { number, version, given: new Map(this.sizes), deadSides: [] });
    Object.assign(this, { failedSides: new Set(), skippedSides: new Set() });
    // For the main graph and each side that is entered, the step at which it ends.
    this.stops = new Map();
    this.broken = version.rules.filter((rule) => rule.conditions.some((condition) => this.breaks(condition)));
    this.failure = this.follow(version.steps, 0) ?? this.lateFailure();
    if (this.failure) this.deadSides = [];
    for (const [name, size] of typed) if (!this.sizes.has(name)) this.set(name, size);
  }

  follow(steps, side) {
    for (const step of steps) {
      const failure = step.sides ? this.fork(step) : this.breaks(step) && step;
      if (failure) {
        this.stops.set(side, step.step);
        return failure;
      }
    }
    this.stops.set(side, Infinity);
    return null;
  }

  fork({ truth, sides, required, joined }) {
    const taken = truth && this.decides(truth) ? sides.filter((_, n) => n === Number(this.breaks(truth))) : sides;
    for (const side of sides) if (!taken.includes(side)) this.skippedSides.add(side.label);
    const failures = taken.map(({ label, number, steps }) => {
      const before = this.deadSides.length;
      const failure = this.follow(steps, number);
      if (failure) this.deadSides.splice(before, Infinity, { label, failure });
      if (failure) this.failedSides.add(label);
      return failure;
    });
    if (required && failures.every(Boolean)) return failures.at(-1);
    const running = taken.filter((_, n) => !failures[n]).map((side) => sides.indexOf(side));
    for (const [name, dims] of joined) {
      const [size, ...others] = running.map((n) => this.dim(dims[n]));
      if (size !== null && others.every((other) => other === size)) this.set(name, size);
    }
    return null;
  }

  // Some conditions show only once the whole graph is known. They are exact for sizes from 1 up.
  lateFailure() {
    const isEmpty = [...this.given.values()].includes(0n);
    if (isEmpty || !this.version.required.some((condition) => this.breaks(condition))) return null;
    const [{ node, box, words }] = this.broken;
    this.stops.set(0, 0);
    return { node, box, text: words, options: [], operands: [] };
  }
}

class State {
  constructor(sizes) {
    this.sizes = sizes;
    this.blank = inputFields.filter((field) => !sizes.has(field.name));
    this.moved = inputFields.filter(({ name, baked }) => baked !== null && (sizes.get(name) ?? BigInt(baked)) !== BigInt(baked));
    this.own = new Run(0, sizes);
    this.freed = this.moved.length > 0 ? new Run(1, sizes) : null;
    // Whether the file runs as it is.
    this.works = !this.own.failure && !this.moved.some((field) => field.fixed);
    this.run = this.works ? this.own : this.freed ?? this.own;
    this.failure = this.run.failure;
    this.failingBoxes = [this.failure, ...this.run.deadSides.map((side) => side.failure)].map((check) => check?.box);
    this.isAsOpened = data.fields.every((field) => String(sizes.get(field.name) ?? "") === field.value);
    this.findValidSizes(this.freed ?? this.own);
  }

  findValidSizes({ version, given, failure, deadSides, broken }) {
    Object.assign(this, { nearest: new Map(), closest: null, valid: failure ? null : given });
    if (!failure && (deadSides.length === 0 || broken.length === 0)) return;
    const kept = inputFields.filter((field) => this.freed && field.baked !== null && !this.moved.includes(field));
    const search = new SizeSearch(version, given, kept.map((field) => field.name));
    const closest = search.closest(given);
    this.nearest = new Map([...search.nearest(given)].filter(([, near]) => near.length > 0));
    if (closest && [...closest].some(([name, size]) => size !== given.get(name))) this.closest = closest;
    this.valid = this.closest ?? this.valid;
  }

  dim(index) {
    return this.run.dim(index);
  }

  // A tensor's dims, and whether the run gets as far as it.
  shapeOf(tensor) {
    const { run } = this;
    const [own, freed] = tensor.places;
    const place = tensor.places[run.number];
    if (place === null) return { dims: data.shapes[own[0]], reached: false };
    const [, , step, side] = place;
    const [simplest, met] = [data.shapes[(freed ?? own)[0]], data.shapes[place[1]]];
    if (step >= (run.stops.get(side) ?? -1)) return { dims: simplest ?? met, reached: false };
    const same = (dim, axis) => run.dim(dim) === run.dim(met[axis]) || run.dim(met[axis]) === null;
    const agree = simplest && (!met || (simplest.length === met.length && simplest.every(same)));
    return { dims: agree ? simplest : met, reached: true };
  }

  // The command that gives the model these sizes, or the nearest that it takes.
  command() {
    if (this.blank.length > 0 || this.valid === null) return null;
    const isSet = ({ name, baked, fixed }) => this.valid.has(name) && !(fixed && this.valid.get(name) === BigInt(baked));
    const fields = inputFields.filter(isSet);
    const stillMoved = this.moved.some(({ name, baked }) => this.valid.get(name) !== BigInt(baked));
    if (fields.length === 0 || (this.freed && !stillMoved)) return null;
    const at = new Evaluator([...this.sizes, ...this.valid]);
    const { start, dims, inputs, end } = data.pin;
    const words = [
      ...start,
      ...dims.filter(([name]) => fields.some((f) => f.name === name)).map(([name, text]) => `--dim ${text}${at.sizes.get(name)}`),
      ...inputs.map(([text, shape]) => text + data.shapes[shape].map((dim) => at.dim(dim)).join(",")),
      ...end,
    ];
    const lead = !this.freed ? "pin it at" : this.closest ? "give it the nearest size that it can take," : "give it";
    const sizes = fields.map(({ name }) => `${name}=${at.sizes.get(name)}`).join(", ");
    return { purpose: `${lead} ${sizes}${this.proviso()}`, command: words.join(" ") };
  }

  proviso() {
    return this.moved.find((field) => field.proviso)?.proviso ?? "";
  }
}
