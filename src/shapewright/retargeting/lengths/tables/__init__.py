"""Constants that have an axis which follows a length. Each is rebuilt by the first pattern that fits it.

Anchors of shape `[1, h*w + (h//2)*(w//2), 2]` fit none as they stand. The solver knows how that axis was
joined and merged, so they are split into `[1, h, w, 2]` and `[1, h//2, w//2, 2]`, and each is a ramp.
"""

from . import indices  # noqa: F401 (it registers handlers)
from .folding import fold_tables
from .rebuild import open_axes, plan_rebuilds

__all__ = ["fold_tables", "open_axes", "plan_rebuilds"]
