"""What is known of a model's symbols: it grows as conditions are required."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable

from ..errors import ShapeError
from .bounds import Bounds
from .conditions import Condition, Relation, at_most, equal
from .expr import Atom, Dim, Expr, Kind, combine, flattened, primitive, symbol
from .residues import Residues
from .substitution import evaluate, map_atoms, substitute

_LARGEST = 1 << 62


class Facts(Bounds):
    """Proofs and simplifications that hold wherever every required condition does."""

    def __init__(self) -> None:
        super().__init__()
        self.conditions: dict[tuple[Relation, ...], Condition] = {}
        self.opaque: dict[str, tuple[str, Dim | None]] = {}
        """Symbols that are no input dims: the node that made each, and its upper bound."""
        self.order: dict[str, int] = {}
        """Input symbols by first appearance. Of two equal ones, the earlier is kept."""
        self.asker: object = ""
        """Its `str()` is recorded with each new condition."""
        self._births: dict[str, int] = {}
        self._aliases: dict[str, Dim] = {}
        self._in_aliases: set[str] = set()
        """The symbols that an alias may hold."""
        self._residues = Residues()
        self._simple: dict[Expr, Dim] = {}
        self._simple_shapes: dict[tuple[Dim, ...], tuple[Dim, ...]] = {}
        self._extremes: dict[tuple[Kind, tuple[Dim, ...]], Dim] = {}

    def forget(self) -> None:
        super().forget()
        self._simple.clear()
        self._simple_shapes.clear()
        self._extremes.clear()

    def branch(self) -> Facts:
        """A copy for code that may not run, whose conditions must not leak out."""
        copy = Facts()
        copy.opaque, copy.order, copy.asker = self.opaque, self.order, self.asker
        copy._births, copy._minima, copy._limits = self._births, dict(self._minima), dict(self._limits)
        copy._aliases, copy._residues = dict(self._aliases), Residues(self._residues)
        copy._in_aliases = set(self._in_aliases)
        return copy

    def fresh(self, stem: str = "unknown", at_most: Dim | None = None) -> Expr:
        """A new symbol for a size that the input shapes do not determine."""
        name = f"{stem}_{len(self.opaque)}"
        while name in self.order or name in self.opaque:
            name += "_"
        self._births[name] = len(self.opaque)
        self.opaque[name] = str(self.asker), at_most
        if at_most is not None:
            slack = at_most - symbol(name)
            assert isinstance(slack, Expr)
            self.narrow(slack, low=0)
            self.narrow(symbol(name), high=self.upper(at_most))
        return symbol(name)

    def eq(self, a: Dim, b: Dim) -> bool | None:
        if a == b:
            return True
        gap = self.simplify(a - b)
        if self._residues and isinstance(gap, Expr):
            scaled = self._residues.cancelled(gap * self._residues.denominator(gap))
            gap = scaled if isinstance(scaled, int) else gap
        if isinstance(gap, int):
            return gap == 0
        low = self.lower(gap)
        if gap.const % gap.content or low > 0 or self.upper(gap) < 0:
            return False
        return True if low == 0 and self.upper(gap) == 0 else None

    def decide(self, relation: Relation) -> bool | None:
        left, sign, right = relation
        if sign == "<=" and isinstance(left, int):
            return self.le(left, self.simplify(right))
        if sign == "<=":
            return self.le(0, self.simplify(right - left))
        same = self.eq(left, right)
        return None if same is None else same == (sign == "==")

    def min(self, *dims: Dim) -> Dim:
        return self._extreme("min", dims)

    def max(self, *dims: Dim) -> Dim:
        return self._extreme("max", dims)

    def _extreme(self, kind: Kind, dims: tuple[Dim, ...]) -> Dim:
        if Expr not in map(type, dims):
            return min(dims) if kind == "min" else max(dims)  # type: ignore[type-var]
        known = self._extremes.get((kind, dims))
        if known is None:
            kept = self._winners(kind, dims)
            if len(kept) > 1 and (flat := flattened(kind, kept)) != kept:
                kept = self._winners(kind, flat)
            known = self._extremes[kind, dims] = kept[0] if len(kept) == 1 else combine(kind, kept)
        return known

    def _winners(self, kind: Kind, rivals: Iterable[Dim]) -> list[Dim]:
        """The rivals for the min or the max that no other is known to beat."""
        kept: list[Dim] = []
        for dim in rivals:
            for other in kept:
                if self._beats(kind, other, dim):
                    break
            else:
                kept = [other for other in kept if not self._beats(kind, dim, other)] if kept else []
                kept.append(dim)
        return kept

    def _beats(self, kind: Kind, a: Dim, b: Dim) -> bool:
        return (self.least_gap(b, a) if kind == "max" else self.least_gap(a, b)) >= 0

    def broadcast(self, *dims: Dim) -> Dim:
        """The size that compatible `dims` broadcast to. It requires nothing."""
        flat = [dim for dim in flattened("broadcast", dims) if dim != 1]
        if len(flat) > 1:  # x[:1] broadcasts with x, even if both are empty
            firsts = {combine("min", (d, 1)) for d in flat if isinstance(d, Expr) and self.upper(d) > 1}
            flat = [dim for dim in flat if dim not in firsts]
        for dim in flat:
            if self.lower(dim) > 1:
                return next((other for other in flat if isinstance(other, int)), dim)
        if len(flat) > 1 and all(self.lower(dim) >= 1 for dim in flat):
            return self.max(*flat)
        return combine("broadcast", flat)

    def simplify(self, dim: Dim) -> Dim:
        """The shortest known form of `dim`."""
        if isinstance(dim, int):
            return dim
        known = self._simple.get(dim)
        if known is None:
            if not dim.depth and self._aliases.keys().isdisjoint(dim.symbols):
                known = dim
            else:
                known = map_atoms(dim, self._simple_atom)
                known = self._residues.cancelled(known) if self._residues else known
            self._simple[dim] = known
        return known

    def simple_shape(self, shape: Iterable[Dim]) -> tuple[Dim, ...]:
        """Each dim in its shortest form. NumPy's integers become Python's."""
        dims = tuple(shape)
        known = self._simple_shapes.get(dims)
        if known is None:
            known = tuple([self.simplify(dim) if isinstance(dim, Expr) else int(dim) for dim in dims])
            self._simple_shapes[dims] = known
        return known

    def _simple_atom(self, atom: Atom) -> Dim:
        if atom.kind == "symbol":
            return self.simplify(self._aliases[atom.name]) if atom.name in self._aliases else atom.expr
        args = tuple([self.simplify(arg) for arg in atom.args])
        if atom.kind != "floor":
            return self.broadcast(*args) if atom.kind == "broadcast" else self._extreme(atom.kind, args)
        quotient = atom.expr if args == atom.args or args[1] == 0 else args[0] // args[1]
        if self._residues and isinstance(quotient, Expr):
            return map_atoms(quotient, self._residues.unshifted)
        return quotient

    def require(self, *options: Relation, what: str = "") -> None:
        """From here on, one of `options` holds. `what` words the error if none can."""
        if options in self.conditions:
            return
        possible = []
        for option in options:
            verdict = self.decide(option)
            if verdict:
                return
            if verdict is None:
                possible.append(option)
        if not possible:
            raise ShapeError(_impossible(options, what))
        self.conditions[options] = Condition(tuple(possible), str(self.asker))
        if len(possible) == 1:
            self.assume(possible[0])

    def assume(self, relation: Relation) -> None:
        """Takes `relation` as true without recording a condition."""
        gap = self.simplify(relation.right - relation.left)
        if isinstance(gap, int):
            return
        if relation.sign == "==":
            self._assume_zero(gap)
        elif relation.sign == "<=":
            self._assume_nonnegative(gap)
        elif self.lower(gap) == 0:
            self._assume_nonnegative(gap - 1)
        elif self.upper(gap) == 0:
            self._assume_nonnegative(-gap - 1)

    def _assume_zero(self, gap: Expr) -> None:
        zero = primitive(gap) + gap.const // gap.content
        assert isinstance(zero, Expr)
        self._residues.learn(zero)
        self.forget()
        lone = [(atoms[0], weight) for atoms, weight in zero.terms if len(atoms) == 1 and abs(weight) == 1]
        lone.sort(
            key=lambda term: (-self.order.get(term[0].name, _LARGEST), -self._births.get(term[0].name, 0))
        )
        for atom, weight in lone:
            value = atom.expr - weight * zero
            if atom.kind == "symbol" and isinstance(value, Expr) and self._can_stand_for(atom.name, value):
                self._alias(atom, value)
                break
        self._assume_nonnegative(zero)
        self._assume_nonnegative(-zero)

    def _can_stand_for(self, name: str, value: Expr) -> bool:
        if any(other == name or other in self._aliases for other in value.symbols):
            return False
        # An input dim is never rewritten in terms of a size that depends on data.
        hides = name not in self.opaque and any(other in self.opaque for other in value.symbols)
        return not hides and self.lower(value) >= 0

    def _alias(self, atom: Atom, value: Expr) -> None:
        """`value` replaces the symbol, and inherits what is known of it."""
        low, high = self._atom(atom)
        # Aliases never refer to each other, so that no chain of them has to be followed.
        if atom.name in self._in_aliases:
            self._aliases = {name: substitute(old, {atom.name: value}) for name, old in self._aliases.items()}
        self._in_aliases.update(value.symbols)
        self._aliases[atom.name] = value
        self.forget()
        self.assume(at_most(int(low), value))
        if high < _LARGEST:
            self.assume(at_most(value, int(high)))
        for modulus, remainder in self._residues.get(atom.expr, ()):
            self.assume(equal(value % modulus, remainder))

    def _assume_nonnegative(self, dim: Dim) -> None:
        if isinstance(dim, int):
            return
        self.narrow(dim, low=0)
        (atoms, weight), *others = dim.terms
        if not others and weight > 0 > dim.const and all(self.lower(atom.expr) >= 0 for atom in atoms):
            for atom in atoms:
                self.narrow(atom.expr, low=1)
                if atom.args and len(atoms) > 1:
                    self._assume_nonnegative(atom.expr - 1)
        if not others and len(atoms) == 1 and atoms[0].kind == ("min" if weight > 0 else "max"):
            for arg in atoms[0].args:
                self._assume_nonnegative(weight * arg + dim.const)
        elif len(dim.symbols) == 1 and dim.weight > 1:
            self._bound_symbol(dim)

    def _bound_symbol(self, dim: Expr) -> None:
        (name,) = dim.symbols
        if is_rising(dim):
            least = _first(lambda n: evaluate(dim, {name: n}) >= 0)
            self.narrow(symbol(name), low=least)
        elif is_rising(-dim):
            beyond = _first(lambda n: evaluate(dim, {name: n}) < 0)
            if beyond < _LARGEST:
                self.narrow(symbol(name), high=beyond - 1)

    def require_equal(self, a: Dim, b: Dim, what: str = "equal sizes") -> Dim:
        """Requires `a == b`, and returns the plainer of the two."""
        if a == b:
            return a
        self.require(equal(a, b), what=what)
        return min(self.simplify(a), self.simplify(b), key=self._complexity)

    def _complexity(self, dim: Dim) -> tuple[bool, int]:
        if isinstance(dim, int):
            return False, 0
        return any(name in self.opaque for name in dim.symbols), dim.weight


def _first(holds: Callable[[int], bool]) -> int:
    """The size from which `holds` is true, or `_LARGEST`. It is mostly small."""
    stop = next((stop for stop in (4, 64, 4096) if holds(stop)), _LARGEST)
    return bisect_left(range(stop), True, key=holds)


def _impossible(options: tuple[Relation, ...], what: str) -> str:
    needed = " or ".join(f"{left} {sign} {right}" for left, sign, right in options)
    if not what:
        return f"needs {needed}"
    left, sign, right = options[0]
    if sign == "==" and isinstance(left, int) and isinstance(right, int) and right:  # 0 would be a remainder
        return f"needs {what}, but gets {left} and {right}"
    if sign == "<=" and isinstance(left, int) and isinstance(right, int):
        return f"needs {what}, but {left} is more than {right}"
    return f"needs {what}: {needed} is false"


def is_rising(dim: Dim) -> bool:
    """Whether `dim` never falls when a symbol grows."""
    if isinstance(dim, int):
        return True
    for atoms, weight in dim.terms:
        if weight < 0 or (len(atoms) > 1 and any(atom.args for atom in atoms)):
            return False
        for atom in atoms:
            by_constant = atom.kind != "floor" or isinstance(atom.args[1], int)
            if atom.kind == "broadcast" or not by_constant or not all(map(is_rising, atom.args)):
                return False
    return True
