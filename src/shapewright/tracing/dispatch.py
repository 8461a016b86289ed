"""Sends each NumPy call on a traced array to the function that records it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from ..errors import ShapeError
from ..graph import Value
from .arrays import Traced
from .memory import Layout, layout_of
from .symbolic import Symbolic
from .tables import Table, as_table, symbols_in
from .tape import ELEMENT_TYPES, active_tape, tape, untraceable

_Function = TypeVar("_Function", bound=Callable[..., Any])

FUNCTIONS: dict[Any, Callable[..., Any]] = {}
"""By NumPy's function. Each returns a Value for a new array, or a Traced for one that shares memory."""
BLANKS: set[Any] = set()
"""The functions whose result is commonly written to, so that it is a Traced even where it is constant."""

_SUPPORTED = (
    "docs/trace.md lists what is supported; rewrite the call with that, or do it outside the function"
)


def traces(*functions: Any, blank: bool = False) -> Callable[[_Function], _Function]:
    def register(recorder: _Function) -> _Function:
        FUNCTIONS.update(dict.fromkeys(functions, recorder))
        BLANKS.update(functions if blank else ())
        return recorder

    return register


def name_of(function: Any) -> str:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return f"{name_of(owner)}.{function.__name__}"
    if hasattr(function, "__objclass__"):
        return f"ndarray.{function.__name__}"
    module = getattr(function, "__module__", None)
    special = {"getitem": "indexing", "setitem": "assignment"}
    return special.get(function.__name__) or ".".join(filter(None, [module, function.__name__]))


def dispatch(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    found = symbols_in((args, *kwargs.values()))
    if all(item.known is not None for item in found):
        return _in_numpy(function, args, kwargs, found)
    recorder = FUNCTIONS.get(function)
    if recorder is None:
        raise untraceable(f"cannot trace {name_of(function)}", _SUPPORTED)
    settings = dict(kwargs)
    target, mask = settings.pop("out", None), settings.pop("where", True) if "out" in kwargs else True
    try:
        result = recorder(*args, **settings)
        if isinstance(result, Value):
            result = Traced(result, _layout(args, result), is_scalar=not result.info.shape)
        if target is not None:
            target = target[0] if isinstance(target, tuple) else target
            dispatch(np.copyto, (target, result, settings.get("casting", "same_kind"), mask), {})
            result = target
        elif mask is not True:
            raise untraceable(f"cannot trace {name_of(function)} with `where` and no `out`", "use np.where")
        tape().check_examples()
    except ShapeError as error:
        raise _reworded(error, function, args) from None
    except TypeError:
        _check_arguments(function, recorder, args, settings)
        raise
    return result


def _check_arguments(function: Any, recorder: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    try:
        inspect.signature(recorder).bind(*args, **kwargs)
    except TypeError as error:
        raise untraceable(f"cannot trace this call of {name_of(function)}: {error}", _SUPPORTED) from None


def _reworded(error: ShapeError, function: Any, args: Sequence[Any]) -> ShapeError:
    """In terms of the outermost NumPy call, since the user knows nothing of the nodes."""
    reason = getattr(error, "reason", None) or error.message.removeprefix(error.node).strip()
    operands = ", ".join(repr(x) for x in symbols_in(args) if isinstance(x, Traced) and x.known is None)
    on_what = f" on {operands}" if operands else ""
    reworded = ShapeError(f"{name_of(function)} fails{on_what}: {reason}")
    vars(reworded)["reason"] = reason
    return reworded


def _layout(args: Sequence[Any], result: Value) -> Layout:
    """NumPy lays a result out like its operands."""
    return Layout.ANY if result.info.rank > 1 and _is_scrambled(args) else Layout.DENSE


def _is_scrambled(item: Any) -> bool:
    if isinstance(item, Traced) and item.known is None:
        return item.layout is Layout.ANY
    if isinstance(item, np.ndarray):
        real = item.known if isinstance(item, Traced) else item
        return real is not None and real.ndim > 1 and not real.flags.c_contiguous
    return isinstance(item, tuple | list) and any(map(_is_scrambled, item))


def _real(item: Any) -> Any:
    if isinstance(item, Symbolic):
        return item.known
    return type(item)(map(_real, item)) if type(item) in (tuple, list) else item


def _in_numpy(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], found: list[Any]) -> Any:
    """A call on constants. A result that shares a Traced's memory must see what is written there later."""

    def adopt(real: Any, replay: Callable[[], Any]) -> Any:
        if type(real) in (tuple, list):
            return type(real)(adopt(part, partial(_part, replay, i)) for i, part in enumerate(real))
        for item in found if isinstance(real, np.ndarray) else ():
            if real is item.known:
                return item
            if item.facts is not None and np.may_share_memory(real, item.known):
                return item.real_view(real, replay)
        if not isinstance(real, np.ndarray) or active_tape() is None:
            return real
        is_new = not any(np.may_share_memory(real, arg) for arg in given)
        if (
            is_new
            and (found or function in BLANKS)
            and type(real) in (np.ndarray, Table)
            and real.dtype in ELEMENT_TYPES
        ):
            return Traced(real.view(np.ndarray), layout_of(real))
        return as_table(real)

    given = [arg for arg in (*args, *kwargs.values()) if issubclass(type(arg), np.ndarray)]
    result = function(*_real(tuple(args)), **{name: _real(item) for name, item in kwargs.items()})
    return adopt(result, partial(dispatch, function, args, kwargs))


def _part(replay: Callable[[], Any], index: int) -> Any:
    return replay()[index]


Symbolic.dispatcher = dispatch
