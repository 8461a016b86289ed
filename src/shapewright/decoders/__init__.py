"""Gives a decoder a key-value cache of a fixed number of slots.

`ports` finds the cache, the mask and the positions. `positions`, `masks` and `grouped` make the three
repairs that padding needs, and `repairs` chains them. `fixed_cache` then sets the past to a number, and
`law` checks the result against the source.
"""

from .fixed_cache import FixedCache, fix_cache

__all__ = ["FixedCache", "fix_cache"]
