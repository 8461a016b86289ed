"""Adds nodes to a graph in the form that the model's opset wants, and infers each at once."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from ..dims import Dim, Expr, Shape
from ..graph import NO_ATTRS, Array, Graph, Info, Node, Tensor, Value, dtypes
from ..inference import Inference
from ..ops import PARAMS
from ..ops.slicing import TO_THE_END
from .constants import SHARED_ELEMENTS, content_key, dense, reshaped
from .dim_formulas import Formula
from .emitter import Emitter, is_static
from .opsets import INTRODUCED, NeedsOpset
from .targets import Regrouping, Target, copying, expand_targets, regrouping

Operand: TypeAlias = "Value | Array | None"
_Builder = TypeVar("_Builder", bound="Builder")


class Builder:
    """It appends to `graph.nodes`, so a pass takes them out and puts back each one that it keeps."""

    checks_reshapes = True
    """Whether inference is asked what a new Reshape needs of the sizes."""

    def __init__(self, inference: Inference, graph: Graph, outer: Builder | None = None) -> None:
        self.inference, self.graph = inference, graph
        self.model, self.facts = inference.model, inference.facts
        self._root: Graph = outer._root if outer else graph
        self._constants: dict[object, Value] = outer._constants if outer else {}
        self._attrs: dict[object, Mapping[str, Any]] = outer._attrs if outer else {}
        self._regroupings: dict[tuple[Shape | None, Shape], tuple[Regrouping, int]] = {}
        self._emitter: Emitter = Emitter(self, outer._emitter if outer else None)
        for value in graph.initializers:
            inference.constant(value)
        self._emitter.sources.note(graph.inputs)

    def inside(self: _Builder, subgraph: Graph) -> _Builder:
        """The builder of a subgraph of the node at hand. It reads outer dims and lends nothing outward."""
        self._emitter.sources.update(entering=subgraph)
        inference = self.inference.scopes.get(subgraph) or self.inference.branch(subgraph)
        return type(self)(inference, subgraph, self)

    def keep(self, node: Node, infer: bool = True) -> None:
        self.graph.nodes.append(node)
        if infer:
            self.inference.node(node)
        self._emitter.sources.note(node.outputs)

    def op(self, name: str, /, *inputs: Operand, **settings: Any) -> Value:
        return self.ops(name, 1, *inputs, **settings)[0]

    def ops(self, name: str, count: int, /, *inputs: Operand, **settings: Any) -> list[Value]:
        node = self._node(name, count, inputs)
        self.set(node, **settings)
        self.keep(node)
        return list(node.outputs)

    def known_op(self, info: Info, name: str, /, *inputs: Operand, **settings: Any) -> Value:
        """As `op`, where the result is known, and the node asks nothing new of the sizes."""
        node = self._node(name, 1, inputs)
        self.set(node, **settings)
        node.output.info = info
        self.keep(node, infer=False)
        return node.output

    def _node(self, name: str, count: int, inputs: Sequence[Operand]) -> Node:
        if self.model.opset < INTRODUCED.get(name, 0):
            raise NeedsOpset(INTRODUCED[name], f"the op {name}")
        domain, _, op_type = name.rpartition(".")
        values = [x if x is None or isinstance(x, Value) else self.constant(x) for x in inputs]
        outputs = [Value(self.model.fresh_name(op_type.lower())) for _ in range(count)]
        return Node(name, values, outputs, NO_ATTRS, "", domain)

    def set(self, node: Node, /, **settings: Any) -> None:
        """Writes each setting as an attribute or an input. Call it before `keep`, since it may add nodes."""
        params, attrs = PARAMS.get(node.op, NO_ATTRS), {}
        for name, setting in settings.items():
            param = params.get(name)
            setting = tuple(setting) if isinstance(setting, (list, range)) else setting
            if param is not None and self.model.opsets.get(node.domain, 1) >= param.since:
                node.set_input(param.index, self._input(node, setting))
                continue
            setting = setting if param is None else self._attribute(node, name, setting)
            if setting is not None or name in node.attrs:
                attrs[name] = setting
        if node.op == "Slice" and len({x.info.dtype for x in node.inputs[1:] if x is not None}) > 1:
            node.set_inputs([node.inputs[0], *[x and self._as_int64(x) for x in node.inputs[1:]]])
        while node.inputs and node.inputs[-1] is None:
            node.set_inputs(node.inputs[:-1])
        if attrs:
            node.set_attrs(**attrs)
            # Inference and the writer cache by the identity of the attributes.
            if all(isinstance(value, (int, float, str, tuple)) for value in node.attrs.values()):
                node.attrs = self._attrs.setdefault(repr(node.attrs), node.attrs)

    def _as_int64(self, x: Value) -> Value:
        if x.const is not None and x.info.dtype != dtypes.INT64:
            return self.constant(x.const.array().astype(np.int64))
        return self.cast(x, dtypes.INT64)

    def _input(self, node: Node, setting: Any) -> Value | None:
        if setting is None or isinstance(setting, Value):
            return setting
        if isinstance(setting, tuple):
            has_floats = not is_static(setting) and any(isinstance(entry, float) for entry in setting)
            return self.constant(np.array(setting, np.float32)) if has_floats else self.vector(setting)
        if isinstance(setting, (np.ndarray, Tensor)):
            return self.constant(setting)
        if isinstance(setting, float):
            return self.constant(np.array(setting, dtypes.to_numpy(node.input(0).info.dtype or dtypes.FLOAT)))
        return self.scalar(setting)

    def _attribute(self, node: Node, name: str, setting: Any) -> Any:
        """The attribute for a setting that later opsets take as an input."""
        since = PARAMS[node.op][name].since
        if isinstance(setting, Value):
            if not setting.info.known or setting.info.data is None:
                raise NeedsOpset(since, f"a {node.op_type} with computed {name}")
            setting = setting.info.data if setting.info.rank else setting.info.data[0]
        if any(isinstance(entry, Expr) for entry in (setting if isinstance(setting, tuple) else [setting])):
            raise NeedsOpset(since, f"a {node.op_type} with computed {name}")
        if node.op == "Slice" and name == "steps" and setting is not None:
            if any(step != 1 for step in setting):
                raise NeedsOpset(since, "a Slice with steps")
            return None
        return setting

    def constant(self, content: Array | Tensor, stem: str = "const") -> Value:
        tensor = content if isinstance(content, Tensor) else Tensor.of(np.asarray(content))
        key = content_key(tensor) if tensor.size <= SHARED_ELEMENTS else None
        value = self._constants.get(key)
        if value is None:
            value = Value(self.model.fresh_name(stem), tensor)
            self._root.initializers.append(value)
            self.inference.constant(value)
            if key is not None:
                self._constants[key] = value
        return value

    def numbers(self, numbers: Shape) -> Value:
        """A constant int64 vector."""
        value = self._constants.get(numbers)
        if value is None:
            value = self._constants[numbers] = self.constant(np.array(numbers, np.int64))
        return value

    def share_constants(self) -> None:
        """Lets `constant` return the initializers that the main graph has now."""
        self._constants.clear()
        for value in self._root.initializers:
            if (tensor := dense(value)) and tensor.size <= SHARED_ELEMENTS:
                self._constants.setdefault(content_key(tensor), value)

    def recall(self, recipes: Mapping[Dim, Formula]) -> None:
        """Offers the emitter other ways to compute some dims."""
        self._emitter.recipes = recipes

    def follow(self, earlier: Builder) -> None:
        """Takes over what an earlier builder with the same facts has worked out."""
        self._regroupings, self._attrs = earlier._regroupings, earlier._attrs

    def can_emit(self, dim: Dim) -> bool:
        return self._emitter.can_emit(dim)

    def vector(self, dims: Sequence[Dim]) -> Value:
        return self._emitter.vector(dims)

    def scalar(self, dim: Dim, dtype: int = dtypes.INT64) -> Value:
        dim = self.facts.simplify(dim) if isinstance(dim, Expr) else int(dim)
        if isinstance(dim, int):
            return self.constant(np.array(dim).astype(dtypes.to_numpy(dtype)))
        return self.cast(self._emitter.scalar(dim), dtype)

    def cheapest(self, spellings: Sequence[Shape]) -> Shape:
        """The first of the vectors that take the fewest new nodes."""
        distinct = list(dict.fromkeys(spellings))
        if len(distinct) == 1:
            return distinct[0]
        for spelling in (*filter(is_static, distinct), *distinct):
            if self._emitter.is_ready(spelling):
                return spelling
        return min(distinct, key=self._emitter.cost)

    def simple(self, shape: Sequence[Dim]) -> Shape:
        return self.facts.simple_shape(shape)

    def shape_of(self, x: Value) -> Shape | None:
        return None if x.info.shape is None else self.simple(x.info.shape)

    def regrouping(self, source: Shape | None, shape: Shape) -> Regrouping:
        """The ways from `source` to `shape`. One that needs no sizes stays right as facts grow."""
        ways, revision = self._regroupings.get((source, shape), (None, None))
        if ways is None or not (ways.is_free or revision == self.facts.revision):
            ways = regrouping(self.facts, source, shape, self.model.opset)
            self._regroupings[source, shape] = ways, self.facts.revision
        return ways

    def choose_target(self, node: Node, targets: Sequence[Target]) -> None:
        pattern, allowzero = targets[0]
        if len(targets) > 1:
            patterns = [target.pattern for target in targets]
            pattern, allowzero = targets[patterns.index(self.cheapest(patterns))]
        self.set(node, shape=pattern, allowzero=1 if allowzero else None)

    def set_target(self, node: Node, shape: Sequence[Dim]) -> None:
        """If no target is right for empty tensors, inference records that as a condition."""
        shape, source = self.simple(shape), self.shape_of(node.input(0))
        self.choose_target(node, self.regrouping(source, shape).targets or [copying(source, shape)])

    def reshape(self, x: Value, shape: Sequence[Dim]) -> Value:
        shape, source = self.simple(shape), self.shape_of(x)
        if shape == source:
            return x
        if x.const is not None and is_static(shape):
            return self.constant(reshaped(x.const, shape), x.name)  # type: ignore[arg-type]
        if plain := self.regrouping(source, shape).plain:
            result = self.op(plain[0], x, **plain[1])
        else:
            node = self._node("Reshape", 1, [x])
            self.set_target(node, shape)
            self.keep(node, infer=self.checks_reshapes)
            result = node.output
        result.info = x.info.regrouped(self.simple(shape))
        return result

    def transpose(self, x: Value, perm: Sequence[int]) -> Value:
        return x if list(perm) == sorted(perm) else self.op("Transpose", x, perm=tuple(perm))

    def expand(self, x: Value, shape: Sequence[Dim]) -> Value:
        """`x` broadcast with `shape`."""
        shape, source = self.simple(shape), self.shape_of(x)
        if source is None:
            return self.op("Expand", x, shape=shape)
        shape = (*source[: max(len(source) - len(shape), 0)], *shape)
        own = (1,) * (len(shape) - len(source)) + source
        shape = tuple([old if dim == 1 else dim for dim, old in zip(shape, own)])
        if shape == source:
            return x
        return self.op("Expand", x, shape=self.cheapest(expand_targets(source, shape)))

    def cast(self, x: Value, dtype: int) -> Value:
        if x.info.dtype == dtype:
            return x
        if self.model.opset < 6:
            raise NeedsOpset(6, "a Cast to a numbered type")
        return self.op("Cast", x, to=dtype)

    def arange(self, start: Dim, stop: Dim, step: Dim = 1, dtype: int = dtypes.INT64) -> Value:
        limits: Any = self.simple((start, stop, step))
        if is_static(limits):
            return self.constant(np.arange(*limits).astype(dtypes.to_numpy(dtype)))
        return self.cast(self.op("Range", *map(self.scalar, limits)), dtype)

    def slice(self, x: Value, axis: int, start: Dim, stop: Dim, step: int = 1) -> Value:
        """`x[start:stop:step]` along `axis`, as in Python."""
        start, stop = self.simple((start, stop))
        if (shape := self.shape_of(x)) is not None:
            axis %= len(shape)
            if step == 1 and start == 0 and stop in (shape[axis], TO_THE_END):
                return x
            start, stop = [self.position(index, shape[axis]) for index in (start, stop)]
        return self.op(
            "Slice", x, starts=(start,), ends=(stop,), axes=(axis,), steps=None if step == 1 else (step,)
        )

    def position(self, index: Dim, size: Dim) -> Dim:
        """A Slice bound, counted from the end where that makes it a number."""
        gap = self.facts.simplify(index - size)
        if isinstance(index, int) or not isinstance(gap, int) or self.facts.lower(index) < 0:
            return index
        return gap if gap < 0 else TO_THE_END - 1 if gap else TO_THE_END

    def concat(self, values: Sequence[Value], axis: int) -> Value:
        if axis < 0 and values[0].info.shape is not None:
            axis += values[0].info.rank
        return values[0] if len(values) == 1 else self.op("Concat", *values, axis=axis)

    def full(self, shape: Sequence[Dim], fill: Array) -> Value:
        sizes: Any = self.simple(shape)
        fill = np.asarray(fill)
        if is_static(sizes) and math.prod(sizes) <= SHARED_ELEMENTS:
            return self.constant(np.full(sizes, fill.reshape(()), fill.dtype))
        if self.model.opset < 9 or fill.dtype.kind not in "biuf":
            return self.op("Expand", fill.reshape(()), shape=shape)
        return self.op("ConstantOfShape", self.vector(shape), value=Tensor.of(fill.reshape(1)))
