"""The sizes that a user asks about, as values of named dims."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ..dims import Dim, Expr, substitute, symbols_of
from ..errors import UsageError
from ..inference import Inputs, Shapes, asked_shapes, names_in, substituted, unnamed_dim, wanted_shapes
from ..inference.dim_names import Axis, DimNames, DimSizes
from ..inference.specs import asked_dims


class Question(NamedTuple):
    wanted: Shapes
    general: Shapes
    """As `wanted`, with a name for each number that the file does not itself fix."""
    sizes: dict[str, int]
    """The numbers for which those names stand."""
    unfixed: list[Axis]
    """The axes that the file fixes at another size."""
    late: dict[str, int]
    """Values for sizes that are known only at run time."""

    def changed(self, names: DimNames, baked: Mapping[str, int]) -> set[str]:
        """Returns those of the `baked` dims that it gives another size, or frees."""
        return {
            name
            for name, size in baked.items()
            if any((self.wanted[key] or ())[axis] != size for key, axis in names.axes(name))
        }


def read_question(names: DimNames, inputs: Inputs | None, dims: DimSizes) -> Question:
    """Reads `--input` and `--dim`. A dim answers to our name for it, and to the file's."""
    ours, opaque = names.aliases | names.follows, names.inference.facts.opaque
    asked = {
        key: tuple(
            [
                old if new is None else substitute(new, ours)
                for new, old in zip(shape, names.named[key] or [None] * len(shape))
            ]
        )
        for key, shape in asked_shapes(inputs, names.in_file).items()
    }
    known = dict.fromkeys([*names_in(wanted_shapes(names.named, asked)), *ours, *opaque])
    given: dict[str, Dim] = {}
    for name, size in asked_dims(dims, known).items():
        name, size = str(names.aliases.get(name, name)), substitute(size, ours)
        if given.setdefault(name, size) != size:
            raise UsageError(f'the dim "{name}" is given two different sizes', hint="give it once")
    late = {name: size for name, size in given.items() if name in opaque and isinstance(size, int)}
    apart = {name: size for name, size in given.items() if name in names.follows}
    given = {name: size for name, size in given.items() if name not in opaque and name not in apart}
    freed = {*names_in(asked), *symbols_of(*given.values(), *apart.values())}
    wanted = wanted_shapes(names.named, asked, given)
    for key, shape in wanted.items():
        if apart and shape and key not in asked:
            pairs = zip(names.in_file[key] or (), shape)
            wanted[key] = tuple([apart.get(str(theirs), dim) for theirs, dim in pairs])
    wanted = substituted(wanted, {name: size for name, size in names.baked.items() if name not in freed})
    return _generalised(names, wanted, late)


def _generalised(names: DimNames, wanted: Shapes, late: dict[str, int]) -> Question:
    values: dict[str, int] = {}
    for key, shape in wanted.items():
        for name, size in zip(names.named[key] or (), shape or ()):
            if isinstance(name, Expr) and name.name and isinstance(size, int):
                values.setdefault(name.name, size)
    unchanged = {name: size for name, size in names.baked.items() if values.get(name) == size}
    taken, unfixed = {*names_in(names.named), *names_in(wanted)}, []
    general: Shapes = {}
    for key, shape in wanted.items():
        dims = list(shape or ())
        for axis, size in enumerate(dims):
            ours, own = (side[axis] if side else None for side in (names.named[key], names.own[key]))
            if isinstance(own, int) and own != size:
                unfixed.append((key, axis))
            if ours is not None and substitute(ours, values) == size:
                dims[axis] = substitute(ours, unchanged)
            elif isinstance(size, int) and size != own:
                # Runtimes let two axes of one name differ, so this one gets a name of its own.
                dims[axis] = unnamed_dim(key, axis, taken)
                values[str(dims[axis])] = size
        general[key] = None if shape is None else tuple(dims)
    sizes = {name: values[name] for name in names_in(general) if name in values}
    return Question(wanted, general, sizes, unfixed, late)
