"""Gives a fresh copy of a model for each attempt to change its shapes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..builder import carried, promised
from ..dims import Condition
from ..graph import Model
from ..inference import Inputs, asked_shapes, input_shapes
from .batch import batch_axes
from .decisions import Policy
from .freeing import Freed, free
from .preparing import prepare
from .request import Reader, Request


class ModelSource:
    """Passes edit a model in place, so each attempt takes a new one. `model` serves the first."""

    def __init__(
        self,
        model: Model,
        reopen: Callable[[], Model],
        inputs: Inputs | None,
        batch_groups: list[dict[str, int]] | None = None,
    ) -> None:
        """`batch_groups` is the model's `batch_axes`, if the caller has them already."""
        self.reopen, self._inputs, self._groups = reopen, inputs, batch_groups
        self.named = input_shapes(model)
        self._asked = asked_shapes(inputs, self.named)
        self._unused = [self._prepared(model)]

    def _prepared(self, model: Model) -> Model:
        self._promised = promised(model)
        self.frozen = prepare(model, self._asked)
        return model

    def _new(self) -> Model:
        return self._prepared(self.reopen())

    def look(self) -> Model:
        """The model that `take` will give, to be read only."""
        self._unused = self._unused or [self._new()]
        return self._unused[0]

    def take(self) -> Model:
        return self._unused.pop() if self._unused else self._new()

    def request(
        self,
        batch: bool | int | str | None,
        dims: Mapping[str, Any] | Sequence[str] | None,
        thorough: bool,
        traced_at: Mapping[str, int] | None = None,
        follow_numbers: bool = False,
    ) -> Request:
        """Returns what the options mean for this model. `Reader.read` describes them."""
        reader = Reader(self.look(), self._new, self._batch_groups)
        return reader.read(self._inputs, batch, dims, thorough, traced_at, follow_numbers)

    def _batch_groups(self) -> list[dict[str, int]]:
        if self._groups is None:
            self._groups = batch_axes(self.look(), input_shapes(self.look()))
        return self._groups

    def kept(self, request: Request) -> list[Condition]:
        """What the file promised, in the names of the request."""
        return carried(self._promised, self.named, request.freed)

    def free(self, request: Request, policy: Policy) -> Freed:
        return free(self.take, request, policy, self.kept(request))
