"""Passes that fit a model to a device or a server. Each edits the model it is given, and returns a `Step`."""

from .cuts import cut
from .fixed_inputs import defaults_note, fix_inputs
from .layouts import change_layout
from .step import Step

__all__ = ["Step", "change_layout", "cut", "defaults_note", "fix_inputs"]
