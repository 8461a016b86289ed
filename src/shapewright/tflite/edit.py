"""How an operator takes over what the solver did to its nodes, and the few operators that may be added."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..dims import Dim, Shape, divide_exactly, format_shape
from ..errors import Refusal
from ..graph import Array, Node, Value
from ..inference import Inference
from ..ops import Op
from .file import Operator, Subgraph, Tensor
from .schema import generated
from .view import View

_Write = TypeVar("_Write", bound=Callable[["Edit"], None])

_MAX_ELEMENTS = 1 << 26
"""A larger constant is repeated at run time."""


class Updater(NamedTuple):
    write: Callable[[Edit], None]
    covers: frozenset[str]
    """The ONNX ops among the operator's nodes whose edits it carries over."""
    absorbs: bool
    """Whether it also accounts for nodes that the solver put between them."""


UPDATERS: dict[str, Updater] = {}


def updates(*kinds: str, covers: str = "", absorbs: bool = False) -> Callable[[_Write], _Write]:
    """Registers the function that brings these ops up to date, once their sizes or their nodes change."""

    def register(write: _Write) -> _Write:
        UPDATERS.update(dict.fromkeys(kinds, Updater(write, frozenset(covers.split()), absorbs)))
        return write

    return register


class Inexpressible(Refusal):
    """The solver knows the new model, but the format cannot hold it."""

    def __init__(self, op: object, why: str, hint: str = "") -> None:
        super().__init__(
            f"{op} {why}", node=str(op), hint=hint or "convert the model again at the size you need"
        )


PIN_INSTEAD = "give numbers for the sizes; a list such as --dim batch=1,4 writes one file for each"


def options(name: str, **fields: Any) -> Any:
    made = getattr(generated, f"{name}OptionsT")()
    vars(made).update(fields)
    return made


def numbers(dims: Sequence[Any]) -> tuple[int, ...] | None:
    """Returns `dims` if all of them are numbers."""
    return tuple(dims) if all(isinstance(dim, int) for dim in dims) else None


class Solved:
    """The solver's model, at the sizes that were asked for."""

    def __init__(self, view: View, inference: Inference) -> None:
        self.view, self.inference = view, inference
        graphs = [inference.model.graph]
        graphs += graphs[0].subgraphs()
        self.by_name: dict[str, Value] = {}
        for graph in graphs:
            made = [value for node in graph.nodes for value in node.outputs]
            self.by_name.update({value.name: value for value in (*graph.inputs, *graph.initializers, *made)})
        self.dims: dict[Tensor, Shape] = {}
        """The new shapes. A tensor that is missing keeps its own."""
        for tensor in view.values:
            value = self.value(tensor)
            if value is not None and value.info.shape is not None and tensor.data is None:
                self.dims[tensor] = value.info.shape

    def value(self, tensor: Tensor) -> Value | None:
        old = self.view.values.get(tensor)
        return old and self.by_name.get(old.name)

    def node(self, old: Node) -> Node | None:
        """Returns what has become of a node of the view."""
        values = [self.by_name.get(value.name) for value in old.outputs]
        return next((value.producer for value in values if value is not None), None)

    def shape(self, tensor: Tensor) -> Shape:
        return self.dims.get(tensor, tensor.shape)

    def is_late(self, dim: Dim) -> bool:
        """Returns whether a size is known only at run time, whatever the shapes of the inputs."""
        return not isinstance(dim, int) and dim.symbols.isdisjoint(self.inference.facts.order)

    def has_changed(self, tensor: Tensor) -> bool:
        """Returns whether the shape that the file states is no longer true, or no longer says all."""
        if tensor not in self.dims:
            return False
        dims, stated = self.dims[tensor], tensor.stated
        pairs = [(dim, size) for dim, size in zip(dims, stated) if not self.is_late(dim)]
        return len(dims) != len(stated) or any((d if isinstance(d, int) else -1) != n for d, n in pairs)


class Emitter:
    """Appends operators to a subgraph. `reason` is the operator that needs them."""

    def __init__(self, solved: Solved, subgraph: Subgraph, reason: object) -> None:
        self._solved, self._subgraph, self._reason = solved, subgraph, reason

    def tensor(self, like: Tensor, dims: Shape, suffix: str) -> Tensor:
        tensor = like.alike(f"{suffix}_{len(self._subgraph.tensors)}", (1,) * len(dims))
        self._subgraph.tensors.append(tensor)
        self._solved.dims[tensor] = dims
        return tensor

    def constant(self, like: Tensor, values: Array) -> Tensor:
        """Returns a new constant with the type and the quantization of `like`."""
        content = like.encode(values)
        if content is None:
            why = f'needs new values for "{like.name}", which its type and quantization cannot hold'
            raise Inexpressible(self._reason, why)
        tensor = like.alike(f"resized_{len(self._subgraph.tensors)}", values.shape, content)
        self._subgraph.tensors.append(tensor)
        return tensor

    def op(
        self, kind: str, inputs: list[Tensor | None], like: Tensor, dims: Shape, own: Any = None
    ) -> Tensor:
        output = self.tensor(like, dims, kind.lower())
        self.append(Operator(kind, inputs, [output], own))
        return output

    def append(self, op: Operator) -> None:
        self._subgraph.operators.append(op)
        self._subgraph.is_edited = True

    def vector(self, entries: Sequence[Dim], like: Tensor | None = None) -> Tensor:
        """Returns a vector of sizes. Those that are no numbers are read from a SHAPE."""
        like = like or Tensor("sizes", "int32", ())
        if (fixed := numbers(entries)) is not None:
            return self.constant(like, np.array(fixed, np.int64))
        parts: list[Tensor | None] = [
            self.vector([entry], like) if isinstance(entry, int) else self._size(entry, like)
            for entry in entries
        ]
        return self.op("CONCATENATION", parts, like, (len(entries),), options("Concatenation"))

    def _size(self, dim: Dim, like: Tensor) -> Tensor:
        made = [tensor for op in self._subgraph.operators for tensor in op.outputs]
        sources = [
            (kind, operand, tensor, axis)
            for tensor in (*self._subgraph.inputs, *made)
            for axis, own in enumerate(self._solved.shape(tensor))
            if not isinstance(own, int)
            for kind, operand in (("ADD", dim - own), ("MUL", divide_exactly(dim, own)))
            if isinstance(operand, int)
        ]
        if not sources:
            raise Inexpressible(self._reason, f"needs the size `{dim}`, which no tensor has", PIN_INSTEAD)
        kind, operand, tensor, axis = min(sources, key=lambda source: source[1] != 0)
        rank, out_type = len(self._solved.shape(tensor)), getattr(generated.TensorType, like.type.upper())
        shape = self.op("SHAPE", [tensor], like, (rank,), options("Shape", outType=out_type))
        bounds = [self.vector([number]) for number in (axis, axis + 1, 1)]
        size = self.op("STRIDED_SLICE", [shape, *bounds], like, (1,), options("StridedSlice"))
        if operand == 0:
            return size
        return self.op(kind, [size, self.vector([operand], like)], like, (1,), options(kind.title()))

    def target(self, dims: Shape) -> Tensor:
        """Returns the second input of a RESHAPE that gives `dims`."""
        free = [axis for axis, dim in enumerate(dims) if not isinstance(dim, int)]
        if free and 0 not in dims:
            dims = (*dims[: free[-1]], -1, *dims[free[-1] + 1 :])
        return self.vector(dims)

    def reshape(self, x: Tensor, dims: Shape) -> Tensor:
        return x if self._solved.shape(x) == dims else self.op("RESHAPE", [x, self.target(dims)], x, dims)

    def broadcast(self, x: Tensor, dims: Shape) -> Tensor:
        fixed = numbers(dims)
        if x.data is not None and fixed is not None and math.prod(fixed) <= _MAX_ELEMENTS:
            return self.constant(x, np.broadcast_to(x.array(), fixed))
        return self.op("BROADCAST_TO", [x, self.vector(dims)], x, dims)


class Edit:
    """What an updater sees of its operator. The operator's inputs are already those of the new model."""

    def __init__(
        self, solved: Solved, subgraph: Subgraph, operator: Operator, edited: Sequence[Node]
    ) -> None:
        self.solved, self.subgraph, self.operator = solved, subgraph, operator
        self.emit = Emitter(solved, subgraph, str(operator))
        self._edited = edited
        self.result: Tensor | None = None
        """The operator's old output, if a RESHAPE must follow it to give that."""

    def is_edited(self, op: str = "") -> bool:
        """Returns whether the solver changed the operator's node of that ONNX op, or else any of them."""
        return any(op in ("", node.op) for node in self._edited)

    def call(self, op: str) -> Op:
        """Returns what the operator's node of that ONNX op has become, as shape rules see it."""
        part = self.solved.view.parts[self.operator]
        old = next((node for node in part.nodes if node.op == op and node not in part.sizing), None)
        new = old and self.solved.node(old)
        if new is None:
            raise self.refusal("would have to be replaced by other operators")
        return self.solved.inference.call(new)

    def input_shape(self, slot: int = 0) -> Shape:
        return self.solved.shape(self.operator.input(slot))

    @property
    def output_shape(self) -> Shape:
        return self.solved.shape(self.operator.output)

    def refusal(self, why: str, hint: str = "") -> Inexpressible:
        return Inexpressible(self.operator, why, hint)

    def entries(self, slot: int) -> tuple[Any, ...] | None:
        """Returns the entries that an input has in the new model, if they are known."""
        tensor = self.operator.input(slot)
        if tensor.data is not None or 0 in tensor.shape:
            return tuple(tensor.array().ravel().tolist())
        value = self.solved.value(tensor)
        return value.info.data if value else None

    def set_input(self, slot: int, tensor: Tensor) -> None:
        self.operator.inputs[slot : slot + 1] = [tensor]
        self.operator.is_edited = True

    def set_sizes(self, slot: int, entries: Sequence[Dim | None], shape: Shape | None = None) -> None:
        """Makes an input hold `entries`. The old one stays as it is, since others may read it."""
        if self.entries(slot) == tuple(entries):
            return
        known = [entry for entry in entries if entry is not None]
        if len(known) < len(entries):
            raise self.refusal("has sizes that depend on data, so they cannot be rewritten")
        like, fixed = self.operator.input(slot), numbers(known)
        shape = (len(known),) if shape is None else shape
        if fixed is not None:
            self.set_input(slot, self.emit.constant(like, np.reshape(fixed, numbers(shape) or -1)))
        else:
            self.set_input(slot, self.emit.reshape(self.emit.vector(known, like), shape))

    def set_options(self, **fields: Any) -> None:
        own: Mapping[str, Any] = vars(self.operator.options)
        if any(own[name] != value for name, value in fields.items()):
            vars(self.operator.options).update(fields)
            self.operator.is_edited = True

    def become(self, kind: str, inputs: list[Tensor | None], own: Any = None) -> None:
        """Turns the operator into another."""
        op = self.operator
        op.kind, op.inputs, op.options, op.table, op.is_edited = kind, inputs, own, None, True

    def gives(self, dims: Shape) -> None:
        """Says what shape the operator itself gives. A RESHAPE follows if its output needs another."""
        if dims != self.output_shape:
            self.result = self.operator.output
            self.operator.outputs = [self.emit.tensor(self.result, dims, "unshaped")]
            self.operator.is_edited = True

    def fixed(self, dims: Shape, what: str) -> tuple[int, ...]:
        """Returns sizes that the format can only hold as numbers."""
        found = numbers(dims)
        if found is None:
            why = f"has {what} of {format_shape(dims)}, which the format holds only as numbers"
            raise self.refusal(f"{why}; a pin to another size may work", PIN_INSTEAD)
        return found
