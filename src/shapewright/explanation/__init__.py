"""The sizes that a model takes, why one fails, where its dims go, and what it costs."""

from .building import explanation
from .commands import Options
from .explanation import Explanation

__all__ = ["Explanation", "Options", "explanation"]
