"""What two values have in common: the tensors of a sequence, two branches, two turns of a loop."""

from __future__ import annotations

from collections.abc import Callable

from ..dims import Dim
from ..graph import Info

Merge = Callable[[Dim, Dim], Dim]


def merged(a: Info, b: Info, merge: Merge) -> Info:
    """An info that is true of both. `merge` gives the dim for each pair of sizes, equal or not."""
    # An empty container says nothing of the tensors that it might hold.
    first, second = (b if a.items == () else a), (a if b.items == () else b)
    shape = None
    if first.shape is not None and second.shape is not None and first.rank == second.rank:
        shape = tuple(map(merge, first.shape, second.shape))
    dtype = a.dtype or b.dtype
    if not (a.container or b.container):
        same = shape == a.shape == b.shape
        data = None
        if same and a.data is not None and b.data is not None:
            data = tuple([x if x == y else None for x, y in zip(a.data, b.data)])
        return Info(dtype, shape, data, extent=a.extent if same and a.extent == b.extent else None)
    container = max(a.container, b.container, key=len)
    if a.container != b.container:
        return Info(dtype, shape, container=container)
    length = None if a.length is None or b.length is None else merge(a.length, b.length)
    items = None
    if a.items is not None and b.items is not None and len(a.items) == len(b.items):
        items = tuple([merged(x, y, merge) for x, y in zip(a.items, b.items)])
    return Info(dtype, shape, container=container, items=items, length=length)
