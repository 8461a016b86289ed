"""A reshape in one dialect, as a value."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from types import MappingProxyType
from typing import Any, NoReturn

import numpy as np

from ..dims import Condition, Expr, Facts, Shape, format_shape, symbols_of
from ..errors import Refusal, ShapeError, UsageError
from .arguments import read_options, read_pattern, read_shape
from .explaining import explained
from .grammar import DIALECTS, Grammar, read_steps
from .resolver import resolve
from .translation import Request, moves_elements, spelled, without_empties

_MAX_REMEMBERED = 256


class Inferred(Shape):
    """A shape, as a tuple, that holds wherever its `conditions` do."""

    conditions: tuple[Condition, ...] = ()


class Reshape:
    """A reshape to `pattern`, whose entries mean what they do in `dialect`.

    The options are `allowzero` (onnx), `special_zero` (ngraph-v1, required), `input_order` (ngraph-v0)
    and `reverse` (mxnet-npx, mxnet-legacy).
    """

    __slots__ = ("_grammar", "_order", "_results", "dialect", "options", "pattern")

    pattern: Shape
    dialect: str
    options: Mapping[str, Any]
    _grammar: Grammar
    _order: tuple[int, ...] | None
    _results: dict[tuple[int, ...], Any]

    def __init__(self, pattern: Iterable[Any] | int, dialect: str = "numpy", **options: Any) -> None:
        options = read_options(dialect, options)
        flag, grammars = DIALECTS[dialect]
        if flag == "special_zero" and flag not in options:
            raise UsageError(
                "ngraph-v1 has no default for special_zero",
                hint="pass special_zero=True if 0 copies an input size, or False if it is the size 0",
            )
        if flag:
            options.setdefault(flag, False)
        assign = partial(object.__setattr__, self)
        assign("pattern", read_pattern(pattern))
        assign("dialect", dialect)
        assign("options", MappingProxyType(options))
        assign("_grammar", grammars[options.get(flag, False)])
        order = options.get("input_order", ())
        assign("_order", None if list(order) == sorted(order) else order)
        assign("_results", {})

    @property
    def is_transpose(self) -> bool:
        """Whether an `input_order` reorders the axes first."""
        return self._order is not None

    def infer(self, shape: Iterable[Any], facts: Facts | None = None) -> Inferred:
        """The result's shape. Sizes are numbers, names, expressions, or None for an unnamed one.

        Given `facts`, it draws on them and adds its conditions to them.
        """
        facts = facts or Facts()
        known = len(facts.conditions)
        result = Inferred(self._resolve(facts, read_shape(facts, shape)))
        result.conditions = tuple(facts.conditions.values())[known:]
        return result

    def _resolve(self, facts: Facts, shape: Shape) -> Shape:
        try:
            order = self.options.get("input_order")
            if order is not None and sorted(order) != list(range(len(shape))):
                raise ShapeError(f"input_order {list(order)} must list each of the {len(shape)} axes once")
            return resolve(facts, self._grammar, shape, self.pattern)
        except ShapeError as error:
            raise self._explained(error, shape) from None

    def _explained(self, error: ShapeError, shape: Shape | None) -> ShapeError:
        flags = "".join(f" with {name}" for name, value in self.options.items() if value is True)
        return explained(error, self.dialect + flags, self._grammar, self.pattern, shape)

    def __call__(self, array: Any) -> Any:
        """The reshaped array: a view wherever NumPy would give one."""
        if type(array) is not np.ndarray:
            array = array if hasattr(array, "shape") else np.asarray(array)
            return _rearranged(array, self._order, self._target(array))
        sizes = self._results.get(array.shape)
        if sizes is None:
            if len(self._results) >= _MAX_REMEMBERED:
                self._results.clear()
            sizes = self._results[array.shape] = self._target(array)
        return (array if self._order is None else array.transpose(self._order)).reshape(sizes)

    def _target(self, array: Any) -> Shape:
        """What to ask of the array's own reshape."""
        facts = getattr(array, "facts", None)
        is_traced = isinstance(facts, Facts)
        facts = facts if isinstance(facts, Facts) else Facts()
        shape = read_shape(facts, array.shape)
        sizes = self._resolve(facts, shape)
        if not is_traced and (unbound := symbols_of(*sizes) - symbols_of(*shape)):
            raise UsageError(
                f"cannot reshape an array by {format_shape(self.pattern)}: {min(unbound)} has no value",
                hint="use .infer() for symbols, or .to(dialect, shape=...) for a pattern without them",
            )
        if not any(size is None for size in array.shape):
            return sizes
        # A lazy array cannot be told a size that it does not know itself, but it can infer one.
        pattern = spelled(without_empties(facts, shape), DIALECTS["numpy"].grammars[False], shape, sizes)
        if pattern is None:
            raise Refusal(
                f"cannot reshape a lazy array to {format_shape(sizes)}: only one size can be unknown"
            )
        return pattern

    def to(
        self, dialect: str, shape: Iterable[Any] | None = None, *, nonempty: bool = False, **options: Any
    ) -> Reshape:
        """A reshape in `dialect` that gives the same result wherever this one succeeds on `shape`.

        Without `shape`, that is on any input. With `nonempty`, symbols are taken to be at least 1.
        An option of `dialect` that is not given is chosen to suit.
        """
        options = read_options(dialect, options)
        if "input_order" in options:
            raise UsageError("a translation keeps the order of the elements, so it takes no input_order")
        facts = Facts()
        source = None if shape is None else read_shape(facts, shape)
        sizes = None if source is None else self._resolve(facts, source)
        if dialect == self.dialect and options.items() <= self.options.items():
            return self
        if self._order is not None and moves_elements(facts, source, self._order):
            raise Refusal(
                f"{self!r} has no equivalent in {dialect}: its input order needs a Transpose",
                hint=f"transpose by {list(self._order)} first, then reshape to {format_shape(self.pattern)}",
            )
        try:
            steps = read_steps(self._grammar, self.pattern)
        except ShapeError as error:
            raise self._explained(error, source) from None
        request = Request(self._grammar, steps, source, sizes, dialect, options)
        found = None if nonempty else request.answer(facts, nonempty=False)
        loose = found or request.answer(without_empties(facts, source or ()), nonempty=True)
        if loose is None:
            why, hint = request.obstacle()
        else:
            result = Reshape(loose[0], dialect, **loose[1])
            if found or nonempty:
                return result
            why, hint = f"{result!r} fails on an empty input", "pass nonempty=True if no size is ever 0"
        raise Refusal(f"{self!r} has no equivalent in {dialect}: {why}", hint=hint)

    def _key(self) -> tuple[object, ...]:
        return self.pattern, self.dialect, *self.options.items()

    def __eq__(self, other: object) -> bool:
        return self._key() == other._key() if isinstance(other, Reshape) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        pattern = [str(entry) if isinstance(entry, Expr) else entry for entry in self.pattern]
        options = "".join(
            f", {name}={list(value) if isinstance(value, tuple) else value}"
            for name, value in self.options.items()
            if value is not False or name == "special_zero"
        )
        return f"Reshape({pattern}, dialect={self.dialect!r}{options})"

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Reshape, **self.options), (self.pattern, self.dialect)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"a Reshape is immutable: cannot set {name}")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"a Reshape is immutable: cannot delete {name}")


def _rearranged(array: Any, order: tuple[int, ...] | None, sizes: Shape) -> Any:
    """`array.transpose(order).reshape(sizes)`, as the array's own library spells it."""
    if hasattr(array, "__array_namespace__") and not hasattr(array, "reshape"):
        library = array.__array_namespace__()
        return library.reshape(array if order is None else library.permute_dims(array, order), sizes)
    if order is not None:
        # PyTorch's `transpose` swaps two axes.
        array = array.permute(order) if hasattr(array, "permute") else array.transpose(order)
    return array.reshape(sizes)
