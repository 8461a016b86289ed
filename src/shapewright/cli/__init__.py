"""The command line."""

from .running import main

__all__ = ["main"]
