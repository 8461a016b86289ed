"""Runs a model for a user."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..dims import Expr, format_shape, simplified
from ..errors import Refusal, UsageError
from .limits import RunFailure
from .records import Feeds, InferredModel, Outputs, Sizes, at_sizes
from .samples import conformed
from .sessions import Session, open_for_user
from .sizes import size_at


class Runner:
    """Loads the model at its first call, and keeps it for later ones."""

    def __init__(self, subject: InferredModel) -> None:
        self._subject = subject
        self._conditions = simplified(subject.inference.facts.conditions.values())
        self._session: Session | None = None

    def __call__(self, feeds: Mapping[str, Any]) -> Outputs:
        model = self._subject.model
        arrays = conformed(model.graph, feeds, "the call")
        sizes = self._sizes(arrays)
        try:
            self._session = self._session or open_for_user(model, self._subject.file)
        except RunFailure as error:
            raise Refusal("the model cannot be loaded here", details=[str(error)]) from None
        try:
            return self._session(arrays)
        except RunFailure as error:
            raise Refusal(f"the model fails on these inputs{at_sizes(sizes)}", details=[str(error)]) from None

    def _sizes(self, feeds: Feeds) -> Sizes:
        shapes = {name: shape for name, shape in self._subject.shapes.items() if shape is not None}
        axes = [(name, *pair) for name, shape in shapes.items() for pair in zip(shape, feeds[name].shape)]
        sizes = {dim.name: size for _, dim, size in reversed(axes) if isinstance(dim, Expr) and dim.name}
        sizes = dict(reversed(sizes.items()))
        for name, dim, size in axes:
            if size_at(dim, sizes) not in (None, size):
                raise UsageError(
                    f'the input "{name}" has the shape {format_shape(feeds[name].shape)}, '
                    f"but the model takes {format_shape(shapes[name])}",
                    details=[f"the other axes give {dim} = {size_at(dim, sizes)}"]
                    if isinstance(dim, Expr)
                    else [],
                )
        if not all(sizes.values()):
            return sizes  # the conditions are stated for sizes from 1
        for condition in self._conditions:
            if condition.symbols <= sizes.keys() and not condition.holds(sizes):
                own = {name: size for name, size in sizes.items() if name in condition.symbols}
                raise UsageError(
                    f"the model cannot run{at_sizes(own)}: it needs {condition}", node=condition.node
                )
        return sizes


def run(subject: InferredModel, feeds: Mapping[str, Any]) -> Outputs:
    return Runner(subject)(feeds)
