// Finds valid sizes near others. It mirrors dims/solving.py and valid_sizes.py, and a test compares them.

const LARGEST_SIZE = 2n ** 63n - 1n;
const MAX_SEARCH = 4096n;
const MAX_HALVINGS = 64;

class SizeSearch {
  // `kept` are the names of the dims that must not move.
  constructor(version, sizes, kept) {
    const empty = version.positive.filter((condition) => sizes.get(condition.names[0]) === 0n);
    Object.assign(this, { version, kept, conditions: [...version.conditions, ...empty] });
  }

  broken(sizes) {
    const at = new Evaluator(sizes);
    return this.conditions.filter((condition) => at.breaks(condition));
  }

  // For each dim that breaks a condition, the closest valid sizes below and above, with the others as they are.
  nearest(sizes) {
    const broken = this.broken(sizes);
    const atFault = broken.filter(({ names }) => names.length === 1).map(({ names }) => names[0]);
    const found = new Map();
    for (const [name, size] of sizes) {
      if (!broken.some(({ names }) => names.includes(name))) continue;
      const domain = this.version.domains[this.version.names.indexOf(name)];
      const isJudged = ({ names }) => names.includes(name) && names.every((n) => n === name || !atFault.includes(n));
      found.set(name, domain ? neighboursIn(domain, size) : searched(this.conditions.filter(isJudged), sizes, name));
    }
    return found;
  }

  // Sizes at which every condition holds, or null.
  closest(sizes) {
    let moved = this.movedSingly(sizes);
    for (let turn = 0; turn < MAX_HALVINGS; turn += 1) {
      const broken = this.broken(moved);
      if (broken.length === 0) return moved;
      const names = broken.flatMap((condition) => condition.names);
      const halves = names.filter((name) => !this.kept.includes(name) && moved.get(name) > 1n);
      if (halves.length === 0) break;
      moved = this.movedSingly(new Map([...moved, ...halves.map((name) => [name, moved.get(name) / 2n])]));
    }
    return null;
  }

  // Takes the shortest step each time: of two as short, that of the later dim, and then the smaller size.
  movedSingly(sizes) {
    const moved = new Map(sizes);
    for (let turn = 0; turn < 2 * moved.size; turn += 1) {
      let best = null;
      for (const [name, near] of [...this.nearest(moved)].reverse()) {
        if (this.kept.includes(name)) continue;
        for (const size of near) {
          const step = greatest([size - moved.get(name), moved.get(name) - size]);
          if (best === null || step < best.step) best = { name, size, step };
        }
      }
      if (best === null) break;
      moved.set(best.name, best.size);
    }
    return moved;
  }
}

function neighboursIn(domain, size) {
  const [low, period, extras] = [BigInt(domain.low), BigInt(domain.period), domain.extras.map(BigInt)];
  const high = domain.high ? BigInt(domain.high) : null;
  const [top, bottom] = [least([size - 1n, high ?? size]), greatest([size + 1n, low])];
  const members = [...extras];
  for (let step = 0n; step <= period; step += 1n) {
    for (const n of [top - step, bottom + step]) {
      if (n >= low && (high === null || n <= high) && domain.remainders.includes(Number(n % period))) members.push(n);
    }
  }
  const [below, above] = [members.filter((n) => n < size), members.filter((n) => n > size)];
  return [...(below.length ? [greatest(below)] : []), ...(above.length ? [least(above)] : [])];
}

function searched(conditions, sizes, name) {
  const [size, at] = [sizes.get(name), new Evaluator(sizes)];
  // A valid size may be far away, so each number in a condition is a place to start from too.
  const sides = conditions.flatMap((condition) => condition.options.flatMap(([left, , right]) => [left, right]));
  const edges = [...new Set(sides.map((side) => at.dim(side)))].filter((edge) => edge !== null);
  const meets = (asked, candidate) => {
    at.set(name, candidate);
    return !asked.some((condition) => at.breaks(condition));
  };
  // The upper limits hold below `beyond`, and nowhere else.
  const caps = conditions.filter((condition) => condition.isCap);
  let [within, beyond] = [0n, LARGEST_SIZE + 1n];
  while (beyond - within > 1n) {
    const middle = (within + beyond) / 2n;
    [within, beyond] = meets(caps, middle) ? [middle, beyond] : [within, middle];
  }
  const search = (first, step) => {
    const far = edges.filter((edge) => (edge - first) * step > MAX_SEARCH).sort((a, b) => Number((a - b) * step));
    for (const start of [first, ...far]) {
      for (let n = start; n > 0n && n < beyond && (n - start) * step <= MAX_SEARCH; n += step) {
        if (meets(conditions, n)) return [n];
      }
    }
    return [];
  };
  return [...search(least([size - 1n, within]), -1n), ...search(size + 1n, 1n)];
}
