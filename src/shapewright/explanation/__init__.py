"""The sizes that a model takes, why one fails, where its dims go, and what it costs."""

from .explanation import Explanation, explain_model
from .fixed_dims import Options
from .targets import check_target

__all__ = ["Explanation", "Options", "check_target", "explain_model"]
