"""`--max-rank`: no tensor has more axes than a device takes."""

from .driver import lower_rank

__all__ = ["lower_rank"]
