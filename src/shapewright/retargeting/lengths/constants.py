from .tables import open_axes, plan_rebuilds

__all__ = ["open_axes", "plan_rebuilds"]
