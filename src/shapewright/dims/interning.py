"""One object for each value, so that equality is identity."""

from __future__ import annotations

from threading import Lock
from typing import Generic, TypeVar
from weakref import ref

Item = TypeVar("Item")

_FIRST_SWEEP = 1 << 12


class Interned(Generic[Item]):
    """The objects in use, by their keys. Adding to a WeakValueDictionary takes three times as long."""

    def __init__(self) -> None:
        self._items: dict[object, ref[Item]] = {}
        self._next_sweep = _FIRST_SWEEP
        self._lock = Lock()
        """Held to replace or remove the entry of an object that is gone."""

    def add(self, key: object, item: Item) -> Item:
        """Returns the object that has `key`, which is `item` if there was none."""
        known = self._items.setdefault(key, ref(item))()  # one step, so two threads get one object
        if known is None:
            with self._lock:
                if (known := self._items.setdefault(key, ref(item))()) is None:
                    known, self._items[key] = item, ref(item)
        if len(self._items) >= self._next_sweep:
            self._sweep()
        return known

    def _sweep(self) -> None:
        with self._lock:
            for key, kept in self._items.copy().items():
                if kept() is None:
                    del self._items[key]
            self._next_sweep = max(_FIRST_SWEEP, 2 * len(self._items))
