"""What all producers of graphs share: the builder, its emitter of dims, and guards."""

from .branches import branch_nodes
from .builder import Builder
from .guards import GUARDS, against_emptiness, credit_guards, has_guards, lift_guards, place_guards
from .legacy import repair_legacy
from .opsets import NeedsOpset, upgraded
from .recorded_conditions import CONDITIONS_KEY, carried, promised, record_conditions

__all__ = [
    "CONDITIONS_KEY",
    "GUARDS",
    "Builder",
    "NeedsOpset",
    "against_emptiness",
    "branch_nodes",
    "carried",
    "credit_guards",
    "has_guards",
    "lift_guards",
    "place_guards",
    "promised",
    "record_conditions",
    "repair_legacy",
    "upgraded",
]
