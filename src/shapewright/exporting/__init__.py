"""Makes a dynamic model from a framework's exports, with the source model as the oracle."""

from .frameworks import opened_source
from .search import Exported, export

__all__ = ["Exported", "export", "opened_source"]
