"""The ops that read only a shape."""

SHAPE_READERS = frozenset(["Shape", "Size"])
