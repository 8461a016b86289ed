"""Frees lengths and image sizes, as far as the file tells what they do."""

from .freeing import FreedLengths, free_lengths

__all__ = ["FreedLengths", "free_lengths"]
