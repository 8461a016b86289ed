"""A readable name for every input axis: fixed ones have none, and exporters make up `unk__12`."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..dims import Dim, Expr, Shape, symbol
from ..graph import Model, Value, dtypes
from ..inference import Shapes, input_shapes, names_in, substituted, unnamed_dim
from ..ops.recurrent import GATES
from ..retargeting.batch import batch_axes, is_batch_name

Axis = tuple[str, int]
"""An input's name, and one of its axes."""

SEQUENCES = frozenset(["seq", "past", "length", "samples"])
LENGTHS = SEQUENCES | {"depth", "height", "width"}

_MADE_UP = re.compile(r"(unk_*|s|u|d|.*(dim|dimension|axes|axis)[_.]*)\d+", re.IGNORECASE)
_CACHE = re.compile(r"past|cache", re.IGNORECASE)
_STATE = re.compile(r"^[hc]_?(\d*|in)$|state(?!s)", re.IGNORECASE)
_MOST_COLOURS = 4
_NEAR = 3
_TYPICAL = {"batch": 1, "samples": 16000, "height": 224, "width": 224, "depth": 16, "channels": 3}


class Naming:
    def __init__(self, model: Model) -> None:
        everything = input_shapes(model)
        self.feeds = [value.name for value in model.graph.feeds]
        self.in_file: Shapes = everything
        self.aliases: dict[str, Dim] = {}
        """Our name for each free dim whose own says nothing."""
        self.baked: dict[str, int] = {}
        """The size of each fixed dim, by our name for it."""
        self.roles: dict[str, str] = {}
        """What each named dim seems to be, such as "batch" or "height"."""
        self._taken = set(names_in(everything))
        self._fixed: dict[Axis, Dim] = {}
        self._alike: dict[tuple[str, int], Dim] = {}
        self._recurrent = any(node.op in GATES for node in model.graph.walk())
        self._name_batches(model)
        # A mask may cover the past too, so it is named last.
        for value in sorted(model.graph.feeds, key=lambda value: "mask" in value.name.lower()):
            self._name_others(value)
        self.own = substituted(everything, self.aliases)
        """The file's input shapes, in our names."""
        self.named: Shapes = {
            key: shape and tuple([self._fixed.get((key, axis), dim) for axis, dim in enumerate(shape)])
            for key, shape in self.own.items()
        }
        """As `own`, with a name for each fixed axis too."""

    def axes(self, name: str) -> list[Axis]:
        dim = symbol(name)
        return [(key, n) for key in self.feeds for n, own in enumerate(self.named[key] or ()) if own == dim]

    def typical(self, name: str) -> int:
        """A size at which to show costs, where the user gives none."""
        return self.baked.get(name, _TYPICAL.get(self.roles.get(name, ""), 128))

    def _name_batches(self, model: Model) -> None:
        self._batch_axes: dict[str, int] = {}
        self.batches_alike = True
        """False if a batch is fixed in one input and free in another."""
        for number, group in enumerate(batch_axes(model, self.in_file)):
            self._batch_axes |= group
            dims = {key: (self.in_file[key] or ())[axis] for key, axis in group.items()}
            mixed = len({type(dim) for dim in dims.values()}) > 1
            self.batches_alike &= not mixed
            for key, dim in dims.items():
                role = "" if mixed and isinstance(dim, int) else "batch"
                self._name(key, group[key], role, f"batch_{number + 1}" if number and role else role)

    def _name_others(self, value: Value) -> None:
        shape = self.in_file[value.name] or ()
        axes = [axis for axis in range(len(shape)) if axis != self._batch_axes.get(value.name)]
        is_state = self._recurrent and _STATE.search(value.name)
        roles = [""] * len(axes) if is_state else _roles(value, tuple([shape[axis] for axis in axes]))
        for axis, role in zip(axes, roles):
            size = shape[axis]
            if isinstance(size, int) and "mask" in value.name.lower() and role == "seq":
                past, seq = self.baked.get("past"), self.baked.get("seq")
                if past and seq and past + seq == size:
                    self._fixed[value.name, axis] = symbol("past") + symbol("seq")
                    continue
            self._name(value.name, axis, role, role)

    def _name(self, key: str, axis: int, role: str, wanted: str) -> None:
        dim = (self.in_file[key] or ())[axis]
        if isinstance(dim, int):
            name = self._alike.get((wanted, dim)) if wanted else None
            name = name or self._claim(wanted) or self._claim(wanted and f"{wanted}_2")
            name = name or unnamed_dim(key, axis, self._taken)
            self._fixed[key, axis] = self._alike[wanted, dim] = name
            self.baked[str(name)], self.roles[str(name)] = dim, role
        elif dim.name and str(self.aliases.get(dim.name, dim)) not in self.roles:
            made_up = _MADE_UP.fullmatch(dim.name) or dim == unnamed_dim(key, axis, set())
            if made_up and (alias := self._claim(wanted)):
                self.aliases[dim.name] = alias
            name = self.aliases.get(dim.name, dim)
            self.roles[str(name)] = (
                "batch" if is_batch_name(dim.name) else dim.name if dim.name in LENGTHS else role
            )

    def _claim(self, name: str) -> Expr | None:
        if not name or name in self._taken:
            return None
        self._taken.add(name)
        return symbol(name)


def _roles(value: Value, shape: Shape) -> Sequence[str]:
    """For the axes other than the batch. An empty role is no guess."""
    rank, unknown = len(shape), [""] * len(shape)
    if _CACHE.search(value.name):
        return ("heads", "past", "head_size") if rank == 3 else unknown
    convolved, turned = _next_ops(value)
    if "mask" in value.name.lower() and not convolved:
        return ["" if dim == 1 and rank > 1 else "seq" for dim in shape]
    if rank == 1 and value.declared and len(value.declared.dims or ()) > 1:
        is_index = value.declared.dtype in dtypes.INTEGERS
        return ["samples" if convolved else "seq" if is_index else "features"]
    if rank == 2:
        return ("channels", "length") if convolved and not turned else ("seq", "features")
    if rank in (3, 4):
        sides = ("depth", "height", "width")[4 - rank :]
        first, last = (isinstance(dim, int) and dim <= _MOST_COLOURS for dim in (shape[0], shape[-1]))
        channels_last = (turned or not convolved) and (last if first != last else convolved)
        return (*sides, "channels") if channels_last else ("channels", *sides)
    return unknown


def _next_ops(value: Value) -> tuple[bool, bool]:
    """Whether a convolution reads it within a few nodes, and whether a Transpose comes first."""
    values, turned = [value], False
    for _ in range(_NEAR):
        nodes = {node: None for reached in values for node in reached.uses}
        if any("Conv" in node.op for node in nodes):
            return True, turned
        turned |= any(node.op == "Transpose" for node in nodes)
        values = [out for node in nodes if node.op not in ("Shape", "Gather") for out in node.outputs]
    return False, turned
