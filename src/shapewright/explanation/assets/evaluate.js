// Evaluates the model's dims, which come as tables of data. Sizes are BigInts; null is unknown.

const data = JSON.parse(document.getElementById("data").textContent);
const tensors = data.tensors.map(([name, op, node, dtype, bits, general, plain, step, box, flows]) => (
  { name, op, node, dtype, bits, general, plain, step, box, flows }
));
const boxes = data.boxes.map(([kind, name, ops, tensor, sources, baked], index) => (
  { kind, name, ops, tensor: tensors[tensor], sources, baked, index }
));
const MAX_SEARCH = 4096n;

const least = (numbers) => numbers.reduce((a, b) => (b < a ? b : a));
const greatest = (numbers) => numbers.reduce((a, b) => (b > a ? b : a));

function floorDivide(top, bottom) {
  if (bottom === 0n) return null;
  const truncated = top / bottom;
  return top % bottom !== 0n && top < 0n !== bottom < 0n ? truncated - 1n : truncated;
}

class Evaluator {
  constructor(sizes) {
    this.sizes = sizes;
    this.known = new Map();
  }

  sum(terms) {
    let total = 0n;
    for (const [weight, ...atoms] of terms) {
      const factors = atoms.map((atom) => this.atom(atom));
      if (factors.includes(null)) return null;
      total += factors.reduce((a, b) => a * b, BigInt(weight));
    }
    return total;
  }

  atom(index) {
    const [kind, ...parts] = data.atoms[index];
    if (kind === "symbol") return this.sizes.get(parts[0]) ?? null;
    const values = parts.map((part) => this.dim(part));
    if (values.includes(null)) return null;
    if (kind === "floor") return floorDivide(...values);
    return kind === "min" || (kind === "broadcast" && values.includes(0n)) ? least(values) : greatest(values);
  }

  dim(index) {
    if (!this.known.has(index)) this.known.set(index, this.sum(data.dims[index].terms));
    return this.known.get(index);
  }

  largest(totals) {
    const values = totals.map((terms) => this.sum(terms));
    return values.includes(null) ? null : greatest(values);
  }

  // A condition on a dim that has no size is not broken.
  breaks(condition) {
    if (!condition.names.every((name) => this.sizes.has(name))) return false;
    return !condition.options.some(([left, sign, right]) => {
      const [a, b] = [this.dim(left), this.dim(right)];
      return a !== null && b !== null && (sign === "<=" ? a <= b : (a === b) === (sign === "=="));
    });
  }
}

// What follows from the sizes in the fields.
class State extends Evaluator {
  constructor(sizes) {
    super(sizes);
    const changed = (field) => field.baked !== null && sizes.get(field.name) !== BigInt(field.baked);
    this.moved = data.fields.filter((field) => sizes.has(field.name) && changed(field));
    this.blank = data.fields.filter((field) => !field.source && !sizes.has(field.name));
    this.reshaped = data.fields.some(changed);
    this.rules = this.reshaped ? data.freedRules : data.rules;
    this.broken = this.rules.filter((rule) => rule.conditions.some((condition) => this.breaks(condition)));
    this.check = this.reshaped ? undefined : data.checks.find((check) => this.breaks(check));
    this.fails = Boolean(this.check) || this.broken.length > 0;
    this.asked = data.fields.every((field) => String(sizes.get(field.name) ?? "") === field.value);
    this.failingBox = (this.check ?? this.broken[0])?.box ?? (this.asked ? data.askedBox : null);
  }

  // A tensor's dims, and whether the run gets as far as it.
  shapeOf(tensor) {
    const [general, plain] = [data.shapes[tensor.general], data.shapes[tensor.plain]];
    if (this.reshaped) return { dims: general ?? plain, reached: general !== null && (!this.fails || tensor.step < 0) };
    if (this.fails && tensor.step >= (this.check?.step ?? 0)) return { dims: general ?? plain, reached: false };
    const same = (dim, axis) => this.dim(dim) === this.dim(plain[axis]) || this.dim(plain[axis]) === null;
    const agree = general && (!plain || (general.length === plain.length && general.every(same)));
    return { dims: agree && !this.check ? general : plain, reached: true };
  }

  // The closest valid sizes below and above, with the other dims as they are.
  nearest(name) {
    const alone = this.broken.filter((rule) => rule.names.length === 1).map((rule) => rule.names[0]);
    const judged = (rule) => rule.names.includes(name) && rule.names.every((n) => n === name || !alone.includes(n));
    const conditions = this.rules.filter(judged).flatMap((rule) => rule.conditions);
    const size = this.sizes.get(name);
    // A bound may be far from the size, so each number in a condition is a place to start from too.
    const sides = conditions.flatMap((condition) => condition.options.flatMap(([left, , right]) => [left, right]));
    const edges = sides.map((side) => this.dim(side)).filter((edge) => edge !== null);
    const fits = (candidate) => {
      const trial = new Evaluator(new Map([...this.sizes, [name, candidate]]));
      return !conditions.some((condition) => trial.breaks(condition));
    };
    const search = (step) => {
      const beyond = [...new Set(edges)].filter((edge) => (edge - size) * step > MAX_SEARCH);
      for (const start of [size + step, ...beyond.sort((a, b) => Number((a - b) * step))]) {
        for (let n = start; n > 0n && (n - start) * step <= MAX_SEARCH; n += step) if (fits(n)) return [n];
      }
      return [];
    };
    return [...search(-1n), ...search(1n)];
  }
}
