"""Presents a file as an ONNX model, one operator at a time. `operators/` says what each op becomes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .. import graph as ir
from ..errors import InvalidModel, TooComplex
from ..graph import Declared, Graph, Model, Node, Value, dtypes
from .file import LiteFile, Operator, Subgraph, Tensor

Presenter = Callable[["Call"], "Value | Sequence[Value]"]
_Presenter = TypeVar("_Presenter", bound=Presenter)

PRESENTERS: dict[str, Presenter] = {}
DOMAIN = "tflite"
_OPSET, _IR_VERSION = 20, 9
_MAX_DEPTH = 32
_SLIPS = (LookupError, AttributeError, TypeError, ValueError, ArithmeticError)
"""What a presenter raises on an operator with the wrong inputs or options."""


def presents(*kinds: str) -> Callable[[_Presenter], _Presenter]:
    """Registers the function that adds the ONNX nodes of these ops, and returns their outputs."""

    def register(presenter: _Presenter) -> _Presenter:
        PRESENTERS.update(dict.fromkeys(kinds, presenter))
        return presenter

    return register


class Unsupported(Exception):
    """This use of an op has no ONNX equivalent here, so it is treated as an unknown op."""


@dataclass
class Part:
    """The nodes that stand for one operator."""

    nodes: list[Node] = field(default_factory=list)
    sizing: set[Node] = field(default_factory=set)
    """Those of them that only compute sizes for the others."""
    is_known: bool = True


class Returned(NamedTuple):
    """A tensor that a subgraph hands back, through the output `port` of a graph of the view."""

    tensor: Tensor
    port: str
    slot: int | None
    """Its place among the subgraph's outputs, if it is one of them."""


@dataclass
class Variable:
    """A resource variable. The view takes its content as an input, and returns its last content."""

    first: Value | None
    last: Value


class View:
    """Quantized tensors are presented as the real numbers that they stand for."""

    def __init__(self, file: LiteFile) -> None:
        self.file = file
        self.model = Model(Graph("main"), {"": _OPSET, DOMAIN: 1}, _IR_VERSION)
        self.model.producer = "tflite"
        self.values: dict[Tensor, Value] = {}
        self.parts: dict[Operator, Part] = {}
        self.returned: dict[Subgraph, list[Returned]] = {}
        """For each subgraph that is presented."""
        self.variables: dict[object, Variable] = {}
        main, graph = file.main, self.model.graph
        self.input_names = [self.model.fresh_name(tensor.name) for tensor in main.inputs]
        self.output_names = [self.model.fresh_name(tensor.name) for tensor in main.outputs]
        given = {tensor: self._input(tensor, name) for tensor, name in zip(main.inputs, self.input_names)}
        self.present(main, graph, given)
        for slot, (tensor, name) in enumerate(zip(main.outputs, self.output_names)):
            inputs = [self.value(tensor, graph), *self._quantization(tensor)]
            op = "QuantizeLinear" if tensor.is_quantized else "Identity"
            graph.add_output(self._port_node(op, inputs, name, f'output "{name}"'), name)
            graph.ports[-1].declared = declared(tensor)
            self.returned[main].append(Returned(tensor, name, slot))
        for variable in self.variables.values():
            name = self.model.fresh_name(f"{(variable.first or variable.last).name}/next")
            graph.add_output(self._port_node("Identity", [variable.last], name, f'state "{name}"'), name)
            graph.ports[-1].declared = variable.first.declared if variable.first else None

    def _input(self, tensor: Tensor, name: str) -> Value:
        value = Value(name)
        value.declared = declared(tensor)
        self.model.graph.inputs.append(value)
        if not tensor.is_quantized:
            return value
        inputs, inner = [value, *self._quantization(tensor)], self.model.fresh_name(f"{name}/real")
        return self._port_node("DequantizeLinear", inputs, inner, f'input "{name}"')

    def _quantization(self, tensor: Tensor) -> list[Value]:
        if not tensor.is_quantized:
            return []
        zero = np.array([*tensor.zero_point, 0][0]).astype(dtypes.to_numpy(tensor.dtype))
        arrays = np.array(tensor.scale[0], np.float32), zero
        return [self.constant(ir.Tensor.of(array), tensor.name, self.model.graph) for array in arrays]

    def _port_node(self, op: str, inputs: list[Value], name: str, label: str) -> Value:
        node = Node(op, inputs, [Value(name)])
        node.label = label
        self.model.graph.nodes.append(node)
        return node.output

    def constant(self, content: ir.Tensor, stem: str, graph: Graph) -> Value:
        graph.initializers.append(Value(self.model.fresh_name(stem), content))
        return graph.initializers[-1]

    def value(self, tensor: Tensor, graph: Graph) -> Value:
        """Returns the value of a tensor. A constant is added to `graph` when it is first read."""
        if tensor not in self.values:
            if tensor.data is None and not tensor.is_variable and 0 not in tensor.shape:
                raise InvalidModel(
                    f'the model is not valid: "{tensor.name}" is read before any operator writes it',
                    hint="download or convert it again",
                )
            content = ir.Tensor(real_type(tensor), tensor.shape, tensor.array)
            self.values[tensor] = self.constant(content, tensor.name, graph)
        return self.values[tensor]

    def present(
        self,
        subgraph: Subgraph,
        graph: Graph,
        given: Mapping[Tensor, Value],
        skipped: Collection[Operator] = (),
        depth: int = 0,
    ) -> None:
        """Adds the operators of `subgraph` to `graph`. `given` has the values of its inputs."""
        if depth > _MAX_DEPTH:
            raise TooComplex(f"the model's subgraphs are nested more than {_MAX_DEPTH} deep")
        if subgraph in self.returned:  # its tensors have one stored shape, which two callers cannot share
            raise Unsupported
        self.returned[subgraph] = []
        self.values.update(given)
        for op in subgraph.operators:
            if op not in skipped:
                self._operator(Call(self, op, subgraph, graph, depth))

    def _operator(self, call: Call) -> None:
        op, counts = call.operator, (len(call.graph.nodes), len(self.returned))
        try:
            found = PRESENTERS.get(op.kind, _unknown)(call)
        except (Unsupported, *_SLIPS) as error:
            # Old converters leave out shapes, and so ranks.
            lacks_ranks = any(x and x.data is None and not x.shape for x in op.inputs)
            if not isinstance(error, Unsupported) and not lacks_ranks:
                raise InvalidModel(
                    f"the model is not valid: {op} has inputs or options that its op does not take",
                    node=str(op),
                    hint="download or convert it again",
                ) from error
            for node in call.graph.nodes[counts[0] :]:
                node.unlink()
            del call.graph.nodes[counts[0] :]
            for subgraph in list(self.returned)[counts[1] :]:
                del self.returned[subgraph]
            call.part = Part()
            found = _unknown(call)
        self.parts[op] = call.part
        for tensor, value in zip(op.outputs, [found] if isinstance(found, Value) else found):
            if value.producer in call.part.nodes and tensor.name not in self.model.names:
                value.rename(self.model.fresh_name(tensor.name))
            self.values[tensor] = value


def real_type(tensor: Tensor) -> int:
    return dtypes.FLOAT if tensor.is_quantized or tensor.is_encoded else tensor.dtype


def declared(tensor: Tensor) -> Declared:
    return Declared(tensor.dtype, tuple([None if size < 0 else size for size in tensor.stated]))


def _unknown(call: Call) -> Sequence[Value]:
    op, call.part.is_known = call.operator, False
    inputs = [call.view.value(tensor, call.graph) for tensor in op.inputs if tensor and tensor.dtype]
    if not op.outputs:
        return []
    node = call.node(f"{DOMAIN}.{op.kind}", inputs, len(op.outputs))
    node.domain = DOMAIN
    for tensor, value in zip(op.outputs, node.outputs):
        value.declared = declared(tensor)._replace(dtype=real_type(tensor))
    return node.outputs


class Call:
    """What a presenter sees of its operator, and how it adds nodes."""

    def __init__(self, view: View, operator: Operator, subgraph: Subgraph, graph: Graph, depth: int) -> None:
        self.view, self.operator, self.subgraph, self.graph = view, operator, subgraph, graph
        self.options, self.part, self.depth = operator.options, Part(), depth
        self._name = operator.output.name if operator.outputs else operator.kind

    def option(self, name: str, default: Any = 0) -> Any:
        """Returns an option of an op whose table of options may be left out."""
        return getattr(self.options, name, default)

    def has(self, slot: int) -> bool:
        return slot < len(self.operator.inputs) and self.operator.inputs[slot] is not None

    def input(self, slot: int) -> Value:
        return self.view.value(self.operator.input(slot), self.graph)

    def inputs(self) -> list[Value]:
        return [self.input(slot) for slot in range(len(self.operator.inputs))]

    def optional(self, slot: int) -> Value | None:
        return self.input(slot) if self.has(slot) else None

    def shape(self, slot: int) -> tuple[int, ...]:
        """Returns the stored shape of an input, with -1 for each size that may change."""
        return self.operator.input(slot).stated

    def is_constant(self, slot: int) -> bool:
        return self.input(slot).const is not None

    def ints(self, slot: int) -> list[int]:
        """Returns the entries of an input that must be a constant."""
        content = self.input(slot).const
        if content is None:
            raise Unsupported
        return [int(entry) for entry in content.array().flat]

    def number(self, value: float) -> Value:
        """Returns a scalar of the type of the first input."""
        return self.constant(np.array(value).astype(dtypes.to_numpy(real_type(self.operator.input(0)))))

    def constant(self, content: Any) -> Value:
        """Returns a constant. Plain integers and lists of them become int64."""
        array = content if isinstance(content, np.ndarray) else np.array(content, np.int64)
        return self.view.constant(ir.Tensor.of(array), f"{self._name}/constant", self.graph)

    def node(self, op: str, inputs: Sequence[Any], outputs: int = 1, **attrs: Any) -> Node:
        """Adds a node. An input that is no value becomes a constant."""
        values = [x if x is None or isinstance(x, Value) else self.constant(x) for x in inputs]
        made = [Value(self.view.model.fresh_name(f"{self._name}/{op}")) for _ in range(outputs)]
        node = Node(op, values, made, attrs, self._name)
        node.label = str(self.operator)
        self.graph.nodes.append(node)
        self.part.nodes.append(node)
        return node

    def op(self, op: str, *inputs: Any, **attrs: Any) -> Value:
        return self.node(op, inputs, **attrs).output

    def size_op(self, op: str, *inputs: Any, **attrs: Any) -> Value:
        """Adds a node that only computes sizes."""
        node = self.node(op, inputs, **attrs)
        self.part.sizing.add(node)
        return node.output

    def sizes(self, slot: int) -> Value:
        """Returns an input that holds sizes, as int64."""
        if self.is_constant(slot):
            return self.constant(np.array(self.ints(slot), np.int64).reshape(self.shape(slot)))
        return self.size_op("Cast", self.input(slot), to=dtypes.INT64)

    def entries(self, slot: int) -> list[int | Value]:
        """Returns the entries of a vector of sizes. One that is computed is a vector of one element."""
        if self.is_constant(slot):
            return list(self.ints(slot))
        (count,), vector = self.shape(slot), self.sizes(slot)
        if not 0 <= count <= 64:
            raise Unsupported
        return [self.size_op("Gather", vector, [index]) for index in range(count)]

    def size_of(self, x: Value, axis: int) -> Value:
        return self.size_op("Gather", self.size_op("Shape", x), [axis])

    def vector(self, entries: Sequence[int | Value]) -> Value:
        if all(isinstance(entry, int) for entry in entries):
            return self.constant(list(entries))
        return self.size_op("Concat", *[[x] if isinstance(x, int) else x for x in entries], axis=0)

    def activated(self, x: Value) -> Value:
        """Returns `x` after the activation that is fused into the op."""
        match self.option("fusedActivationFunction"):
            case 1:
                return self.op("Relu", x)
            case 2:
                return self.op("Clip", x, self.number(-1), self.number(1))
            case 3:
                return self.op("Clip", x, self.number(0), self.number(6))
            case 4:
                return self.op("Tanh", x)
        return x
