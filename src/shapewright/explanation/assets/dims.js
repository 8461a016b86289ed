// Evaluates the model's dims, which come as tables of data. Sizes are BigInts; null is unknown.

const data = JSON.parse(document.getElementById("data").textContent);

const least = (numbers) => numbers.reduce((a, b) => (b < a ? b : a));
const greatest = (numbers) => numbers.reduce((a, b) => (b > a ? b : a));

function floorDivide(top, bottom) {
  if (bottom === 0n) return null;
  const truncated = top / bottom;
  return top % bottom !== 0n && top < 0n !== bottom < 0n ? truncated - 1n : truncated;
}

class Evaluator {
  constructor(sizes) {
    this.sizes = new Map(sizes);
    this.known = new Map();
  }

  set(name, size) {
    this.sizes.set(name, size);
    this.known.clear();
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

  decides(condition) {
    return condition.names.every((name) => this.sizes.has(name));
  }

  // A condition on a dim that has no size is not broken.
  breaks(condition) {
    return this.decides(condition) && !condition.options.some(([left, sign, right]) => {
      const [a, b] = [this.dim(left), this.dim(right)];
      return a !== null && b !== null && (sign === "<=" ? a <= b : (a === b) === (sign === "=="));
    });
  }
}
