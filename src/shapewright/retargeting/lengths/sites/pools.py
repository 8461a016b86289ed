"""Pools. An adaptive or a global one is exported as the window that suits the baked size."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from ....builder import Builder
from ....dims import Dim, equal
from ....graph import Info, Node
from ....ops import Op, has_trait
from ....ops.windows import POOLS, Window, is_channels_last, windows
from ..choices import Candidate, Site
from ..lookalikes import shares, sizes_as_candidates
from ..solver import SizeSolver, Stage, handles
from .padding import convolution, spatial

_FEW_BINS = 8
_USUAL_WINDOW = 3


@handles(*POOLS)
def pool(solver: SizeSolver, op: Op) -> Sequence[Info] | None:
    node, sizes, axes, baked = op.node, spatial(op), windows(op), solver.baked_value
    plain = [not (w.before or w.after or w.same) and w.dilation == 1 for w in axes]
    whole = [ok and w.kernel == baked(size) > 1 for ok, w, size in zip(plain, axes, sizes)]
    # An adaptive pool is exported with a stride of 1 or of its window, and 2 by 2 is an ordinary one.
    strides = any(spans and (w.stride not in (1, w.kernel) or w.stride == 2) for spans, w in zip(whole, axes))
    if any(whole) and (strides or _slides_elsewhere(solver, node)):
        whole = [False] * len(axes)
    spanned = [size for size, spans in zip(sizes, whole) if spans]
    if not spanned and (padded := convolution(solver, op)):
        return padded
    if spanned and not _can_rewrite(node):
        solver.give_up(node, *spanned)
        return None
    dims, first = list(solver.by_rule(node, op.inputs)[0].dims), 2 - is_channels_last(op)
    is_idle = all(window.kernel == 1 for window in axes)
    is_one_of_many = any(whole) or len(_pyramid(node)) > 2
    for index, (size, window) in enumerate(zip(sizes, axes)):
        site, kernel = Site(node, "kernel_shape", index), baked(window.kernel)
        if whole[index]:
            dims[first + index] = 1
        elif (
            plain[index]
            and (is_idle or kernel > 1)
            and _may_be_adaptive(solver, site, baked(size), window, is_one_of_many)
        ):
            dims[first + index] = _binned(solver, site, size, dims[first + index], kernel)
        elif plain[index] and window.stride == 1 and kernel > _USUAL_WINDOW:
            solver.review(partial(_review_window, solver, site, size, kernel))

    def check() -> None:
        if solver.varies(*spanned):
            solver.decisions.note("idiom", node, "spans the whole map, and goes on doing so", *spanned)
            solver.edits[node].append(
                partial(_span, node, [axis for axis, spans in enumerate(whole, 2) if spans])
            )

    solver.review(check)
    return [info.with_shape(*dims) for info in op.outputs]


def _can_rewrite(node: Node) -> bool:
    is_plain = node.op == "AveragePool" or node.op == "MaxPool"
    return is_plain and not any(value.uses for value in node.outputs[1:])


def _pyramid(node: Node) -> list[Node]:
    """Returns the average pools that read the same map."""
    return [
        user
        for user in node.input(0).uses
        if has_trait(user, "pools", "reduces") and has_trait(user, "averages")
    ]


def _slides_elsewhere(solver: SizeSolver, node: Node) -> bool:
    """Returns whether the same pool also reads a map of another size, as in a stack of 2 by 2 pools."""
    return any(
        other.op == node.op
        and other.attrs == node.attrs
        and (other.input(0).info.shape or ())[2:] != (node.input(0).info.shape or ())[2:]
        for other in solver.baked.model.graph.nodes
    )


def _may_be_adaptive(solver: SizeSolver, site: Site, size: int, window: Window, is_one_of_many: bool) -> bool:
    kernel = solver.baked_value(window.kernel)
    bins = (size - kernel) // window.stride + 1
    if bins < 1 or window.stride != size // bins or kernel != size - (bins - 1) * window.stride:
        return False
    if (is_one_of_many and bins <= _FEW_BINS) or solver.differs(site):
        return True
    if not has_trait(site.node, "averages"):
        return kernel > _USUAL_WINDOW and bins <= max(kernel, _FEW_BINS)
    return (kernel == 1 and size > 1) or (bins <= _FEW_BINS and (kernel > 2 or bins < 4))


def _review_window(solver: SizeSolver, site: Site, size: Dim, kernel: int) -> None:
    if fractions := shares(solver, site.node, kernel, size):
        unclear = f"pools {kernel} of {solver.baked_value(size)} at a time, which may be fixed or a share"
        candidates = sizes_as_candidates([kernel, *fractions], "pools a window of")
        if (window := solver.ask_size(site, "window", unclear, candidates, size)) != kernel:
            solver.rewrite(site, window)


def _binned(solver: SizeSolver, site: Site, size: Dim, windowed: Dim, kernel: int) -> Dim:
    """Returns the output's size on an axis that has either a fixed window or a fixed number of bins."""
    node, bins, taken = site.node, solver.baked_value(windowed), list[str]()
    dim = solver.equations.unknown(bins)

    def ask(is_forced: bool) -> str:
        candidates = [
            Candidate("bins", f"keeps the {bins} bins", size - (bins - 1) * (size // bins)),
            Candidate("window", f"keeps the window of {kernel}", kernel),
        ]
        # Nobody asks for a window of 1, and a pyramid of fixed windows doubles them.
        kernels = [own for other in _pyramid(node) for own in other.attrs.get("kernel_shape", ())]
        is_adaptive = kernel == 1 or (len(_pyramid(node)) > 2 and any(own & (own - 1) for own in kernels))
        is_window = not is_adaptive and _slides_elsewhere(solver, node)
        if (
            not _can_rewrite(node)
            or is_window
            or (kernel <= _USUAL_WINDOW and not is_adaptive and not is_forced)
        ):
            candidates.reverse()
        unclear = f"pools {solver.baked_value(size)} to {bins}, by a window or in bins that may be fixed"
        is_idiom = is_window or (
            is_adaptive and _can_rewrite(node) and (is_forced or len(_pyramid(node)) > 2)
        )
        taken.append(solver.ask(site, "pool", unclear, candidates, size, idiom=is_idiom).rule)
        return taken[0]

    def settle() -> None:
        solver.equations.equate(dim, bins if solver.varies(size) and ask(False) == "bins" else windowed)

    def check() -> None:
        if not solver.varies(size):
            return
        if solver.varies(dim) or (taken[0] if taken else ask(True)) == "window":
            solver.decisions.guard(node, equal(dim, windowed))
        elif _can_rewrite(node):
            solver.edits[node].append(partial(pool_in_bins, node, 2 + (site.entry or 0), bins))
        else:
            raise solver.decisions.refusal(
                node, "is an adaptive pool of a kind that cannot be rewritten", size
            )

    solver.default(Stage.POSITIONS, dim, settle, after=(size,))
    solver.review(check)
    return dim


def _pass_through(build: Builder, node: Node, axes: list[int]) -> None:
    """Gives the pool a window of 1 on `axes`, which were pooled before it."""
    for name in "kernel_shape", "strides":
        sizes = node.attrs.get(name) or (1,) * len(node.attrs["kernel_shape"])
        build.set(node, **{name: tuple([1 if axis in axes else size for axis, size in enumerate(sizes, 2)])})


def _span(node: Node, axes: list[int], build: Builder) -> None:
    node.set_outputs(node.outputs[:1])
    if len(axes) == len(node.attrs["kernel_shape"]):
        node.op, node.attrs = f"Global{node.op}", {}
    else:
        along = "ReduceMean" if has_trait(node, "averages") else "ReduceMax"
        node.set_input(0, build.op(along, node.input(0), axes=tuple(axes)))
        _pass_through(build, node, axes)


def pool_in_bins(node: Node, axis: int, bins: int, build: Builder) -> None:
    """Pools one axis before the node. Bin b reaches from `b*n // bins` to `(b + 1)*n / bins`, rounded up."""
    x = node.input(0)
    size, dtype, numbers = x.info.dims[axis], x.info.dtype, np.arange(bins)
    length, count = build.scalar(size), np.array(bins)
    starts = build.op("Div", build.op("Mul", numbers, length), count)
    ends = build.op("Div", build.op("Add", build.op("Mul", numbers + 1, length), np.array(bins - 1)), count)
    if has_trait(node, "averages"):
        positions = build.reshape(build.arange(0, size), (size, 1))
        reached = [build.cast(build.op("Less", positions, edge), dtype) for edge in (ends, starts)]
        weights = build.op("Div", build.op("Sub", *reached), build.cast(build.op("Sub", ends, starts), dtype))
        order = list(range(x.info.rank))
        order[axis], order[-1] = order[-1], order[axis]
        pooled = build.transpose(build.op("MatMul", build.transpose(x, order), weights), order)
    else:  # a bin that is shorter than the longest repeats its positions
        steps = build.reshape(build.arange(0, size // bins + 2), (size // bins + 2, 1))
        places = build.op("Add", build.op("Mod", steps, build.op("Sub", ends, starts)), starts)
        pooled = build.op("ReduceMax", build.op("Gather", x, places, axis=axis), axes=(axis,), keepdims=0)
    node.set_input(0, pooled)
    _pass_through(build, node, [axis])
