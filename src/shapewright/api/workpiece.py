"""A model on its way to other shapes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..dims import Condition, Expr
from ..graph import Model
from ..inference import Inputs, Shapes, asked_shapes, input_shapes
from ..retargeting import Freed, Policy, Reader, Request, free, prepare
from .simplifying import promised
from .sources import size_refusal, sizes_of


class Workpiece:
    """Passes edit a model in place, so each attempt takes a new one. `model` serves the first."""

    def __init__(self, model: Model, reopen: Callable[[], Model], inputs: Inputs | None) -> None:
        self._reopen, self._inputs = reopen, inputs
        self.named = input_shapes(model)
        self._asked = asked_shapes(inputs, self.named)
        self._unused = [self._prepared(model)]

    def _prepared(self, model: Model) -> Model:
        self._promised = promised(model)
        self.frozen = prepare(model, self._asked)
        return model

    def _new(self) -> Model:
        return self._prepared(self._reopen())

    def look(self) -> Model:
        """The model that `take` will give, to be read only."""
        self._unused = self._unused or [self._new()]
        return self._unused[0]

    def take(self) -> Model:
        return self._unused.pop() if self._unused else self._new()

    def request(
        self, batch: bool | int | str | None, dims: Mapping[str, Any] | Sequence[str] | None, thorough: bool
    ) -> Request:
        return Reader(self.look(), self._new).read(self._inputs, batch, dims, thorough)

    def kept(self, request: Request) -> list[Condition]:
        """What the file promised, in the names of the request."""
        return carried(self._promised, self.named, request.freed)

    def free(self, request: Request, policy: Policy) -> Freed:
        return free(self.take, request, policy, self.kept(request))


def carried(conditions: list[Condition], old: Shapes, new: Shapes) -> list[Condition]:
    """`conditions` on the dims of `old`, for the dims of `new`. Refuses if those cannot meet them."""
    values = {
        was.name: dim
        for key, shape in old.items()
        for was, dim in zip(shape or (), new.get(key) or ())
        if isinstance(was, Expr) and was.name
    }
    renamed = [condition.substituted(values) for condition in conditions]
    if any(not condition.symbols and not condition.holds({}) for condition in renamed):
        raise size_refusal(conditions, sizes_of(old, new), None)
    return [condition for condition in renamed if condition.symbols]
