"""The settings that Triton, TensorRT and OpenVINO need, from the sizes that a model takes."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ..builder import NeedsOpset
from ..dims import Dim, Domain, Expr, Shape, substitute, symbol, symbols_of
from ..dims.examples import all_hold, closest
from ..dims.facts import is_rising
from ..errors import Refusal, UsageError
from ..graph import Node, Value, dtypes
from ..inference import NodeError, infer, names_in, substituted
from ..inference.dim_names import DimNames
from ..report.text import printable
from ..report.words import Rule, assignments, first_few, plain_condition, rules
from ..retargeting.batch import CannotBatch, free_batch
from ..retargeting.batch.size_uses import ScaledByBatch
from .findings import Findings
from .suggestions import quoted, reshape_arguments
from .symbolic_model import SymbolicModel
from .valid_sizes import is_cap

_LARGEST_BATCH = 8
_PROBE_ROWS = 3
_GROWTH = 4
"""Where nothing limits a length, the largest size is this many times the typical one."""
_FAR = 16
"""A limit beyond this many times the typical size would only waste memory."""
_TRITON_TYPES = {
    "float16": "FP16",
    "float32": "FP32",
    "float64": "FP64",
    "bfloat16": "BF16",
    **{name: name.upper() for name in ("bool", "string")},
    **{f"{kind}{bits}": f"{kind.upper()}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
}


def check_target(target: str) -> None:
    if target not in _WRITERS:
        raise UsageError(f"{target!r} is no target", hint=f"use one of: {', '.join(_WRITERS)}")


def settings_for(target: str, findings: Findings, names: DimNames, model: SymbolicModel) -> str:
    """Returns the text for a target. The sizes that were asked about are the largest that it must take."""
    verdict = findings.verdict
    if verdict is not None and verdict.works is False:
        cause = verdict.fixed[0] if verdict.fixed else verdict.failure and verdict.failure.node
        hint = f"the nearest that it takes are {assignments(verdict.closest)}" if verdict.closest else ""
        if verdict.fixed:
            hint = "free that dim with `shapewright reshape` first"
        raise Refusal(f"the model fails at the sizes given: {cause}", hint=hint)
    ranges = _Ranges(findings, names, model)
    for value in ranges.graph.feeds:
        if value.info.container or value.info.shape is None:
            raise Refusal(
                f'the input "{value.name}" is no tensor of a known rank, which {target} needs',
                hint="give a tensor its shape with `shapewright reshape --input`",
            )
    return "\n".join(map(printable, _WRITERS[target](ranges)))


class _Ranges:
    """The smallest, the usual and the largest size of each free dim."""

    def __init__(self, findings: Findings, names: DimNames, model: SymbolicModel) -> None:
        self.path, self.names, self.model = findings.path, names, model.own.inference.model
        self.graph = model.own.graph
        self.shapes: dict[str, Shape] = {key: model.own_shapes[key] or () for key in names.feeds}
        self.baked = {dim.name: dim.size for dim in findings.fixed if dim.named}
        """The dims that the file names, though they work at one size only."""
        self.given = dict(findings.verdict.question.sizes) if findings.verdict else {}
        for name, size in self.baked.items():
            if self.given.setdefault(name, size) != size:
                raise Refusal(
                    f"the file names {name}, but bakes it at {size} inside",
                    hint="free it with `shapewright reshape` first",
                )
        self.conditions = list(map(plain_condition, model.own_conditions))
        self.free = names_in(self.shapes)
        typical = {name: self.given.get(name, names.typical(name)) for name in self.free}
        self.usual = closest(self.conditions, typical, self.given)
        if not all_hold(self.conditions, self.usual):
            raise Refusal("no sizes were found at which the model runs", hint="give each dim one with --dim")
        self._domains = {name: self._domain(name) for name in self.free}
        self.lows = {name: self._low(name) for name in self.free}
        """For each dim by itself."""

    def _domain(self, name: str) -> Domain:
        own = [c for c in self.conditions if c.symbols == {name} and Domain.of(name, [c])]
        return Domain.of(name, own) or Domain()

    def _low(self, name: str) -> int:
        """Returns the start of the dim's regular sizes. A cache may be empty, if the model allows that."""
        if name in self.baked:
            return self.baked[name]
        if self.names.roles.get(name) == "past":
            with suppress(NodeError):
                infer(self.model.copy(), substituted(self.shapes, self.usual | {name: 0}))
                return 0
        return min(self._domains[name].low, self.usual[name])

    def limit(self, name: str) -> int | None:
        """Returns the size that was given, or else the largest that the model takes, if there is one."""
        if name in self.given:
            return self.given[name]
        others = {other: low for other, low in self.lows.items() if other != name}
        capping = [c.substituted(others) for c in self.conditions if name in c.symbols and is_cap(c)]
        highs = [domain.high for domain in (self._domains[name], Domain.of(name, capping)) if domain]
        return min([high for high in highs if high is not None], default=None)

    def smallest(self) -> dict[str, int]:
        """Returns valid sizes, none of them above the usual one."""
        sizes = closest(self.conditions, {name: max(1, low) for name, low in self.lows.items()})
        if not all_hold(self.conditions, sizes) or any(sizes[n] > self.usual[n] for n in sizes):
            sizes = self.usual
        empty = sizes | {name: 0 for name, low in self.lows.items() if not low}
        return empty if all_hold(self.conditions, empty) else sizes

    def largest(self) -> dict[str, int]:
        """Returns valid sizes, none of them below the usual one. Each dim in turn grows as far as it can."""
        wanted = {name: self._wanted(name) for name in self.free}
        if all_hold(self.conditions, wanted):
            return wanted
        sizes = dict(self.usual)
        for name in self.free:
            others = [other for other in self.free if other != name]
            for kept in others, self.given:
                grown = closest(self.conditions, sizes | {name: wanted[name]}, kept)
                if (
                    grown != sizes
                    and all_hold(self.conditions, grown)
                    and all(grown[n] >= sizes[n] for n in sizes)
                ):
                    sizes = grown
                    break
        return sizes

    def _wanted(self, name: str) -> int:
        usual, limit = self.usual[name], self.limit(name)
        default = _LARGEST_BATCH if self.names.roles.get(name) == "batch" else _GROWTH * usual
        if name in self.given or (limit is not None and limit <= _FAR * usual):
            return max(usual, limit or 0)
        return max(usual, default)

    def rules(self) -> list[Rule]:
        return [rule for rule in rules(self.free, self.conditions) if rule.conditions]

    def comments(self, title: str, found: Sequence[Rule]) -> list[str]:
        lines = [f"#   {first_few(rule.dims, 4)}: {rule.words}" for rule in found]
        lines += [f"#   {name}: only {size}, which is baked inside" for name, size in self.baked.items()]
        return [f"# {title}", *lines] if lines else []


def _triton(ranges: _Ranges) -> list[str]:
    graph = ranges.graph
    ports = [(value.name, value) for value in graph.feeds]
    ports += [(port.name, value) for port, value in zip(graph.ports, graph.outputs)]
    most, obstacle = _triton_batch(ranges, ports)
    lines = ranges.comments("Triton does not check these, so its clients must:", ranges.rules())
    if obstacle:
        command = " ".join(map(quoted, reshape_arguments(ranges.path, ["--batch-first"], "batched")))
        lines += [f"# Triton cannot batch requests: {obstacle}. To change that:", f"#   {command}"]
    lines += ['backend: "onnxruntime"', f"max_batch_size: {most}"]
    inputs = [_triton_port(value.name, value, ranges.shapes[value.name], most) for value in graph.feeds]
    lines += _triton_list("input", inputs)
    # Triton wants each output's dims just as onnxruntime reports them, which may be more than is declared.
    stated = [_as_declared(port, value) for port, value in zip(graph.ports, graph.outputs)]
    outputs = [_triton_port(port.name, v, v.info.shape, most) for port, v in zip(graph.ports, graph.outputs)]
    if all(stated):
        lines += _triton_list("output", outputs)
    else:
        lines += ["# The file declares less of its outputs than its graph shows, so Triton fills them in."]
    return [*lines, "dynamic_batching { }"] if most > 1 else lines


def _triton_batch(ranges: _Ranges, ports: Sequence[tuple[str, Value]]) -> tuple[int, str]:
    """Returns the largest batch, or 0 and the reason why Triton cannot stack requests."""
    batch = ranges.names.with_role("batch")
    if batch is None or batch not in ranges.free:
        return 0, "the model has no free batch"
    if batch in ranges.baked:
        return 0, f"{batch} is baked at {ranges.baked[batch]} inside"
    for name, value in ports:
        shape = value.info.shape or ()
        if shape[:1] != (symbol(batch),) or batch in symbols_of(*shape[1:]):
            return 0, f'"{name}" does not have {batch} on axis 0 alone'
    for port in ranges.graph.ports:
        if port.declared and port.declared.dims and isinstance(port.declared.dims[0], int):
            return 0, f'the file declares a fixed axis 0 for "{port.name}"'
    own = [c.substituted({n: s for n, s in ranges.usual.items() if n != batch}) for c in ranges.conditions]
    domain, most = Domain.of(batch, [c for c in own if c.symbols]), ranges.given.get(batch, _LARGEST_BATCH)
    if domain is None or domain.low > 1 or domain.period > 1 or domain.extras:
        return 0, f"the model does not take every {batch} from 1 up"
    if domain.high != 1 and (
        node := _mixing_node(ranges, batch, min(_PROBE_ROWS, domain.high or _PROBE_ROWS))
    ):
        return 0, f"{node} lets the rows of one request reach those of another"
    return min(most, domain.high or most), ""


def _mixing_node(ranges: _Ranges, batch: str, rows: int) -> Node | None:
    """Returns a node at which the rows of a batch are not kept apart."""
    shapes = substituted(ranges.shapes, ranges.usual | {batch: rows})
    try:
        with suppress(NeedsOpset, ScaledByBatch):
            free_batch(infer(ranges.model.copy(), shapes), batch, rows, dict.fromkeys(shapes, 0))
    except (CannotBatch, NodeError) as error:
        return error.at
    return None


def _as_declared(port: Value, value: Value) -> bool:
    """Returns whether the file fixes just the dims of an output that inference finds to be fixed."""
    declared, shape = port.declared.dims if port.declared else None, value.info.shape
    if declared is None or shape is None or len(declared) != len(shape):
        return False
    return all(
        stated == dim if isinstance(dim, int) else not (isinstance(stated, int) and stated >= 0)
        for stated, dim in zip(declared, shape)
    )


def _triton_port(name: str, value: Value, shape: Shape | None, batch: int) -> list[str]:
    kind = _TRITON_TYPES.get(dtypes.name_of(value.info.dtype))
    if kind is None or value.info.container or 0 in (shape or ()):
        raise Refusal(
            f'Triton takes no port like "{name}": it needs a tensor of a plain type, with no dim fixed at 0',
            hint="leave it out with `shapewright reshape --set` or `--end`",
        )
    dims = [str(dim) if isinstance(dim, int) else "-1" for dim in (shape or ())[1 if batch else 0 :]]
    lines = [f"name: {json.dumps(name, ensure_ascii=False)}", f"data_type: TYPE_{kind}"]
    lines.append(f"dims: [ {', '.join(dims) or 1} ]")
    return [*lines, "reshape: { shape: [ ] }"] if batch and not dims else lines


def _triton_list(title: str, ports: Sequence[list[str]]) -> list[str]:
    lines = []
    for fields in ports:
        lines += ["  {", *[f"    {field}" for field in fields], "  },"]
    return [f"{title} [", *lines[:-1], "  }", "]"] if ports else []


def _trtexec(ranges: _Ranges) -> list[str]:
    words = [f"--onnx={ranges.path}", f"--saveEngine={Path(ranges.path).with_suffix('.engine')}"]
    dynamic = {key: shape for key, shape in ranges.shapes.items() if symbols_of(*shape)}
    lines = ranges.comments("Between the smallest and the largest shapes, the model takes:", ranges.rules())
    if dynamic:
        profile = {"min": ranges.smallest(), "opt": ranges.usual, "max": ranges.largest()}
        lines += [f"# {kind}: {assignments(sizes)}" for kind, sizes in profile.items()]
        for kind, sizes in profile.items():
            specs = [_trtexec_spec(key, shape, sizes) for key, shape in dynamic.items()]
            words.append(f"--{kind}Shapes={','.join(specs)}")
    else:
        lines.append("# Every input has a fixed shape, so TensorRT needs no profile.")
    parts = ["trtexec", *[f"  {quoted(word)}" for word in words]]
    return [*lines, *[f"{part} \\" for part in parts[:-1]], parts[-1]]


def _trtexec_spec(key: str, shape: Shape, sizes: Mapping[str, int]) -> str:
    if "," in key or "'" in key:
        raise Refusal(f'trtexec cannot name the input "{key}"', hint="rename it, without commas and quotes")
    name = f"'{key}'" if ":" in key else key
    return f"{name}:{'x'.join(str(substitute(dim, sizes)) for dim in shape)}"


def _openvino(ranges: _Ranges) -> list[str]:
    highs = {name: high for name in ranges.free if (high := ranges.limit(name)) is not None}

    def bounds(dim: Dim) -> str:
        if isinstance(dim, Expr) and not is_rising(dim):
            return "?"
        low, high = substitute(dim, ranges.lows), substitute(dim, highs)
        return str(low) if low == high else f"{low}..{high if isinstance(high, int) else ''}"

    unchecked = [rule for rule in ranges.rules() if not _is_range(rule)]
    lines = ranges.comments("Bounds cannot say these, so check them before each call:", unchecked)
    lines += ["import openvino as ov", "", f"model = ov.Core().read_model({ranges.path!r})"]
    dynamic = {key: shape for key, shape in ranges.shapes.items() if symbols_of(*shape)}
    if not dynamic:
        return [*lines, "# Every input has a fixed shape, so there are no bounds to declare."]
    entries = [
        f'    {key!r}: ov.PartialShape("[{",".join(map(bounds, shape))}]"),' for key, shape in dynamic.items()
    ]
    return [*lines, "model.reshape({", *entries, "})"]


def _is_range(rule: Rule) -> bool:
    domain = Domain.of(rule.dims[0], rule.conditions) if len(rule.dims) == 1 else None
    return domain is not None and domain.period == 1


_WRITERS: dict[str, Callable[[_Ranges], list[str]]] = {
    "triton": _triton,
    "trtexec": _trtexec,
    "openvino": _openvino,
}
