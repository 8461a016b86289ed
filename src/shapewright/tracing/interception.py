"""Stand-ins for the functions that NumPy's protocols do not reach, such as `np.zeros(x.shape)`.

While a trace runs, the modules numpy and math have another class, which gives the tracing thread the
stand-ins and every other thread the originals. Their dicts are never written to.
"""

from __future__ import annotations

import dis
import math
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache, partial, wraps
from types import CodeType, ModuleType
from typing import Any

import numpy as np

from .arrays import Traced
from .captures import Swaps
from .dispatch import FUNCTIONS, dispatch
from .places import is_internal, is_users
from .tables import symbols_in
from .tape import ELEMENT_TYPES, Tape, active_tape, recording

_MODULES = (np, math)
_SCALAR_TYPES = frozenset([id(dtype.type) for dtype in ELEMENT_TYPES])


@cache
def _stand_ins() -> dict[int, Callable[..., Any]]:
    """By the id of the original. Ufuncs and types find their own way to a traced array."""
    plain = [f for f in FUNCTIONS if not isinstance(f, np.ufunc | type)]
    public = [f for f in plain if any(vars(module).get(f.__name__) is f for module in _MODULES)]
    return {id(len): _len, id(getattr): _getattr, **{id(f): _stand_in(f) for f in public}}


def _len(item: Any, /) -> Any:
    return item.shape[0] if isinstance(item, Traced) and item.ndim else len(item)


def _getattr(owner: Any, name: str, /, *default: Any) -> Any:
    found = getattr(owner, name, *default)
    return _stand_ins().get(id(found), found) if type(owner) is _Intercepted and active_tape() else found


def _stand_in(function: Any) -> Callable[..., Any]:
    @wraps(function)
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        tape = active_tape()
        if tape is None:
            return function(*args, **kwargs)
        # Another library must get real arrays back, since it may hand them to compiled code.
        found = symbols_in((args, *kwargs.values()))
        if is_users(sys._getframe(1).f_globals, tape.package) or any(item.known is None for item in found):
            return dispatch(function, args, kwargs)
        return function(*args, **kwargs)

    return stand_in


class _Intercepted(ModuleType):
    def __getattribute__(self, name: str) -> Any:
        found = super().__getattribute__(name)
        is_type = id(found) in _SCALAR_TYPES
        if active_tape() is None or not (is_type or id(found) in _stand_ins()):
            return found
        caller = sys._getframe(1)
        # A module that is being imported would keep the stand-in.
        if is_internal(caller.f_globals) or caller.f_code.co_name == "<module>":
            return found
        # Compiled code has no frame of its own, and would read a traced array as a real one and crash.
        looked_up, is_called = _lookups(caller.f_code).get(caller.f_lasti, ("", False))
        if looked_up != name or (is_type and not is_called):
            return found
        return partial(_scalar, found) if is_type else _stand_ins()[id(found)]


def _scalar(kind: type, *args: Any) -> Any:
    """For `np.float32(x)`. Wherever it is not called at once, the type must stay itself."""
    if len(args) == 1 and any(item.known is None for item in symbols_in(args)):
        return dispatch(np.astype, (args[0], kind), {"copy": False})
    return kind(*args)


@lru_cache(maxsize=256)
def _lookups(code: CodeType) -> dict[int, tuple[str, bool]]:
    """Returns the name that the instruction at each offset looks up, and whether that is called at once."""
    return _lookups_by_position(code) if sys.version_info >= (3, 11) else _lookups_by_opcode(code)


def _lookups_by_opcode(code: CodeType) -> dict[int, tuple[str, bool]]:
    """Python 3.10 has an opcode for a lookup that is called, and gives the offset of any prefix of it."""
    found: dict[int, tuple[str, bool]] = {}
    offsets = []
    for step in dis.get_instructions(code):
        offsets.append(step.offset)
        if step.opcode in dis.hasname:
            found.update(dict.fromkeys(offsets, (step.argval, step.opname == "LOAD_METHOD")))
        if step.opname != "EXTENDED_ARG":
            offsets = []
    return found


def _lookups_by_position(code: CodeType) -> dict[int, tuple[str, bool]]:
    """A lookup is called if the next expression that starts where it does is a call."""
    found, starts = {}, dict[object, dis.Instruction]()
    for step in dis.get_instructions(code):
        span = getattr(step, "positions", None)
        start = (span.lineno, span.col_offset) if span and span.col_offset is not None else step.offset
        last = starts.pop(start, None)
        if last is not None and "CALL" in step.opname:
            found[last.offset] = last.argval, True
        elif last is not None and step.opname in ("PUSH_NULL", "EXTENDED_ARG"):
            starts[start] = last
        if step.opcode in dis.hasname:
            found[step.offset], starts[start] = (step.argval, False), step
    return found


class _Traces:
    """Those that are running, in any thread. They share the swaps, which the last to end undoes."""

    lock = threading.Lock()
    count = 0
    swaps = Swaps()


@contextmanager
def intercepting(fn: Callable[..., Any], tape: Tape) -> Iterator[None]:
    stand_ins = _stand_ins()
    try:
        with _Traces.lock:
            _Traces.count += 1
            for module in _MODULES:
                if type(module) is ModuleType:
                    module.__class__ = _Intercepted
            _Traces.swaps.reach(fn, stand_ins, tape.package)
        with recording(tape):
            yield
    finally:
        with _Traces.lock:
            _Traces.count -= 1
            if not _Traces.count:
                _Traces.swaps.undo()
                for module in _MODULES:
                    if type(module) is _Intercepted:
                        module.__class__ = ModuleType  # type: ignore[assignment]
