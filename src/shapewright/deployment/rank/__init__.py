"""`--max-rank`: no tensor has more axes than a device takes."""

from . import einsum, lookups  # noqa: F401 (they fill the table of rules)
from .driver import lower_rank

__all__ = ["lower_rank"]
