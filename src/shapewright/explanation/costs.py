"""Parameters, multiply-adds and peak activation memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

from ..dims import Dim, evaluate, product
from ..dims.expr import from_term
from ..errors import ShapewrightError, TooComplex
from ..graph import Graph, Info, Node, Unknown, Value, dtypes, reads
from ..inference.branching import only_dim
from ..ops import MULTIPLY_ADDS, PARAMS, RULES
from ..ops.products import PACKED_MATMULS
from .flow import Flow
from .formulas import Formula, Total, add, value_of

_VIEWS = frozenset(["Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity"])
_MAX_PEAKS = 64
_LATE_SIZE = 100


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


def costs_of(own: Flow, flow: Flow, sizes: Mapping[str, int]) -> Costs:
    """The weights are those of `own`. `flow` may be the same model with its dims freed."""
    reference = _Reference(flow, sizes)
    left_out: dict[Node, None] = {}
    work = Formula([_work(flow, flow.graph, reference, left_out)])
    peak = Formula(_peaks(flow, reference, left_out))
    opaque, used = flow.inference.facts.opaque, work.symbols | peak.symbols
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


class _Reference(dict[str, int]):
    """Sizes, with a stand-in for any that is known only at run time."""

    def __init__(self, flow: Flow, sizes: Mapping[str, int]) -> None:
        super().__init__(sizes)
        self._opaque = flow.inference.facts.opaque

    def __missing__(self, name: str) -> int:
        _, most = self._opaque.get(name, ("", None))
        self[name] = _LATE_SIZE
        with suppress(ZeroDivisionError):
            self[name] = _LATE_SIZE if most is None else min(_LATE_SIZE, evaluate(most, self))
        return self[name]

    def of(self, total: Total) -> int:
        with suppress(ZeroDivisionError):
            return value_of(total, self)
        return 0


def _parameters(value: Value) -> int:
    """Scalars, indices, masks and settings such as a Resize's scales are no parameters."""
    tensor = value.const or value.default
    if tensor is None or not tensor.shape or tensor.dtype in (dtypes.INT64, dtypes.BOOL, dtypes.STRING):
        return 0
    for node in value.uses:
        if node.op in PACKED_MATMULS and node.optional_input(1) is value:
            return int(node.attrs["K"] * node.attrs["N"])
        settings = [node.optional_input(param.index) for param in PARAMS.get(node.op, {}).values()]
        if value not in settings:
            return tensor.size
    return 0


def _work(flow: Flow, graph: Graph, reference: _Reference, left_out: dict[Node, None]) -> Total:
    total: Total = {}
    for node in graph.nodes:
        try:
            if node.graphs:
                for part in _nested_work(flow, node, reference, left_out):
                    add(total, part)
            elif node.op in MULTIPLY_ADDS and flow.is_activation(node.outputs[0]):
                op = flow.inference.scopes.get(graph, flow.inference).call(node)
                add(total, MULTIPLY_ADDS[node.op](op, *op.inputs))
            elif node.op not in RULES and node.op in flow.inference.unknown_ops:
                left_out[node] = None
        except (Unknown, ShapewrightError):
            left_out[node] = None
    return total


def _nested_work(flow: Flow, node: Node, reference: _Reference, left_out: dict[Node, None]) -> list[Dim]:
    totals = {graph: _work(flow, graph, reference, left_out) for graph in flow.subgraphs(node)}
    if not any(totals.values()):
        return []
    flag = only_dim(node.inputs[0]) if node.op == "If" and len(totals) == 2 else None
    runs: dict[Graph, Dim]
    if flag is not None:
        runs = {node.graphs["then_branch"]: flag, node.graphs["else_branch"]: 1 - flag}
    else:
        costliest = max(totals, key=lambda graph: reference.of(totals[graph]))
        runs = {costliest: 1 if node.op == "If" else _turns(flow, node, costliest)}
    return [from_term(*term) * times for graph, times in runs.items() for term in totals[graph].items()]


def _turns(flow: Flow, node: Node, body: Graph) -> Dim:
    turns: Dim | None = None
    if node.op == "Loop" and body.outputs[0].info.data == (1,):
        turns = only_dim(node.optional_input(0))
    elif node.op == "Scan":
        dims = node.input(len(node.inputs) - 1).info.dims
        batched = flow.inference.model.opset < 9
        turns = product(dims[:2]) if batched else dims[node.attrs.get("scan_input_axes", (0,))[-1]]
    elif node.op == "SequenceMap":
        turns = node.input(0).info.length
    facts = flow.inference.facts
    facts.asker = node
    return facts.fresh("turns") if turns is None else turns


def _bytes(info: Info) -> Dim | None:
    if info.shape is None or info.dtype not in dtypes.BITS or info.container:
        return None
    with suppress(TooComplex):
        return (product(info.shape) * dtypes.BITS[info.dtype] + 7) // 8
    return None


def _lives(flow: Flow) -> dict[Value, tuple[int, int]]:
    """The first and the last step of each buffer. The caller holds the inputs and the outputs."""
    end, shared = len(flow.nodes), dict(flow.passed)
    lives = dict.fromkeys(flow.graph.feeds, (0, end))
    for step, node in enumerate([*flow.nodes, flow.graph.sink]):
        for value in [*reads(node), *flow.operands(node)] if node.graphs else flow.operands(node):
            buffer = shared.get(value, value)
            if buffer in lives:
                lives[buffer] = lives[buffer][0], max(step, lives[buffer][1])
        if node.op in _VIEWS and (source := shared.get(node.input(0), node.input(0))) in lives:
            shared[node.output] = source
        else:
            lives.update({v: (step, step) for v in node.outputs if v.name and flow.is_activation(v)})
    return lives


def _peaks(flow: Flow, reference: _Reference, left_out: dict[Node, None]) -> list[Total]:
    """The bytes in use at each step that may be the fullest at some size."""
    born: dict[int, list[Dim]] = defaultdict(list)
    freed: dict[int, list[Dim]] = defaultdict(list)
    for value, (first, last) in _lives(flow).items():
        if (size := _bytes(value.info)) is not None:
            born[first].append(size)
            freed[last].append(size)
        elif value.producer and not value.info.container:
            left_out[value.producer] = None
    live: Total = {}
    peaks: list[Total] = [{}]
    grown = False
    for step in range(len(flow.nodes) + 1):
        for size in born.get(step, ()):
            add(live, size)
            grown = True
        if grown and step in freed:
            peaks, grown = _with_peak(peaks, live, reference.of), False
        for size in freed.get(step, ()):
            add(live, size, -1)
    return peaks


def _with_peak(peaks: list[Total], live: Total, rank: Callable[[Total], int]) -> list[Total]:
    if any(_covers(peak, live) for peak in peaks):
        return peaks
    kept = [dict(live), *[peak for peak in peaks if not _covers(live, peak)]]
    return kept if len(kept) <= _MAX_PEAKS else sorted(kept, key=rank, reverse=True)[: _MAX_PEAKS // 2]


def _covers(large: Total, small: Total) -> bool:
    """Whether it is at least as much at every size."""
    return all(large.get(atoms, 0) >= weight for atoms, weight in small.items()) and all(
        weight >= 0 or atoms in small for atoms, weight in large.items()
    )
