"""Carries the solver's model back into the file, and refuses each edit that has no counterpart there."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from ..dims import Dim, evaluate, symbols_of
from ..graph import Node, Value, dtypes, upstream
from ..inference import Inference
from ..ops import has_trait
from ..retargeting.probing import Probe
from .edit import UPDATERS, Edit, Emitter, Inexpressible, Solved, numbers
from .file import Operator, Subgraph, Tensor
from .view import Part, Returned, View

_MAX_SIZE = (1 << 31) - 1
_NO_COUNTERPART = "would need an edit that the format cannot express"


def patch(view: View, inference: Inference, example: Mapping[str, int], folds: bool) -> Counter[str]:
    """Edits the view's file to be the model of `inference`. Returns how many ops of each kind changed.

    A free size is stored as what it is at the `example` sizes. With `folds`, sizes become constants.
    """
    solved, changes = Solved(view, inference), Counter[str]()
    known = {value.name for node in view.model.graph.walk() for value in node.outputs}
    for node in inference.model.graph.walk():
        if node.graphs and not any(old.label == node.label for old in view.model.graph.walk() if old.graphs):
            inner = [own for graph in node.graphs.values() for own in graph.walk() if own.label]
            raise Inexpressible(
                next((own for own in inner if own.graphs), inner[0] if inner else node),
                "cannot take a batch, and would have to run once for each row",
                "keep the batch, and call the model once for each row",
            )
    for tensor, dims in solved.dims.items():
        if (largest := max([_example_size(dim, example) for dim in dims], default=0)) > _MAX_SIZE:
            why = f"would have a size of {largest:,}, and the format holds at most {_MAX_SIZE:,}"
            raise Inexpressible(f'"{tensor.name}"', why, "ask for a smaller size")
    for subgraph in view.returned:
        changes += _Patcher(solved, subgraph, known, folds).run()
    for tensor in list(solved.dims):
        if tensor.stored is None or solved.has_changed(tensor):
            _store_shape(solved, tensor, example)
    return changes


def _store_shape(solved: Solved, tensor: Tensor, example: Mapping[str, int]) -> None:
    dims = solved.dims[tensor]
    shape, stated = [], []
    for axis, dim in enumerate(dims):
        if solved.is_late(dim) and tensor.stored is not None and len(dims) == len(tensor.shape):
            shape.append(tensor.shape[axis])
            stated.append(tensor.stated[axis])
        else:
            shape.append(_example_size(dim, example))
            stated.append(dim if isinstance(dim, int) else -1)
    tensor.shape, tensor.signature = tuple(shape), tuple(stated) if tensor.signature or -1 in stated else ()


def _example_size(dim: Dim, example: Mapping[str, int]) -> int:
    if isinstance(dim, int):
        return dim
    with suppress(ZeroDivisionError):
        return max(evaluate(dim, {name: example.get(name, 1) for name in dim.symbols}), 1)
    return 1


class _Patcher:
    """Patches one subgraph."""

    def __init__(self, solved: Solved, subgraph: Subgraph, known: set[str], folds: bool) -> None:
        self._solved, self._view, self._subgraph, self._folds = solved, solved.view, subgraph, folds
        self._known = known
        """The names of the values that the view computes."""
        values = self._view.values
        self._tensors = {values[tensor].name: tensor for tensor in subgraph.tensors if tensor in values}
        """By the name of its value. Those that are made for the solver's new values are added."""
        self._probe = Probe(solved.inference)
        self._stale: list[Operator] = []
        """The operators that the solver dropped, though their inputs changed."""

    def run(self) -> Counter[str]:
        subgraph, changes = self._subgraph, Counter[str]()
        operators, subgraph.operators = subgraph.operators, []
        for op in operators:
            kind = op.kind
            if op not in self._view.parts:
                subgraph.operators.append(op)
            elif not self._folded(op):
                self._operator(op, self._view.parts[op])
            changes[kind] += op.is_edited
        for returned in self._view.returned[subgraph]:
            self._return(returned)
        if subgraph.is_edited or changes.total():
            self._drop_unused()
        for op in self._stale:
            if op in subgraph.operators:
                raise Inexpressible(op, _NO_COUNTERPART)
        return +changes

    def _folded(self, op: Operator) -> bool:
        """Makes a constant of the output of an operator that computes known sizes."""
        value = self._solved.value(op.output) if self._folds and len(op.outputs) == 1 else None
        if value is None or value.info.data is None or op.output in self._subgraph.outputs:
            return False
        entries, shape = numbers(value.info.data), numbers(value.info.dims)
        if entries is None or shape is None or value.info.dtype in dtypes.FLOATS:
            return False
        op.output.data = op.output.encode(np.reshape(entries, shape))
        self._subgraph.is_edited |= op.output.data is not None
        return op.output.data is not None

    def _operator(self, op: Operator, part: Part) -> None:
        solved, subgraph = self._solved, self._subgraph
        is_resized = any(tensor and solved.has_changed(tensor) for tensor in op.inputs)
        if not part.is_known and is_resized:
            raise Inexpressible(op, "is an op whose rule is unknown, and it may hold the old size")
        if part.nodes and not any(map(solved.value, op.outputs)) and op.outputs:
            self._stale += [op] if is_resized else []
            subgraph.operators.append(op)
            return
        shapes = {x.stated: solved.dims[x] for x in op.outputs if x in solved.dims}
        # An output that nothing reads is gone from the solver's model, and is like its siblings.
        solved.dims |= {
            x: shapes[x.stated] for x in op.outputs if x not in solved.dims and x.stated in shapes
        }
        edited = self._rewire(op, part)
        edit = Edit(solved, subgraph, op, edited)
        if op.kind in UPDATERS and (edited or is_resized or any(map(solved.has_changed, op.outputs))):
            UPDATERS[op.kind].write(edit)
        subgraph.operators.append(op)
        if edit.result is not None:
            target = edit.emit.target(solved.shape(edit.result))
            edit.emit.append(Operator("RESHAPE", [op.output, target], [edit.result]))

    def _rewire(self, op: Operator, part: Part) -> list[Node]:
        """Gives the operator the inputs that its nodes now read. Returns the nodes that changed otherwise."""
        updater, values = UPDATERS.get(op.kind), self._view.values
        own = {values[tensor] for tensor in op.inputs if tensor is not None and tensor in values}
        read: dict[Value, Value] = {}
        edited = []
        for old in part.nodes:
            new = self._solved.node(old)
            if new is None and any(old.output is values.get(tensor) for tensor in op.outputs):
                continue
            if new is None or old in part.sizing:
                edited += [old] if new is None or self._differs(old, new, ()) else []
                continue
            for before, after in zip(old.inputs, new.inputs):
                if before is None:
                    continue
                found = after and self._past_idle(after)
                if before in own and found is not None:
                    if read.setdefault(before, found) is not found:
                        raise Inexpressible(op, _NO_COUNTERPART)
                elif before.const is None and before.producer not in part.sizing:
                    is_intact = found is not None and found.name == before.name
                    if not is_intact and not (updater and updater.absorbs):
                        raise Inexpressible(op, _NO_COUNTERPART)
            if self._differs(old, new, own):
                is_alike = old.op == new.op or (has_trait(old, "regroups") and has_trait(new, "regroups"))
                if updater is None or old.op not in updater.covers or not (is_alike or updater.absorbs):
                    raise Inexpressible(op, _NO_COUNTERPART)
                edited.append(old)
        if edited and updater is None:
            raise Inexpressible(op, _NO_COUNTERPART)
        for slot, tensor in enumerate(op.inputs):
            found = read.get(values[tensor]) if tensor is not None and tensor in values else None
            if tensor is not None and found is not None and found.name != values[tensor].name:
                op.inputs[slot], op.is_edited = self._tensor(found, tensor, op), True
        return edited

    def _differs(self, old: Node, new: Node, ignored: set[Value] | tuple[()]) -> bool:
        if (old.op, old.attrs, len(old.inputs)) != (new.op, new.attrs, len(new.inputs)):
            return True
        return any(
            (before and before.name) != (after and self._past_idle(after).name)
            for before, after in zip(old.inputs, new.inputs)
            if before not in ignored
        )

    def _past_idle(self, value: Value) -> Value:
        """Returns the value behind the solver's new nodes that do nothing at these sizes."""
        while value.name not in self._known and (node := value.producer) and node.inputs and node.inputs[0]:
            is_harmless = has_trait(node, "regroups", "identity", "cuts", "repeats") or node.op == "Pad"
            if not is_harmless or node.input(0).info.shape != value.info.shape or value.info.shape is None:
                break
            if node.op == "Pad" and any(self._solved.inference.call(node).entries("pads")):
                break
            value = node.input(0)
        return value

    def _tensor(self, value: Value, like: Tensor, reason: object) -> Tensor:
        """Returns the tensor for a value that stands in for `like`, and adds the operators that make it."""
        if value.name in self._tensors:
            return self._tensors[value.name]
        emit, node, dims = Emitter(self._solved, self._subgraph, reason), value.producer, value.info.shape
        array = self._probe.array(value) if self._is_constant(value) else None
        if array is not None:
            return emit.constant(like, array)
        if node is not None and has_trait(node, "identity", "quantizes"):
            return self._tensor(node.input(0), like, reason)
        if node is None or dims is None:
            raise Inexpressible(reason, _NO_COUNTERPART)
        if value.info.known and len(dims) <= 1 and value.info.dtype in dtypes.INTEGERS:
            return emit.reshape(emit.vector(value.info.data, like), dims)  # type: ignore[arg-type]
        if has_trait(node, "regroups"):
            made = emit.reshape(self._tensor(node.input(0), like, reason), dims)
        elif node.op == "Transpose":
            x = self._tensor(node.input(0), like, reason)
            made = emit.op("TRANSPOSE", [x, emit.vector(node.attrs["perm"])], x, dims)
        elif node.op == "Expand":
            made = emit.broadcast(self._tensor(node.input(0), like, reason), dims)
        else:
            raise Inexpressible(
                reason, f'needs "{like.name}" made anew, by ops that the format cannot express'
            )
        if made.data is None:
            self._tensors[value.name] = made
        return made

    def _is_constant(self, value: Value) -> bool:
        """Returns whether a value follows from the file's constants and from sizes that are numbers."""
        sources = upstream([value], lambda node: not node.output.info.known)
        if any(x.info.shape is None or symbols_of(*x.info.shape, *(x.info.data or ())) for x in sources):
            return False
        # Weights that an operator unpacks stay packed, wherever the new node can be added after it.
        unpacked = [x for x in sources if x.name in self._tensors and x.const is None and not x.info.known]
        return not unpacked or not (value.producer and has_trait(value.producer, "repeats", "regroups"))

    def _return(self, returned: Returned) -> None:
        """Adds what the solver put between a tensor and the output that it leaves by."""
        subgraph, (old, port, slot) = self._subgraph, returned
        if port not in self._solved.by_name:  # the branch that holds it is gone, which its operator refuses
            return
        reason = subgraph.producer(old) or f'the output "{old.name}"'
        self._tensors.update({self._view.values[old].name: old})
        new = self._tensor(self._solved.by_name[port], old, reason)
        if new is old:
            return
        if slot is None or (subgraph is self._view.file.main and not self._can_swap(old, new)):
            raise Inexpressible(reason, _NO_COUNTERPART)
        subgraph.is_edited = True
        if subgraph is not self._view.file.main:
            subgraph.outputs[slot] = new
            return
        # Signatures know an output by its index, so the two tensors change roles.
        swapped, dims = {old: new, new: old}, self._solved.dims
        dims[old], dims[new] = dims[new], dims[old]
        self._tensors = {name: swapped.get(tensor, tensor) for name, tensor in self._tensors.items()}
        for op in subgraph.operators:
            if not swapped.keys().isdisjoint([*op.inputs, *op.outputs]):
                op.inputs = [tensor and swapped.get(tensor, tensor) for tensor in op.inputs]
                op.outputs, op.is_edited = [swapped.get(tensor, tensor) for tensor in op.outputs], True

    def _can_swap(self, old: Tensor, new: Tensor) -> bool:
        subgraph = self._subgraph
        is_made = subgraph.producer(old) is not None and subgraph.producer(new) is not None
        return is_made and new.stored is None and subgraph.outputs.count(old) == 1

    def _drop_unused(self) -> None:
        subgraph, kept = self._subgraph, []
        needed: set[Tensor | None] = set(subgraph.outputs)
        for op in reversed(subgraph.operators):
            has_effects = not op.outputs or not self._view.parts.get(op, Part()).is_known
            if has_effects or not needed.isdisjoint(op.outputs):
                kept.append(op)
                needed.update(op.inputs)
        subgraph.is_edited |= len(kept) < len(subgraph.operators)
        subgraph.operators = kept[::-1]
