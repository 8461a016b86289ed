"""Outputs and sampling grids that do not follow the lengths, though their sizes suggest that they should."""

from __future__ import annotations

from ...dims import Dim, product
from ...graph import Value, dtypes
from ...ops import Op
from .survey import Survey, handles

_FEW = 8


def review_outputs(survey: Survey) -> None:
    """An exporter folds anchors, and sizes that the model returns, into constants."""
    graph = survey.baked.model.graph
    for value, port in zip(graph.outputs, graph.ports):
        if value in survey.roles.data:
            continue
        info = survey.info(value)
        fixed = [survey.equations.hint(dim) for dim in info.shape or () if not survey.moves(dim)]
        for size in (*fixed, *_numbers(survey, value)):
            for dim in survey.lookalikes.get(size, ())[:1]:
                unclear = f"is a constant that holds the size {size}, which may be `{dim}`"
                survey.ledger.guess(
                    "output", f'the output "{port.name}"', unclear, ["keeps it as it is"], dim
                )


def _numbers(survey: Survey, value: Value) -> list[int]:
    info = value.info
    count = product(info.shape or ())
    if (value in survey.infos and survey.info(value).data) or not isinstance(count, int) or count > _FEW:
        return []
    array = survey.probe.array(value) if info.dtype in dtypes.INTEGERS | dtypes.FLOATS else None
    return [] if array is None else [int(n) for n in array.astype(float).ravel().tolist() if n.is_integer()]


@handles("GridSample", "com.microsoft.GridSample")
def grid_sample(survey: Survey, op: Op) -> None:
    image, grid = op.input(0).dims[2:], op.input(1).dims[1:-1]
    hint = survey.equations.hint

    def check() -> None:
        stuck: list[Dim] = [
            own for own, size in zip(image, grid) if survey.moves(own) and not survey.moves(size)
        ]
        if stuck and list(map(hint, image)) == list(map(hint, grid)):
            unclear = "samples on a fixed grid, which is as large as the image and may be meant to follow it"
            survey.ledger.guess("grid", op.node, unclear, ["keeps the grid"], *stuck)

    survey.review(check)
