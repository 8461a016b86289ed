"""Pools. An adaptive or a global one is exported as the window that suits the baked size."""

from __future__ import annotations

from functools import partial

import numpy as np

from ...builder import Builder
from ...dims import Dim, equal
from ...graph import Info, Node
from ...ops import RULES, Op
from ...ops.windows import POOLS, Window, is_channels_last, windows
from .shares import doubt_share
from .solver import SizeSolver, Stage, handles
from .windows import convolution, spatial

_WHOLE = {"AveragePool": ("GlobalAveragePool", "ReduceMean"), "MaxPool": ("GlobalMaxPool", "ReduceMax")}
_FEW_BINS = 8
_USUAL_WINDOW = 3


@handles(*POOLS)
def pool(solver: SizeSolver, op: Op) -> list[Info] | None:
    convolution(solver, op)
    node, sizes, axes, hint = op.node, spatial(op), windows(op), solver.baked_value
    plain = [not (w.before or w.after or w.same) and w.dilation == 1 for w in axes]
    whole = [ok and w.kernel == hint(size) > 1 for ok, w, size in zip(plain, axes, sizes)]
    # An adaptive pool is exported with a stride of 1 or of its window, and 2 by 2 is an ordinary one.
    strides = any(spans and (w.stride not in (1, w.kernel) or w.stride == 2) for spans, w in zip(whole, axes))
    if any(whole) and (strides or _is_used_as_window(solver, node)):
        whole = [False] * len(axes)
    spanned = [size for size, spans in zip(sizes, whole) if spans]
    if spanned and (op.name not in _WHOLE or any(value.uses for value in node.outputs[1:])):
        solver.give_up(node, [Info(0, tuple(spanned))])
        return None
    results = RULES[op.name](op, *op.inputs)
    dims = list((results if isinstance(results, Info) else results[0]).dims)
    # In a pyramid, several pools read one map.
    hinted = any(whole) or sum("AveragePool" in user.op for user in node.input(0).uses) > 2
    idle = all(window.kernel == 1 for window in axes)
    for axis, size, window, ok, spans in zip(
        range(2 - is_channels_last(op), len(dims)), sizes, axes, plain, whole
    ):
        if spans:
            dims[axis] = 1
        elif ok and (idle or window.kernel != 1) and _looks_adaptive(node, hint(size), window, hinted):
            dims[axis] = _binned(solver, node, axis, size, dims[axis], window)
        elif ok and window.stride == 1 and hint(window.kernel) > _USUAL_WINDOW:
            solver.review(partial(doubt_share, solver, node, hint(window.kernel), size, "pools a window of"))

    def check() -> None:
        if solver.varies(*spanned):
            solver.decisions.note("forced", node, "spans the whole map, and goes on doing so", *spanned)
            solver.edits[node].append(partial(_span, node, [a for a, spans in enumerate(whole, 2) if spans]))

    solver.review(check)
    return [info.with_shape(*dims) for info in op.outputs]


def _is_used_as_window(solver: SizeSolver, node: Node) -> bool:
    """Whether the same pool also slides over a larger map, as the last of a stack of 2 by 2 pools does."""
    return any(
        other.op == node.op
        and other.attrs == node.attrs
        and (other.input(0).info.shape or ())[2:] != (node.input(0).info.shape or ())[2:]
        for other in solver.baked.model.graph.nodes
    )


def _looks_adaptive(node: Node, size: int, window: Window, hinted: bool) -> bool:
    kernel = window.kernel if isinstance(window.kernel, int) else 0
    bins = (size - kernel) // window.stride + 1
    if bins < 1 or window.stride != size // bins or kernel != size - (bins - 1) * window.stride:
        return False
    if hinted and bins <= _FEW_BINS:
        return True
    if "Max" in node.op:
        return kernel > _USUAL_WINDOW and bins <= max(kernel, _FEW_BINS)
    return (kernel == 1 and size > 1) or (bins <= _FEW_BINS and (kernel > 2 or bins < 4))


def _binned(solver: SizeSolver, node: Node, axis: int, size: Dim, windowed: Dim, window: Window) -> Dim:
    """The output's size on an axis that has either a fixed window or a fixed number of bins."""
    equations, decisions, bins = solver.equations, solver.decisions, solver.baked_value(windowed)
    readings = {f"keeps the {bins} bins": bins, f"keeps the window of {window.kernel}": windowed}
    if node.op != "AveragePool":
        del readings[f"keeps the {bins} bins"]
    unclear = (
        f"pools {equations.baked_value(size)} to {bins}, "
        f"which may be a fixed window of {window.kernel} or a fixed number of bins"
    )
    dim, guessed = equations.unknown(bins), []

    def guess(texts: list[str]) -> str:
        guessed.append(True)
        return texts[decisions.guess("pool", node, unclear, texts, size) if solver.varies(size) else -1]

    def check() -> None:
        if not solver.varies(size):
            return
        if node.op != "AveragePool" or solver.varies(dim):
            decisions.guard(node, equal(dim, windowed))
            return
        if window.kernel == 1 and not guessed:  # nobody asks for a window of 1
            decisions.note("forced", node, "keeps its number of bins", size)
        elif not guessed:
            guess(list(readings)[:1])
        solver.edits[node].append(partial(_average_in_bins, node, axis, bins))

    solver.default(
        Stage.POSITIONS, dim, lambda: equations.equate(dim, readings[guess(list(readings))]), (size,)
    )
    solver.review(check)
    return dim


def _pass_through(build: Builder, node: Node, axes: list[int]) -> None:
    """Gives the pool a window of 1 on `axes`, which were pooled before it."""
    for name in "kernel_shape", "strides":
        sizes = node.attrs.get(name) or (1,) * len(node.attrs["kernel_shape"])
        build.set(node, **{name: tuple([1 if axis in axes else size for axis, size in enumerate(sizes, 2)])})


def _span(node: Node, axes: list[int], build: Builder) -> None:
    everywhere, along = _WHOLE[node.op]
    node.set_outputs(node.outputs[:1])
    if len(axes) == len(node.attrs["kernel_shape"]):
        node.op, node.attrs = everywhere, {}
    else:
        node.set_input(0, build.op(along, node.input(0), axes=tuple(axes)))
        _pass_through(build, node, axes)


def _average_in_bins(node: Node, axis: int, bins: int, build: Builder) -> None:
    """Bin b reaches from `b*n // bins` to `(b + 1)*n / bins`, rounded up. A matrix averages them all."""
    x = node.input(0)
    size, dtype, numbers = x.info.dims[axis], x.info.dtype, np.arange(bins)
    length, count = build.scalar(size), np.array(bins)
    starts = build.op("Div", build.op("Mul", numbers, length), count)
    ends = build.op("Div", build.op("Add", build.op("Mul", numbers + 1, length), np.array(bins - 1)), count)
    positions = build.reshape(build.arange(0, size), (size, 1))
    reached = [build.cast(build.op("Less", positions, edge), dtype) for edge in (ends, starts)]
    weights = build.op("Div", build.op("Sub", *reached), build.cast(build.op("Sub", ends, starts), dtype))
    order = list(range(x.info.rank))
    order[axis], order[-1] = order[-1], order[axis]
    node.set_input(0, build.transpose(build.op("MatMul", build.transpose(x, order), weights), order))
    _pass_through(build, node, [axis])
