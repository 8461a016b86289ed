"""`--start` and `--end`: the part of a model between some of its tensors."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from ..builder import Builder, promised
from ..dims import Expr, symbol, symbols_of
from ..errors import Refusal, UsageError
from ..graph import Declared, Graph, Info, Model, Value, downstream, upstream
from ..inference import Inference, declaration, infer, input_shapes, names_in
from ..ops import has_trait
from ..simplifier import simplify
from .options import texts
from .step import Feeds, Progress, Run, Step, finished, listed

if TYPE_CHECKING:
    from ..verification import InferredModel, Sample, Verification

Names = Iterable[str] | str | None


def cut(model: Model, start: Names = None, end: Names = None) -> Step:
    """Makes the tensors in `start` inputs, and those in `end` the outputs. An input that is needed stays."""
    graph = model.graph
    kept, known = promised(model), tensors_of(graph)
    starts = [_found(graph, known, name) for name in dict.fromkeys(texts(start, "--start"))]
    ends = [_found(graph, known, name) for name in dict.fromkeys(texts(end, "--end"))]
    old_inputs, old_outputs = [value.name for value in graph.feeds], [port.name for port in graph.ports]
    if ends:
        _end_at(model, ends)
    _require_used(starts)
    infer(model)  # only now, so that a fault in what comes after the end does not matter
    sharper = _sharper_infos(model, [*starts, *ends])
    for value, info in sharper.items():
        value.info = info
    for value, port in zip(graph.outputs, graph.ports):
        port.declared = port.declared or _declared(value)
    if starts:
        _start_at(model, starts)
        _read_sizes_nearby(model, starts)
        model.tidy()
        _require_used(starts)
    graph.inputs = [value for value in graph.inputs if value.uses]

    build = Builder(Inference(model), graph)
    dims = {name for condition in kept for name in condition.symbols if build.can_emit(symbol(name))}
    inference = finished(model, [c for c in kept if c.symbols <= dims], None, fold=False)
    for value, port in zip(graph.outputs, graph.ports):
        if value in sharper and not starts:
            value.info = sharper[value]
            port.declared = _declared(value)
    notes = []
    if lost := [str(condition) for condition in kept if not condition.symbols <= dims]:
        notes.append(f"only the other part of the model can check {' and '.join(lost)}")
    feeds = [value.name for value in graph.feeds]
    if dropped := [name for name in old_inputs if name not in feeds]:
        notes.append(f"inputs that are no longer needed: {listed(dropped)}")
    started = [value.name for value in starts]
    if starts and (passing := [name for name in feeds if name not in started]):
        notes.append(f"inputs that are still needed: {listed(passing)}")
    new_outputs = [port.name for port in graph.ports]
    carry = partial(_carry, [value.name for value in graph.inputs], old_outputs, new_outputs)
    return Step(inference, notes, _law, carry)


def tensors_of(graph: Graph) -> dict[str, Value]:
    """Returns the values of `graph` by name, without those of its subgraphs."""
    return {value.name: value for value in graph.own_values() if value.name}


def _found(graph: Graph, known: dict[str, Value], name: str) -> Value:
    value = known.get(name) or known.get(name.strip())
    if value is None:
        raise _unknown(graph, known, name)
    return value


def _unknown(graph: Graph, known: dict[str, Value], name: str) -> UsageError:
    from difflib import get_close_matches

    for node in graph.nodes:
        made = [value.name for value in node.outputs if value.name]
        if node.name == name:
            return UsageError(f'"{name}" is a node, not a tensor', hint=f"that node makes {listed(made)}")
        inner = [value for body in node.graphs.values() for step in body.walk() for value in step.outputs]
        if any(value.name == name for value in inner):
            return UsageError(
                f'the tensor "{name}" is inside {node}, where a model cannot be cut',
                hint=f"cut at its outputs, {listed(made)}, or remove it first with --set or --static",
            )
    holding = [other for other in known if name and name.lower() in other.lower()]
    near = [*get_close_matches(name, known, 3), *sorted(holding, key=len)[:3]]
    hint = f"the nearest names are {listed(list(dict.fromkeys(near)), 6)}"
    return UsageError(
        f'the model has no tensor named "{name}"',
        hint=hint if near else "`shapewright explain MODEL --html PAGE` shows every tensor",
    )


def _sharper_infos(model: Model, ports: list[Value]) -> dict[Value, Info]:
    """Returns what simplifying finds out about `ports` and the sizes read, if inference left a port vague."""
    dims = set(names_in(input_shapes(model)))

    def is_exact(info: Info) -> bool:
        sizes = [size for size in info.data or () if isinstance(size, Expr)]
        return info.shape is not None and symbols_of(*info.shape, *sizes) <= dims

    if all(is_exact(value.info) for value in ports):
        return {}
    wanted = [*ports, *[node.output for node in model.graph.nodes if has_trait(node, "reads_shape")]]
    vague = [value for value in dict.fromkeys(wanted) if not is_exact(value.info)]
    copy = model.copy()
    twins = tensors_of(copy.graph)
    _end_at(copy, [twins[value.name] for value in vague])
    simplify(copy)
    return {value: twin.info for value, twin in zip(vague, copy.graph.outputs) if is_exact(twin.info)}


def _require_used(starts: list[Value]) -> None:
    if idle := [value.name for value in starts if not value.uses]:
        raise UsageError(
            f"no output depends on {listed(idle)}, other than through the other tensors of --start",
            hint="leave it out of --start",
        )


def _declared(value: Value) -> Declared:
    declared = declaration(value.info) if value.info.dtype else value.declared
    if declared is None:
        raise Refusal(
            f'the type of "{value.name}" is not known, so it cannot be an input or an output',
            node=str(value.producer or ""),
            hint="cut at another tensor, or give a shape rule for the op that makes it",
        )
    return declared


def _end_at(model: Model, ends: list[Value]) -> None:
    graph = model.graph
    old = {port.name: port for port in graph.ports}
    graph.sink.set_inputs(ends)
    graph.ports = [old.get(value.name) or Value(value.name) for value in ends]
    model.tidy()


def _start_at(model: Model, starts: list[Value]) -> None:
    graph, inputs = model.graph, []
    for value in starts:
        if value in graph.inputs:
            inputs.append(value)
            continue
        value.declared, value.const = _declared(value), None
        if (node := value.producer) is not None:
            spare = Value(model.fresh_name(f"{value.name}_unused"))
            node.set_outputs([spare if other is value else other for other in node.outputs])
            value.producer = None
        inputs.append(value)
    graph.initializers = [value for value in graph.initializers if value.const is not None]
    graph.inputs = [*inputs, *[value for value in graph.inputs if value not in inputs]]


def _read_sizes_nearby(model: Model, starts: list[Value]) -> None:
    """Takes sizes from the new inputs, where the graph read them off a tensor that is otherwise cut away."""
    graph = model.graph
    needed = upstream(graph.outputs, through=lambda node: not has_trait(node, "reads_shape"))
    inputs, later = graph.inputs, downstream(graph, starts)
    graph.inputs = [value for value in inputs if value in needed or value in starts]
    build, nodes = Builder(Inference(model), graph), graph.take_nodes()
    for node in nodes:
        if has_trait(node, "reads_shape") and node.output in needed and node.output.info.known:
            sizes: Any = node.output.info.data
            if node.input(0) not in needed and node.input(0) not in later and all(map(build.can_emit, sizes)):
                node.output.replace_with(
                    build.vector(sizes) if node.output.info.rank else build.scalar(*sizes)
                )
    graph.nodes += nodes
    graph.inputs = inputs


def _law(
    before: InferredModel, after: InferredModel, samples: Sequence[Sample], progress: Progress
) -> Verification:
    """Given the original's tensors at its inputs, the result gives the original's tensors at its outputs."""
    from ..verification import check_law

    inputs, own = [value.name for value in after.model.graph.inputs], _input_names(before)

    def actual(run: Run, feeds: Feeds, wanted: Mapping[str, Any]) -> Mapping[str, Any]:
        known = {**feeds, **wanted}
        return run({name: known[name] for name in inputs if name in known})

    probe = _ending_at(before, [*after.output_names, *[name for name in inputs if name not in own]])
    kind = "equal to that part of the original"
    return check_law(kind, probe, after, actual=actual, inputs_of=before, sample=samples, progress=progress)


def _input_names(subject: InferredModel) -> set[str]:
    return {value.name for value in subject.model.graph.inputs}


def _ending_at(subject: InferredModel, names: Sequence[str]) -> InferredModel:
    """Returns the model with the tensors called `names` as its outputs, and all its inputs."""
    model = subject.model.copy()
    known = tensors_of(model.graph)
    _end_at(model, [known[name] for name in dict.fromkeys(names)])
    return subject._replace(model=model, file=None)


def _carry(
    inputs: list[str], old: list[str], new: list[str], sample: Sample, before: InferredModel
) -> Sample:
    from ..verification import run

    feeds = {name: sample.inputs[name] for name in inputs if name in sample.inputs}
    if inner := [name for name in inputs if name not in _input_names(before)]:
        feeds.update(zip(inner, run(_ending_at(before, inner), sample.inputs)))
    outputs = {new.index(old[index]): array for index, array in sample.outputs.items() if old[index] in new}
    return sample._replace(inputs=feeds, outputs=outputs)
