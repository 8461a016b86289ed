"""Outputs and sampling grids that do not follow the lengths, though their sizes suggest that they should."""

from __future__ import annotations

from ...dims import Dim, product
from ...graph import Value, dtypes
from ...ops import Op
from .solver import SizeSolver, handles

_FEW = 8


def review_outputs(solver: SizeSolver) -> None:
    """An exporter folds anchors, and sizes that the model returns, into constants."""
    graph = solver.baked.model.graph
    for value, port in zip(graph.outputs, graph.ports):
        if value in solver.roles.data:
            continue
        info = solver.info(value)
        fixed = [solver.baked_value(dim) for dim in info.shape or () if not solver.varies(dim)]
        for size in (*fixed, *_numbers(solver, value)):
            for dim in solver.lookalikes.get(size, ())[:1]:
                unclear = f'gives "{port.name}", a constant that holds the size {size}, which may be `{dim}`'
                solver.decisions.guess(
                    "output",
                    graph.sink if value.producer is None else value.producer,
                    unclear,
                    ["keeps it as it is"],
                    dim,
                )


def _numbers(solver: SizeSolver, value: Value) -> list[int]:
    info = value.info
    count = product(info.shape or ())
    if (value in solver.infos and solver.info(value).data) or not isinstance(count, int) or count > _FEW:
        return []
    array = solver.probe.array(value) if info.dtype in dtypes.INTEGERS | dtypes.FLOATS else None
    return [] if array is None else [int(n) for n in array.astype(float).ravel().tolist() if n.is_integer()]


@handles("GridSample", "com.microsoft.GridSample")
def grid_sample(solver: SizeSolver, op: Op) -> None:
    image, grid = op.input(0).dims[2:], op.input(1).dims[1:-1]
    hint = solver.baked_value

    def check() -> None:
        stuck: list[Dim] = [
            own for own, size in zip(image, grid) if solver.varies(own) and not solver.varies(size)
        ]
        if stuck and list(map(hint, image)) == list(map(hint, grid)):
            unclear = "samples on a fixed grid, which is as large as the image and may be meant to follow it"
            solver.decisions.guess("grid", op.node, unclear, ["keeps the grid"], *stuck)

    solver.review(check)
