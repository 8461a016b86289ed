"""One trace in progress: its graph, and what it has assumed of the sizes."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import Any

import numpy as np

from ..builder import Builder
from ..dims import Condition, Dim, Relation, Shape, at_most, equal, evaluate, symbols_of, unequal
from ..errors import Refusal, ShapeError
from ..graph import Array, Model, Value, dtypes
from ..inference import start
from .places import Place, calling_place

_NUMBERED = (dtypes.INTEGERS | dtypes.FLOATS | {dtypes.BOOL}) - {dtypes.BFLOAT16}
ELEMENT_TYPES = {dtypes.to_numpy(number): number for number in _NUMBERED}
_SMALL = 256


class _Local(threading.local):
    tape: Tape | None = None


_local = _Local()


class Tape:
    def __init__(self, model: Model, shapes: Mapping[str, Shape], hints: Mapping[str, int]) -> None:
        self.inference = start(model, shapes)
        self.build, self.facts = Builder(self.inference, model.graph), self.inference.facts
        self.hints = hints
        """The symbols' values in the examples."""
        self.package = ""
        """The top-level package of the traced function."""
        self.refused: tuple[Place | None, Refusal] | None = None
        """The latest refusal, since NumPy replaces some with an error of its own."""
        self.branches: list[Condition] = []
        self._snapshots: dict[object, Value] = {}
        self._checked = 0

    def constant(self, array: Array) -> Value:
        """A copy, since the function or its caller may write to `array` later."""
        element_type(array.dtype)
        array, native = np.asarray(array), array.dtype.newbyteorder("=")
        if array.size <= _SMALL:
            return self.build.constant(np.array(array, native, order="C"))
        key = (array.__array_interface__["data"][0], array.shape, array.strides, array.dtype)
        value = self._snapshots.get(key)
        if value is None or value.const is None or not _same_bits(value.const.array(), array):
            value = self._snapshots[key] = self.build.constant(np.array(array, native, order="C"), "weight")
        return value

    def simple(self, dim: Dim) -> Dim:
        """A number, if the conditions so far leave only one."""
        if isinstance(dim, int):
            return dim
        dim = self.facts.simplify(dim)
        low = self.facts.lower(dim)
        return int(low) if low == self.facts.upper(dim) else dim

    def hint(self, dim: Dim) -> int | None:
        """Its value in the examples; None if it depends on their data."""
        return evaluate(dim, self.hints) if symbols_of(dim) <= self.hints.keys() else None

    def branch(self, relation: Relation) -> bool:
        """Whether `relation` holds in the examples. The answer becomes a condition of the model."""
        verdict = self.facts.decide(relation)
        if verdict is not None:
            return verdict
        left, sign, right = relation
        if self.hint(left - right) is None:
            raise untraceable(
                "cannot branch on a size that depends on an array's values",
                "compute both sides and choose with np.where",
            )
        verdict = relation.holds(self.hints)
        opposites = {"==": unequal(left, right), "!=": equal(left, right), "<=": at_most(right + 1, left)}
        self.check_examples()
        taken = relation if verdict else opposites[sign]
        self.branches.append(Condition((taken,), f"the branch at {calling_place()}"))
        self.facts.asker = self.branches[-1].node
        self.facts.require(taken)
        self._checked = len(self.facts.conditions)
        return verdict

    def require(self, relation: Relation, what: str) -> None:
        """What NumPy itself would insist on."""
        self.facts.require(relation, what=what)

    def check_examples(self) -> None:
        """Notes the line that asks for each new condition. NumPy would fail on examples that break one."""
        conditions = self.facts.conditions
        if len(conditions) == self._checked:
            return
        fresh, self._checked = list(islice(conditions.items(), self._checked, None)), len(conditions)
        for key, condition in fresh:
            conditions[key] = condition._replace(node=f"the code at {calling_place()}")
            if condition.symbols <= self.hints.keys() and not condition.holds(self.hints):
                sizes = ", ".join(f"{name}={self.hints[name]}" for name in sorted(condition.symbols))
                raise ShapeError(f"needs {condition}, but the examples have {sizes}")


def _same_bits(a: Array, b: Array) -> bool:
    bits = f"u{a.itemsize}"
    return bool(np.array_equal(a.view(bits), b.view(bits)))


@contextmanager
def recording(tape: Tape | None) -> Iterator[None]:
    outer, _local.tape = _local.tape, tape
    try:
        yield
    finally:
        _local.tape = outer


def active_tape() -> Tape | None:
    """This thread's."""
    return _local.tape


def tape() -> Tape:
    if _local.tape is None:
        raise outside_trace()
    return _local.tape


def build() -> Builder:
    return tape().build


def outside_trace() -> Refusal:
    return Refusal(
        "a traced array or size is used outside its trace",
        hint="use it only in the thread and the call that received it, and keep it out of caches",
    )


def untraceable(message: str, hint: str = "") -> Refusal:
    refusal = Refusal(message, hint=hint)
    if _local.tape is not None:
        _local.tape.refused = calling_place(), refusal
    return refusal


def element_type(dtype: Any) -> int:
    dtype = np.dtype(dtype)
    number = ELEMENT_TYPES.get(dtype) or ELEMENT_TYPES.get(dtype.newbyteorder("="))
    if number is None:
        raise untraceable(
            f"cannot trace an array of {dtype}", "use bool, an integer type, float16, float32 or float64"
        )
    return number
