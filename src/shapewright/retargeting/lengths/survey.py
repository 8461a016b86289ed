"""The solver's former names."""

from .solver import ConstantUse, Stage, handles
from .solver import SizeSolver as Survey

__all__ = ["ConstantUse", "Stage", "Survey", "handles"]
