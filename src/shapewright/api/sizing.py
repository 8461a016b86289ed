"""The middle step of `reshape`: a fixed cache, and then the sizes of one variant."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from ..errors import UsageError
from ..graph import Model
from ..inference import Dims, Inputs, size_variants
from ..retargeting import Evidence, ModelSource, Resized, resize
from .stages import Stage
from .variants import Variant

if TYPE_CHECKING:
    from ..decoders import FixedCache


@dataclass
class Sizing:
    """Gives the model of `stage` its sizes, once for each variant."""

    stage: Stage
    evidence: Evidence
    unused: Model | None
    """A copy of the stage's model that is open already."""
    inputs: Inputs | None
    batch: bool | int | str | None
    traced_at: Dims | None
    cache_output: str
    _caches: dict[int, FixedCache] = field(default_factory=dict)

    def apply(self, variant: Variant) -> tuple[Stage, Resized | None]:
        """Returns the sized stage, and what resizing did if any size was asked for."""
        stage, evidence, sizes = self.stage, self.evidence, variant.sizes
        if variant.slots is not None:
            fixed = self._fixed_cache(variant.slots)
            # The user's samples and references have the old ports, and have had their turn.
            stage = replace(stage.followed_by(fixed.inference, fixed.notes, fixed.verification), samples=())
            evidence = replace(evidence, original=stage.subject, references=(), samples=())
            sizes, self.unused = fixed.remaining(sizes), None
        if not (self.inputs or sizes or self.traced_at) and self.batch is None:
            return stage, None
        model, self.unused = self.unused or stage.open(), None
        work = ModelSource(model, stage.open, self.inputs)
        resized = resize(work, self.batch, sizes, evidence, _traced_sizes(self.traced_at))
        return stage.followed_by(resized.inference, resized.notes, resized.verification), resized

    def _fixed_cache(self, slots: int) -> FixedCache:
        from ..decoders import fix_cache

        if slots not in self._caches:
            self._caches[slots] = fix_cache(
                self.stage.open, slots, self.cache_output, self.batch, self.evidence
            )
        return self._caches[slots]


def _traced_sizes(traced_at: Dims | None) -> dict[str, int]:
    first, *others = size_variants(traced_at)
    if others or not all(str(size).isdecimal() for size in first.values()):
        raise UsageError("--traced-at needs one number for each dim", hint="write it as seq=20")
    return {name: int(size) for name, size in first.items()}
