"""Parameters, multiply-adds and peak activation memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from heapq import nlargest
from typing import NamedTuple

from ..dims import Dim, Shape, evaluate, product
from ..dims.expr import all_terms, combine, from_term
from ..errors import ShapewrightError, TooComplex
from ..graph import Graph, Node, Unknown, Value, dtypes, reads
from ..inference.branching import only_dim
from ..ops import MULTIPLY_ADDS, PARAMS, RULES, has_trait
from ..ops.products import PACKED_MATMULS
from .formulas import Formula, Total, add, value_of
from .run_order import RunOrder

_MAX_PEAKS = 64
_MAX_TERMS = 32
_MAX_WIDE_PEAKS = 4
_MAX_REMEMBERED = 256
_LATE_SIZE = 100

_Sizes = Mapping[int, list[Dim]]
"""The bytes of some tensors, by step."""


class Costs(NamedTuple):
    parameters: int
    weight_bytes: int
    multiply_adds: Formula
    peak_bytes: Formula
    sizes: dict[str, int]
    """Those at which to show numbers: the input dims, then any that are known only at run time."""
    late: dict[str, str]
    """The node that makes each size that matters here and is known only at run time."""
    idle: frozenset[str]
    """The other sizes that are known only at run time."""
    left_out: list[str]
    """The nodes whose work or whose output's size is unknown."""


def costs_of(own: RunOrder, order: RunOrder, sizes: Mapping[str, int]) -> Costs:
    """Returns the costs, with the weights of `own`. `order` may be the same model with its dims freed."""
    reference = _Reference(order, sizes)
    left_out: dict[Node, None] = {}
    work = Formula(_work(order, order.graph, reference, left_out))
    peak = Formula(_peaks(order, reference, left_out))
    opaque, used = order.inference.facts.opaque, work.symbols | peak.symbols
    shown = {name: reference[name] for name in (*sizes, *sorted(used))}
    late = {
        name: node
        for name, (node, _) in opaque.items()
        if name in sizes or (name in used and (work.rests_on(name, shown) or peak.rests_on(name, shown)))
    }
    tensors = [value.const or value.default for value in own.constants if value.uses]
    return Costs(
        sum(map(_parameters, own.constants)),
        sum(tensor.nbytes for tensor in tensors if tensor and tensor.dtype in dtypes.BITS),
        work,
        peak,
        shown,
        late,
        (used & frozenset(opaque)).difference(late),
        [str(node) for node in left_out],
    )


def stand_in(order: RunOrder, name: str) -> Dim:
    """Returns the value that the costs take for a size that is known only at run time."""
    _, most = order.inference.facts.opaque.get(name, ("", None))
    return _LATE_SIZE if most is None else combine("min", [most, _LATE_SIZE])


class _Reference(dict[str, int]):
    """Sizes, with a stand-in for any that is known only at run time."""

    def __init__(self, order: RunOrder, sizes: Mapping[str, int]) -> None:
        super().__init__(sizes)
        self._order = order

    def __missing__(self, name: str) -> int:
        self[name] = _LATE_SIZE
        with suppress(ZeroDivisionError):
            self[name] = evaluate(stand_in(self._order, name), self)
        return self[name]

    def of(self, total: Total) -> int:
        with suppress(ZeroDivisionError):
            return value_of(total, self)
        return 0


def _parameters(value: Value) -> int:
    """Returns its count of parameters: 0 for scalars, indices, masks, and settings such as scales."""
    tensor = value.const or value.default
    if tensor is None or not tensor.shape or tensor.dtype in (dtypes.INT64, dtypes.BOOL, dtypes.STRING):
        return 0
    for node in value.uses:
        if node.op in PACKED_MATMULS and node.optional_input(1) is value:
            return int(node.attrs["K"] * node.attrs["N"])
        params = PARAMS.get(node.op)
        if not params or all(node.optional_input(param.index) is not value for param in params.values()):
            return tensor.size
    return 0


def _work(order: RunOrder, graph: Graph, reference: _Reference, left_out: dict[Node, None]) -> list[Total]:
    """Returns the multiply-adds of each path through the graph that may be the costliest at some size."""
    counts: dict[Dim, int] = defaultdict(int)
    paths: list[Total] = [{}]
    for node in graph.nodes:
        try:
            if node.graphs:
                paths = _each_with_each(paths, _nested_work(order, node, reference, left_out), reference)
            elif node.op in MULTIPLY_ADDS and order.is_activation(node.outputs[0]):
                op = order.inference.scopes.get(graph, order.inference).call(node)
                counts[MULTIPLY_ADDS[node.op](op, *op.inputs)] += 1
            elif node.op not in RULES and node.op in order.inference.unknown_ops:
                left_out[node] = None
        except (Unknown, ShapewrightError):
            left_out[node] = None
    common: Total = {}
    for work, count in counts.items():
        add(common, work, count)
    return _each_with_each(paths, [common], reference)


def _nested_work(
    order: RunOrder, node: Node, reference: _Reference, left_out: dict[Node, None]
) -> list[Total]:
    paths = {graph: _work(order, graph, reference, left_out) for graph in order.subgraphs(node)}
    if not any(total for totals in paths.values() for total in totals):
        return [{}]
    if not has_trait(node, "branches"):
        ((body, totals),) = paths.items()
        return _times(totals, _turns(order, node, body))
    flag = only_dim(node.inputs[0]) if len(paths) == 2 else None
    if flag is None:
        return [total for totals in paths.values() for total in totals]
    then, otherwise = paths[node.graphs["then_branch"]], paths[node.graphs["else_branch"]]
    return _each_with_each(_times(then, flag), _times(otherwise, 1 - flag), reference)


def _times(totals: list[Total], factor: Dim) -> list[Total]:
    scaled: list[Total] = [{} for _ in totals]
    for result, total in zip(scaled, totals):
        for term in total.items():
            add(result, from_term(*term) * factor)
    return scaled


def _each_with_each(firsts: list[Total], seconds: list[Total], reference: _Reference) -> list[Total]:
    """Returns the sums of a first and a second total that may be the largest at some size."""
    sums: list[Total] = []
    for first in firsts:
        for second in seconds:
            total = dict(first)
            for term in second.items():
                add(total, from_term(*term))
            sums = _with_peak(sums, total, reference.of)
    return sums


def _turns(order: RunOrder, node: Node, body: Graph) -> Dim:
    turns: Dim | None = None
    if node.op == "Loop" and body.outputs[0].info.data == (1,):
        turns = only_dim(node.optional_input(0))
    elif node.op == "Scan":
        dims = node.input(len(node.inputs) - 1).info.dims
        batched = order.inference.model.opset < 9
        turns = product(dims[:2]) if batched else dims[node.attrs.get("scan_input_axes", (0,))[-1]]
    elif node.op == "SequenceMap":
        turns = node.input(0).info.length
    facts = order.inference.facts
    facts.asker = node
    return facts.fresh("turns") if turns is None else turns


@lru_cache(maxsize=1 << 10)
def _bytes(dtype: int, shape: Shape | None) -> Dim | None:
    if shape is None or dtype not in dtypes.BITS:
        return None
    with suppress(TooComplex):
        return (product(shape) * dtypes.BITS[dtype] + 7) // 8
    return None


def _lives(order: RunOrder) -> tuple[dict[Value, int], dict[Value, int]]:
    """Returns the first and the last step of each buffer. The caller holds the inputs and the outputs."""
    shared, feeds = dict(order.passed), order.graph.feeds
    first, last = dict.fromkeys(feeds, 0), dict[Value, int]()
    for step, node in enumerate([*order.nodes, order.graph.sink]):
        for value in [*reads(node), *order.operands(node)] if node.graphs else node.inputs:
            if value is not None and (buffer := shared.get(value, value)) in first:
                last[buffer] = step
        if has_trait(node, "regroups", "identity"):
            source = shared.get(node.input(0), node.input(0))
            if source in first:
                shared[node.output] = source
                continue
        for value in node.outputs:
            if value.name and order.is_activation(value):
                first[value] = last[value] = step
    return first, last | dict.fromkeys(feeds, len(order.nodes))


def _peaks(order: RunOrder, reference: _Reference, left_out: dict[Node, None]) -> list[Total]:
    """Returns the bytes in use at each step that may be the fullest at some size."""
    born: dict[int, list[Dim]] = defaultdict(list)
    freed: dict[int, list[Dim]] = defaultdict(list)
    first, last = _lives(order)
    for value, step in first.items():
        info = value.info
        if not info.container and (size := _bytes(info.dtype, info.shape)) is not None:
            born[step].append(size)
            freed[last[value]].append(size)
        elif value.producer and not info.container:
            left_out[value.producer] = None
    peaks: list[Total] = [{}]
    weighed: set[object] = set()  # like layers give the same totals
    wide = []
    for step, live in _full_steps(born, freed):
        if len(live) > _MAX_TERMS:
            wide.append(step)
        elif (key := tuple(live.items())) not in weighed:
            peaks = _with_peak(peaks, live, reference.of)
            if len(weighed) < _MAX_REMEMBERED:
                weighed.add(key)
    if wide:  # comparing all totals of very many terms would take quadratic time
        fullest = nlargest(_MAX_WIDE_PEAKS, wide, key=_bytes_in_use(born, freed, reference).__getitem__)
        for step, live in _full_steps(born, freed):
            if step in fullest:
                peaks = _with_peak(peaks, live, reference.of)
    return peaks


def _full_steps(born: _Sizes, freed: _Sizes) -> Iterator[tuple[int, Total]]:
    """Yields each step after which the bytes in use stop growing, with those bytes."""
    live: Total = {}
    grown = False
    for step in sorted({*born, *freed}):
        for size in born.get(step, ()):
            add(live, size)
            grown = True
        if grown and step in freed:
            yield step, live
            grown = False
        for size in freed.get(step, ()):
            add(live, size, -1)


def _bytes_in_use(born: _Sizes, freed: _Sizes, reference: _Reference) -> dict[int, int]:
    """Returns their number at each step, at the reference sizes."""
    used, now = {}, 0
    for step in sorted({*born, *freed}):
        now = used[step] = now + sum(reference.of(dict(all_terms(size))) for size in born.get(step, ()))
        now -= sum(reference.of(dict(all_terms(size))) for size in freed.get(step, ()))
    return used


def _with_peak(peaks: list[Total], live: Total, rank: Callable[[Total], int]) -> list[Total]:
    if any(_covers(peak, live) for peak in peaks):
        return peaks
    kept = [dict(live), *[peak for peak in peaks if not _covers(live, peak)]]
    return kept if len(kept) <= _MAX_PEAKS else sorted(kept, key=rank, reverse=True)[: _MAX_PEAKS // 2]


def _covers(large: Total, small: Total) -> bool:
    """Returns whether `large` is at least as much at every size."""
    return all(large.get(atoms, 0) >= weight for atoms, weight in small.items()) and all(
        weight >= 0 or atoms in small for atoms, weight in large.items()
    )
