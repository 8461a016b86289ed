"""A readable name for every input axis: fixed ones have none, and exporters make up `unk__12`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from ..dims import Condition, Dim, Expr, substitute, symbol, symbols_of
from ..dims.expr import flattened
from ..errors import UsageError
from ..graph import Model, Value, dtypes
from ..ops import has_trait
from .element_flow import ElementFlow, keeps_places
from .engine import Inference
from .input_roles import InputRole, input_roles, is_batch_name
from .mapping import map_dims
from .requests import Shapes, names_in, substituted
from .run import infer, start
from .signature import input_shapes, unnamed_dim
from .specs import Asked, asked_dims

Axis = tuple[str, int]
"""An input's name, and one of its axes."""
BatchAxes = Sequence[Mapping[str, int]]
"""For each batch that a model has, its axis in each input that has it."""
DimSizes = Mapping[str, Any] | Sequence[str] | None

SEQUENCES = frozenset(["seq", "encoder_seq", "past", "length", "samples"])
LENGTHS = SEQUENCES | {"depth", "height", "width"}

_MADE_UP = re.compile(r"(unk_*|s|u|d|.*(dim|dimension|axes|axis)[_.]*)\d+", re.IGNORECASE)
_TURNS = {"tokens": 0, "mask": 2, "state": 2}
"""Tokens have the first claim to `seq`. Masks and states take their sizes from the other inputs."""
_MANY_UNNAMED = 8
_MOST_COLOURS = 4
_NEAR_USES = 40
_TYPICAL = {"batch": 1, "samples": 16000, "height": 224, "width": 224, "depth": 16, "channels": 3}
_TYPICAL_LENGTH = 128


class DimNames:
    """Names the axes of a model's inputs by what the graph does with them. It infers the model."""

    def __init__(self, model: Model, batches: BatchAxes) -> None:
        graph = model.graph
        self.feeds = [value.name for value in graph.feeds]
        self.in_file: Shapes = input_shapes(model)
        self.aliases: dict[str, Dim] = {}
        """Our name for each free dim whose own says nothing."""
        self.follows: dict[str, Dim] = {}
        """The file's dims that others decide: a state's unnamed batch, or a mask over `past + seq`."""
        self.baked: dict[str, int] = {}
        """The size of each fixed dim, by our name for it."""
        self.roles: dict[str, str] = {}
        """What each named dim seems to be, such as "batch" or "height"."""
        self.batches_alike = True
        """False if a batch is fixed in one input and free in another."""
        self._unnamed = {
            dim.name
            for key, shape in self.in_file.items()
            for axis, dim in enumerate(shape or ())
            if isinstance(dim, Expr)
            and (dim == unnamed_dim(key, axis, set()) or _MADE_UP.fullmatch(dim.name))
        }
        is_rough = len(self._unnamed) > _MANY_UNNAMED
        self.inference = _without_broadcasts(model) if is_rough else infer(model)
        """At the shapes of `own`."""
        self.inputs = input_roles(graph)

        self._taken = set(names_in(self.in_file))
        self._conditions = _all_conditions(self.inference)
        self._groups = _broadcast_groups(self._conditions, names_in(self.in_file))
        meant = [name for name in self._groups if name not in self._unnamed and name.isidentifier()]
        self._leaders: dict[str, Dim] = {self._groups[name]: symbol(name) for name in reversed(meant)}
        self._fixed: dict[Axis, Dim] = {}
        self._alike: dict[tuple[str, int], Dim] = {}
        self._name_all(model, batches)

        self.own = self.in_our_names(self.in_file)
        """The file's input shapes, in our names."""
        self.named: Shapes = {
            key: shape and tuple([self._fixed.get((key, axis), dim) for axis, dim in enumerate(shape)])
            for key, shape in self.own.items()
        }
        """As `own`, with a name for each fixed axis too."""
        self._axes: dict[Dim, list[Axis]] = {}
        for key in self.feeds:
            for axis, dim in enumerate(self.named[key] or ()):
                self._axes.setdefault(dim, []).append((key, axis))
        if is_rough or self.own != self.in_file:
            self.inference = infer(model, self.own)

    def in_our_names(self, shapes: Shapes) -> Shapes:
        return substituted(shapes, self.aliases | self.follows)

    def merged_copy(self) -> Model:
        """Returns a copy of the model in which each unnamed dim is declared as the one that it follows.

        A hundred inputs with a batch of their own would give conditions that take minutes to simplify.
        """
        model = self.inference.model.copy()
        in_file = {ours: symbol(theirs) for theirs, ours in self.aliases.items()}
        merged = {name: in_file.get(dim, dim) for name, dim in self.follows.items() if name in self._unnamed}
        merged = {name: dim for name, dim in merged.items() if getattr(dim, "name", "")}
        for value in model.graph.feeds:
            if merged and value.declared and (shape := self.in_file[value.name]):
                dims = [dim if isinstance(dim, int) else str(substitute(dim, merged)) for dim in shape]
                value.declared = value.declared._replace(dims=tuple(dims))
        return model

    def axes(self, name: str) -> list[Axis]:
        """Returns the axes whose size is the dim of this name."""
        return self._axes.get(symbol(name), [])

    def typical(self, name: str) -> int:
        """Returns a size for a dim that the user gave none. Dims that broadcast get the same."""
        if name in self.baked:
            return self.baked[name]
        leader = str(self._leaders.get(self._groups.get(name, name), name))
        return _TYPICAL.get(self.roles.get(leader, ""), _TYPICAL_LENGTH)

    def with_role(self, role: str) -> str | None:
        """Returns the name of the first dim that has this role."""
        return next((name for name, own in self.roles.items() if own == role), None)

    def _name_all(self, model: Model, batches: BatchAxes) -> None:
        for number, group in enumerate(batches):
            sizes = {key: (self.in_file[key] or ())[axis] for key, axis in group.items()}
            mixed = len({type(dim) for dim in sizes.values()}) > 1
            self.batches_alike &= not mixed
            for key, dim in sizes.items():
                if mixed and isinstance(dim, int):
                    self._name(key, group[key], "")
                else:
                    self._name(key, group[key], "batch", f"batch_{number + 1}" if number else "batch")
        batch_axis = {key: axis for group in batches for key, axis in group.items()}
        flow = ElementFlow(model.graph)
        for value in sorted(model.graph.feeds, key=lambda v: _TURNS.get(self.inputs[v.name].kind, 1)):
            key, role = value.name, self.inputs[value.name]
            shape = self.in_file[key] or ()
            dims = {axis: dim for axis, dim in enumerate(shape) if axis != batch_axis.get(key)}
            if role.kind == "mask":
                self._name_mask(key, dims)
            else:
                for axis, meaning in zip(dims, _axis_roles(flow, value, role, dims)):
                    self._name(key, axis, meaning)

    def _name_mask(self, key: str, dims: dict[int, Dim]) -> None:
        sides = [self.baked.get("height"), self.baked.get("width")]
        roles = ["" if dim == 1 and len(dims) > 1 else "seq" for dim in dims.values()]
        if list(dims.values())[-2:] == sides or (len(dims) > 1 and "height" in self.roles.values()):
            roles = [*[""] * (len(dims) - 2), "height", "width"]
        for (axis, dim), role in zip(dims.items(), roles):
            total = self._past_and_new(dim) if axis == max(dims) else None
            if total is None:
                self._name(key, axis, role)
            elif isinstance(dim, int):
                self._fixed[key, axis] = total
            else:
                self.follows[dim.name] = total

    def _past_and_new(self, dim: Dim) -> Dim | None:
        """Returns `past + seq` if a mask of this size covers a cache and the new tokens."""
        past, seq = self.with_role("past"), self.with_role("seq")
        if past is None or seq is None:
            return None
        total = symbol(past) + symbol(seq)
        if isinstance(dim, int):
            return total if substitute(total, self.baked) == dim else None
        if not dim.name or str(self.aliases.get(dim.name, dim)) in self.roles:
            return self.follows.get(dim.name)
        in_file = next((theirs for theirs, ours in self.aliases.items() if str(ours) == past), past)
        is_tied = any({dim.name, in_file} <= condition.symbols for condition in self._conditions)
        return substitute(total, self.baked) if is_tied and past not in self.baked else None

    def _name(self, key: str, axis: int, role: str, wanted: str = "") -> None:
        dim, wanted = (self.in_file[key] or ())[axis], wanted or role
        if isinstance(dim, int):
            name = self._alike.get((wanted, dim)) if wanted else None
            name = name or self._claim(wanted) or unnamed_dim(key, axis, self._taken)
            self._fixed[key, axis] = self._alike[wanted, dim] = name
            self.baked[str(name)], self.roles[str(name)] = dim, role
        elif (
            dim.name
            and dim.name not in self.follows
            and str(self.aliases.get(dim.name, dim)) not in self.roles
        ):
            self._name_free(dim, role, wanted, (key, axis))

    def _name_free(self, dim: Expr, role: str, wanted: str, axis: Axis) -> None:
        group, name = self._groups.get(dim.name, dim.name), dim
        if dim.name in self._unnamed and group in self._leaders:
            self.follows[dim.name] = self._leaders[group]
            return
        if not dim.name.isidentifier():
            name = self._claim(wanted) or symbol(str(unnamed_dim(*axis, self._taken)))
        elif dim.name in self._unnamed:
            name = self._claim(wanted) or dim
        if name != dim:
            self.aliases[dim.name] = name
        self._leaders.setdefault(group, name)
        if is_batch_name(dim.name):
            role = "batch"
        self.roles[name.name] = dim.name if dim.name in LENGTHS else role

    def _claim(self, wanted: str) -> Expr | None:
        """Returns the wanted name, or it with a 2, if one of them is not in use."""
        name = next((name for name in (wanted, f"{wanted}_2") if name not in self._taken), None)
        if not wanted or name is None:
            return None
        self._taken.add(name)
        return symbol(name)


def in_file_names(
    model: Model, asked: Mapping[str, Asked], dims: DimSizes, batches: Callable[[], BatchAxes]
) -> tuple[dict[str, Asked], dict[str, Dim]]:
    """Returns the same request without our names for dims. A fixed dim becomes a size in its inputs."""
    theirs = [*names_in(input_shapes(model)), *names_in(asked)]
    with suppress(UsageError):
        return dict(asked), asked_dims(dims, theirs)
    names = DimNames(model, batches())
    given = asked_dims(dims, dict.fromkeys([*names_in(names.named), *theirs]))
    ours = {str(names.aliases.get(name, name)): size for name, size in given.items()}
    sizes = {
        name: substitute(dim, ours)
        for name, dim in (names.aliases | names.follows).items()
        if symbols_of(dim) <= ours.keys()
    }
    sizes |= {name: size for name, size in given.items() if name in theirs}
    shapes = dict(asked)
    for key in names.feeds:
        in_file = names.in_file[key] or ()
        for axis, (old, named) in enumerate(zip(in_file, names.named[key] or ())):
            shape = shapes.get(key, in_file)
            if isinstance(old, int) and shape[axis] == old and not symbols_of(named).isdisjoint(ours):
                shapes[key] = (*shape[:axis], substitute(named, names.baked | ours), *shape[axis + 1 :])
    left = set(names_in({**names.in_file, **shapes}))
    return shapes, {name: size for name, size in sizes.items() if name in left}


def _without_broadcasts(model: Model) -> Inference:
    """Infers the model with one dim standing for all that broadcast with it, so that no formula grows."""
    inference = start(model)
    for value in model.graph.initializers:
        inference.constant(value)
    for node in model.graph.nodes:
        inference.node(node)
        for value in node.outputs:
            value.info = map_dims(value.info, lambda dim: flattened("broadcast", [dim])[0])
    return inference


def _all_conditions(inference: Inference) -> list[Condition]:
    """Returns what the nodes ask for, in branches and loops too."""
    scopes = dict.fromkeys([inference, *inference.scopes.values()])
    return [condition for scope in scopes for condition in scope.facts.conditions.values()]


def _broadcast_groups(conditions: Iterable[Condition], names: Iterable[str]) -> dict[str, str]:
    """Returns, for each input dim, one member of the group of dims that it must equal or broadcast with."""
    members = {name: [name] for name in names}
    for condition in conditions:
        (left, sign, right), *others = condition.options
        if sign != "==" or not all(other.sign == "==" and 1 in (other.left, other.right) for other in others):
            continue
        tied = [getattr(dim, "name", "") for dim in flattened("broadcast", [left, right])]
        if all(name in members for name in tied):
            group = members[tied[0]]
            for name in tied:
                if members[name] is not group:
                    group += members[name]
                    members |= dict.fromkeys(members[name], group)
    return {name: group[0] for name, group in members.items()}


def _axis_roles(flow: ElementFlow, value: Value, role: InputRole, dims: Mapping[int, Dim]) -> Sequence[str]:
    """Returns what each of `dims`, the axes other than the batch, seems to be. An empty role is no guess."""
    unknown = [""] * len(dims)
    if role.kind in ("cache", "encoder_cache"):
        others = iter(("heads", "head_size") if len(dims) == 3 else ("features",))
        length = "past" if role.kind == "cache" else "encoder_seq"
        return [length if axis == role.axis else next(others, "") for axis in dims]
    if role.kind == "image" and 0 not in dims:
        sides = iter(("depth", "height", "width")[4 - len(dims) :])
        return ["channels" if axis == role.axis else next(sides, "") for axis in dims]
    if role.kind == "state" or len(value.info.shape or ()) < 2:
        return unknown
    near = [use.node for use in islice(flow.uses(value, keeps_places), _NEAR_USES)]
    first = next((index for index, node in enumerate(near) if has_trait(node, "convolves")), None)
    if len(dims) == 1:
        return [
            "samples" if first is not None else "seq" if value.info.dtype in dtypes.INTEGERS else "features"
        ]
    if len(dims) == 2:
        is_channels_first = first is not None and not any(has_trait(n, "reorders") for n in near[:first])
        return ("channels", "length") if is_channels_first else ("seq", "features")
    sizes = list(dims.values())
    if len(dims) == 3 and isinstance(sizes[0], int) and sizes[0] <= _MOST_COLOURS:
        return "channels", "height", "width"
    if len(dims) == 3 and isinstance(sizes[-1], int) and sizes[-1] <= _MOST_COLOURS:
        return "height", "width", "channels"
    return unknown
