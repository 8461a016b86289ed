"""`--static`: every tensor has a fixed shape, and nothing is decided at run time."""

from .driver import make_static

__all__ = ["make_static"]
