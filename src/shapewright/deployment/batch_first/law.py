"""The same change in NumPy, to check the result and to carry a sample across."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...dims import Expr, evaluate
from ...graph import Array
from ...inference import sizes_of
from ..step import Feeds, Progress, Run
from .plan import Plan, Spot

if TYPE_CHECKING:
    from ...verification import InferredModel, Sample, Verification


def check(
    plan: Plan,
    row_by_row: bool,
    before: InferredModel,
    after: InferredModel,
    samples: Sequence[Sample],
    progress: Progress,
) -> Verification:
    """Row i of each output is the original's. Unless freeing has shown so, it is run on that row alone."""
    from ...verification import check_law

    def on_all_rows(run: Run, feeds: Feeds) -> dict[str, Array]:
        sizes = sizes_of(before.shapes, {name: np.shape(array) for name, array in feeds.items()})
        count = _count(plan, feeds)
        return {name: _output(plan.outputs.get(name), x, count, sizes) for name, x in run(feeds).items()}

    def on_each_row(run: Run, feeds: Feeds) -> Mapping[str, Any]:
        rows = []
        for row in range(_count(plan, feeds)):
            alone = {name: feeds[name].take([row], axis) for name, axis in plan.inputs.items()}
            rows.append(on_all_rows(run, feeds | alone))
        return {name: np.concatenate([outputs[name] for outputs in rows]) for name in after.output_names}

    # One row would show nothing, so the sizes that are tried have several, if the model takes that.
    name = str(plan.batch)
    own = [condition for condition in before.inference.conditions() if condition.symbols == {name}]
    counts = [count for count in (3, 2, 4) if all(condition.holds({name: count}) for condition in own)]
    return check_law(
        "equal to the original row by row" if row_by_row else "equal with the batch first",
        before,
        after,
        expected=on_each_row if row_by_row else on_all_rows,
        actual=lambda run, feeds, _: run(_inputs(plan, before, feeds)),
        sizes=[{name: counts[0]}] if counts and isinstance(plan.batch, Expr) else None,
        sample=samples,
        progress=progress,
    )


def carry(plan: Plan, sample: Sample, before: InferredModel) -> Sample:
    """The sample may be of the file before its batch was freed, so only its plain outputs are kept."""
    outputs = {}
    for index, array in sample.outputs.items():
        spot, rank = plan.outputs.get(before.output_names[index]), before.model.graph.outputs[index].info.rank
        if array.ndim == rank and (spot is None or spot == Spot(spot.axis)):
            outputs[index] = _output(spot, array, _count(plan, sample.inputs), {})
    return sample._replace(inputs=_inputs(plan, before, sample.inputs), outputs=outputs)


def _count(plan: Plan, feeds: Feeds) -> int:
    name, axis = next(iter(plan.inputs.items()))
    return int(feeds[name].shape[axis])


def _inputs(plan: Plan, before: InferredModel, feeds: Feeds) -> Feeds:
    moved = {name: np.moveaxis(feeds[name], axis, 0).copy() for name, axis in plan.inputs.items()}
    repeated = {
        name: np.stack([feeds[name]] * _count(plan, feeds)) for name in before.shapes if name not in moved
    }
    return feeds | moved | repeated


def _output(spot: Spot | None, array: Array, count: int, sizes: Mapping[str, int]) -> Array:
    if spot is None:
        return np.stack([array] * count)
    outer, size = evaluate(spot.outer, sizes), array.shape[spot.axis] // count
    before, after = array.shape[: spot.axis], array.shape[spot.axis + 1 + spot.spare :]
    rows = np.moveaxis(array.reshape(*before, outer, count, size // outer, *after), spot.axis + 1, 0)
    own = [] if spot.outer * spot.inner == 1 else [size]
    return rows.reshape(count, *before, *own, *after)
