"""Makes a dynamic model from a framework's exports, with the source model as the oracle."""

from .routes import Exported, export
from .source import opened_source

__all__ = ["Exported", "export", "opened_source"]
