"""Passes that fit a model to a device or a server. Each may edit its model, and returns a `Step`."""

from importlib import import_module
from typing import TYPE_CHECKING

from .fixed_inputs import defaults_note, fix_inputs
from .step import Step

if TYPE_CHECKING:
    from .batch_first import put_batch_first
    from .cuts import cut
    from .layouts import change_layout
    from .rank import lower_rank
    from .static import make_static

__all__ = [
    "Step",
    "change_layout",
    "cut",
    "defaults_note",
    "fix_inputs",
    "lower_rank",
    "make_static",
    "put_batch_first",
]

if not TYPE_CHECKING:
    _HOMES = {
        "put_batch_first": ".batch_first",
        "cut": ".cuts",
        "change_layout": ".layouts",
        "lower_rank": ".rank",
        "make_static": ".static",
    }

    def __getattr__(name: str) -> object:
        """Imports late what most commands do not need."""
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_HOMES[name], __name__), name)
