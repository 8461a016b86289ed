"""Real arrays that can be indexed by traced ones. A plain array gives its index no say in `table[ids]`."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from .symbolic import Symbolic, call
from .tape import active_tape, recording


def symbols_in(item: Any) -> list[Symbolic]:
    """The traced arrays and sizes in an argument."""
    if isinstance(item, Symbolic):
        return [item]
    if isinstance(item, slice):
        item = item.start, item.stop, item.step
    if isinstance(item, tuple | list):
        return [found for part in item if type(part) not in (int, float) for found in symbols_in(part)]
    return []


class Table(np.ndarray[Any, Any]):
    """A view of a constant. What is computed from it is a Table too, but only inside a trace."""

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False, /) -> Any:
        plain = array.view(np.ndarray)
        return plain[()] if return_scalar else as_table(plain)

    def __getitem__(self, index: Any) -> Any:
        if symbols_in(index):
            return call(operator.getitem, self.view(np.ndarray), index)
        return as_table(self.view(np.ndarray)[index])

    def __setitem__(self, index: Any, value: Any) -> None:
        if symbols_in((index, value)):
            call(operator.setitem, self.view(np.ndarray), index, value)
        else:
            super().__setitem__(index, value)

    def __reduce_ex__(self, protocol: Any, /) -> Any:
        return self.view(np.ndarray).__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(self.view(np.ndarray))


def as_table(result: Any) -> Any:
    return result.view(Table) if type(result) is np.ndarray and active_tape() else result


def bypassing(cached: Any) -> Callable[..., Any]:
    """For a function under `functools.cache`, so that the cache never holds anything of a trace."""

    @wraps(cached)
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        if symbols_in((args, *kwargs.values())):
            return cached.__wrapped__(*args, **kwargs)
        with recording(None):
            result = cached(*args, **kwargs)
        return tuple(map(as_table, result)) if type(result) is tuple else as_table(result)

    vars(stand_in).update(cache_info=cached.cache_info, cache_clear=cached.cache_clear)
    return stand_in


def _method(name: str) -> Callable[..., Any]:
    def method(self: Table, *args: Any, **kwargs: Any) -> Any:
        plain = self.view(np.ndarray)
        if name in ("astype", "copy") and active_tape():
            return call(getattr(np.ndarray, name), plain, *args, **kwargs)
        if not symbols_in((args, *kwargs.values())):
            return as_table(getattr(plain, name)(*args, **kwargs))
        args = (args,) if name == "reshape" and len(args) > 1 else args
        return call(getattr(np, name), plain, *args, **kwargs)

    return method


for _name in ("astype", "clip", "copy", "dot", "repeat", "reshape", "take"):
    setattr(Table, _name, _method(_name))
