"""Summaries for terminals, scripts and notebooks."""

from .summary import Port, Report, ports, signature
from .text import printable

__all__ = ["Port", "Report", "ports", "printable", "signature"]
