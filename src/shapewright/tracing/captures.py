"""Finds the arrays and NumPy functions that a function refers to, and swaps in ones that can be traced."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from .places import is_users
from .symbolic import Symbolic
from .tables import Table, bypassing

_CACHED = type(cache(abs))
_LEAVES = frozenset([int, float, str, bytes, bool, type(None)])
_MAX_ENTRIES = 10_000
"""A longer list or dict is data, and is not searched."""


class Swaps:
    """Each stand-in behaves as the original does, except on traced arguments."""

    def __init__(self) -> None:
        self._undo: deque[Callable[[], None]] = deque()

    def reach(self, fn: object, stand_ins: Mapping[int, Any], package: str) -> None:
        _Search(self._undo, stand_ins, package).run(fn)

    def undo(self) -> None:
        while self._undo:
            with suppress(LookupError, AttributeError, ValueError):  # the function has deleted the entry
                self._undo.pop()()


def _restore(get: Callable[[], Any], put: Callable[[Any], None], old: Any, new: Any) -> None:
    """What the function has stored there stays, as a plain array, unless it is traced."""
    now = get()
    if issubclass(type(now), Symbolic):
        wanted = old if now.known is None else now.known
    else:
        wanted = old if now is new else now.view(np.ndarray) if type(now) is Table else now
    if wanted is not now:
        put(wanted)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


class _Search:
    def __init__(self, undo: deque[Callable[[], None]], stand_ins: Mapping[int, Any], package: str) -> None:
        self._undo, self._stand_ins, self._package = undo, stand_ins, package
        self._seen: dict[int, tuple[object, object]] = {}
        self._waiting: list[object] = []

    def run(self, fn: object) -> None:
        self._substitute(fn)
        while self._waiting:
            self._open(self._waiting.pop())

    def _substitute(self, item: Any) -> Any:
        """What should stand in its place. What can be changed in place is queued, and stands for itself."""
        kind = type(item)
        if kind in _LEAVES:
            return item
        if id(item) not in self._seen:
            new = self._stand_ins.get(id(item), item)
            if kind in (np.ndarray, np.memmap):
                new = item.view(Table)
            elif kind is _CACHED:
                new = bypassing(item)
                self._substitute(item.__wrapped__)
            elif (kind is tuple or hasattr(kind, "_make")) and len(item) <= _MAX_ENTRIES:
                parts = list(map(self._substitute, item))
                if any(part is not old for part, old in zip(parts, item)):
                    new = getattr(kind, "_make", tuple)(parts)
                self._waiting.append(kind)
            elif new is item:
                self._waiting.append(item)
            self._seen[id(item)] = item, new
        return self._seen[id(item)][1]

    def _swap(self, get: Callable[[], Any], put: Callable[[Any], None]) -> None:
        try:
            old = get()
        except (AttributeError, ValueError):  # an empty slot or cell
            return
        new = self._substitute(old)
        if new is not old:
            put(new)
        self._undo.append(partial(_restore, get, put, old, new))

    def _entries(self, container: Any, names: set[str] | None = None) -> None:
        """All entries of a list or a dict, or those called `names`. The function may add some."""
        kind: Any = list if isinstance(container, list) else dict

        def slots() -> list[tuple[Callable[[], Any], Callable[[Any], None]]]:
            keys = range(len(container)) if kind is list else list(dict.keys(container))
            return [
                (partial(kind.__getitem__, container, key), partial(kind.__setitem__, container, key))
                for key in keys
                if names is None or key in names
            ]

        def clean_up() -> None:
            for get, put in slots():
                _restore(get, put, get(), None)

        self._undo.appendleft(clean_up)  # it runs last, on what no swap has put back
        for get, put in slots():
            self._swap(get, put)

    def _attribute(self, owner: object, name: str) -> None:
        self._swap(partial(getattr, owner, name), partial(setattr, owner, name))

    def _is_users(self, kind: type) -> bool:
        module = sys.modules.get(kind.__module__)
        return module is None or is_users(vars(module), self._package)

    def _open(self, item: Any) -> None:
        kind = type(item)
        if issubclass(kind, list | dict) and len(item) <= _MAX_ENTRIES:
            self._entries(item)
        if kind is FunctionType:
            self._function(item)
        elif kind is MethodType:
            self._substitute((item.__self__, item.__func__))
        elif kind is partial:
            self._substitute((item.func, item.keywords))
            self._swap(
                lambda: item.args,
                lambda args: item.__setstate__((item.func, args, item.keywords, vars(item))),
            )
        elif kind in (staticmethod, classmethod, property):
            self._substitute(item.fget if kind is property else item.__func__)
        elif issubclass(kind, type):
            self._class(item)
        elif kind is SimpleNamespace or self._is_users(kind):
            self._instance(item)

    def _function(self, function: FunctionType) -> None:
        namespace = function.__globals__
        if not is_users(namespace, self._package):
            self._substitute(vars(function).get("__wrapped__"))
            return
        names = set(_names(function.__code__))
        self._globals(namespace, names, {id(namespace)})
        for cell in function.__closure__ or ():
            self._attribute(cell, "cell_contents")
        self._attribute(function, "__defaults__")
        self._substitute(function.__kwdefaults__)
        for builtin in len, getattr:
            if (name := builtin.__name__) in names and name not in namespace:
                namespace[name] = self._stand_ins[id(builtin)]
                self._undo.append(partial(namespace.__delitem__, name))

    def _globals(self, namespace: dict[str, Any], names: set[str], opened: set[int]) -> None:
        """`names` holds those of attributes too, so it leads through `module.function`."""
        used = names & namespace.keys()
        self._entries(namespace, names)
        for module in [namespace[name] for name in used if type(namespace[name]) is ModuleType]:
            if id(inner := vars(module)) not in opened and is_users(inner, self._package):
                opened.add(id(inner))
                self._globals(inner, names, opened)

    def _class(self, kind: type) -> None:
        for base in filter(self._is_users, kind.__mro__):
            for name, member in list(vars(base).items()):
                if type(member) in (np.ndarray, _CACHED):
                    self._attribute(base, name)
                else:
                    self._substitute(member)

    def _instance(self, item: Any) -> None:
        self._substitute(type(item))
        self._substitute(getattr(item, "__dict__", None))
        for base in filter(self._is_users, type(item).__mro__):
            for slot in vars(base).values():
                if isinstance(slot, MemberDescriptorType):
                    self._swap(partial(slot.__get__, item), partial(slot.__set__, item))
