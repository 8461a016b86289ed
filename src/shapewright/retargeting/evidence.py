"""What a result is compared with: the original, other exports of it, and samples."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from ..errors import Mismatch, Refusal, UsageError
from ..graph import Model
from ..inference import Inference, Shapes, infer, sizes_of
from .decisions import Decision, Unclear
from .freeing import Freed
from .preparing import prepare
from .probing import Probe
from .request import Request

if TYPE_CHECKING:
    from ..verification import InferredModel, Sample, Verification

Sizes = Mapping[str, int]


def spelled(sizes: Sizes) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items())


class Contradicted(Unclear):
    """Another export has a shape that the decisions so far do not give."""

    def __init__(self, decision: Decision, earlier: Sequence[Decision]) -> None:
        super().__init__(decision, guessable=False)
        self.earlier = earlier


@dataclass(eq=False)
class Reference:
    """Another export of the model."""

    subject: InferredModel
    sizes: Sizes
    """Those of the dims to free that it has fixed."""

    @staticmethod
    def of(subject: InferredModel, request: Request, model: Model) -> Reference:
        """Pairs its inputs with the model's by name, or else by position."""
        own, other = [value.name for value in model.graph.feeds], subject.shapes
        if len(own) != len(other):
            raise UsageError(
                f"the reference has {len(other)} inputs, and the model {len(own)}",
                hint="the reference must be the same model, exported at other sizes",
            )
        sizes = sizes_of(request.freed, other if other.keys() == set(own) else dict(zip(own, other.values())))
        return Reference(subject, {name: sizes[name] for name in request.hints if name in sizes})

    def open_sizes(self, sizes: Sizes) -> dict[str, int]:
        """Returns those of `sizes` that it leaves dynamic."""
        return {name: size for name, size in sizes.items() if name not in self.sizes}

    @cached_property
    def probe(self) -> Probe:
        """Computes its constants, with local functions inlined as they are in the model."""
        if not self.subject.model.functions:
            return Probe(self.subject.inference)
        model = self.subject.model.copy()
        prepare(model, ())
        return Probe(infer(model, self.subject.shapes))

    @property
    def node_count(self) -> int:
        return sum(node.output.const is None for node in self.probe.inference.model.graph.walk())

    def parting_from(self, own: Reference) -> str:
        """Returns a line on the first place where its graph is unlike that of `own`, if there is one."""
        from .lengths.align import Alignment

        graph = own.probe.inference.model.graph
        alignment = Alignment(graph, self.probe.inference.model.graph)
        order = {node: index for index, node in enumerate(graph.walk())}
        start = f"the graph parts from the reference at {spelled(self.sizes)}"
        if alignment.partings:
            ours, theirs = min(alignment.partings, key=lambda pair: order.get(pair[0].producer, -1))  # type: ignore[arg-type]
            here, there = [value.producer or f'"{value.name}"' for value in (ours, theirs)]
            return f"{start}: {here} here, but {there} there"
        return f"{start}: only the reference has {alignment.lacking[-1]}" if alignment.lacking else ""


@dataclass
class Evidence:
    """What a result may be checked against, and how far the user lets us guess."""

    original: Callable[[Shapes], InferredModel]
    """Opens the source model at the given input shapes."""
    references: Sequence[InferredModel]
    samples: Sequence[Sample]
    assume: bool
    verify: bool
    progress: Callable[[str], None] | None
    assume_at: Sequence[str] = ()
    interpolate: str | None = None

    def sample_sizes(self, request: Request) -> list[dict[str, int]]:
        """Returns the dims of each sample that holds outputs."""
        answered = [sample.inputs for sample in self.samples if sample.outputs]
        shapes = [{key: getattr(array, "shape", None) for key, array in own.items()} for own in answered]
        return [sizes_of(request.freed, own) for own in shapes]

    def against_oracles(
        self, inference: Inference, far: Sequence[tuple[InferredModel, Sizes]] = ()
    ) -> Verification:
        """Compares with each sample's outputs and each reference, and with those of `far` at their sizes.

        The user asked for these checks, so one that cannot run is a refusal.
        """
        from ..verification import check_equal, check_sample

        result = _subject(inference)
        found = check_sample(result, self.samples, progress=self.progress)
        for reference, dims in [*[(reference, None) for reference in self.references], *far]:
            try:
                found += check_equal(
                    reference,
                    result,
                    dims=dims,
                    sample=self.samples,
                    against="the reference",
                    required=True,
                    progress=self.progress,
                )
            except UsageError as error:  # it does not take `dims`
                raise Refusal(
                    "the result could not be compared with the reference", details=[error.message]
                ) from None
        return found

    def against_source(self, inference: Inference, request: Request) -> Verification:
        """Checks a model in which nothing had to be freed."""
        from ..verification import check_equal

        original = self.original(request.wanted)
        found = check_equal(original, _subject(inference), sample=self.samples, progress=self.progress)
        # Inputs alone still serve at another size: they are cut to it.
        answered = replace(self, samples=[sample for sample in self.samples if sample.outputs])
        return found + answered.against_oracles(inference)

    def against_freed(self, pinned: Inference, freed: Freed) -> Verification:
        from ..verification import FREED_MODEL, check_equal

        before, after = _subject(freed.inference), _subject(pinned)
        return check_equal(before, after, sample=self.samples, against=FREED_MODEL, progress=self.progress)

    def at_baked_sizes(self, inference: Inference, request: Request) -> Verification:
        from ..verification import check_equal

        original = self.original(request.baked)
        return check_equal(original, _subject(inference), sample=self.samples, progress=self.progress)

    def are_equal(self, first: Inference, second: Inference) -> bool:
        """Returns whether two results take the same sizes, and give the same values at several of them."""
        from ..verification import check_equal

        if set(map(str, first.conditions())) != set(map(str, second.conditions())):
            return False
        try:
            return check_equal(_subject(first), _subject(second), sample=self.samples).complete
        except Mismatch:
            return False

    def against_original(self, freed: Freed, request: Request) -> tuple[Verification, set[str]]:
        """Compares at the baked sizes, row by row, and by the laws of padding, prefixes and decoding.

        Also returns the lengths for which padding or a prefix covered every output.
        """
        from .. import verification

        original, result = self.original(request.baked), _subject(freed.inference)
        samples, progress = self.samples, self.progress
        found = verification.Verification()
        if self.verify and freed.rows:
            found += verification.check_rows(original, result, freed.rows, sample=samples, progress=progress)
        elif self.verify:
            found += verification.check_equal(original, result, sample=samples, progress=progress)
        checked: dict[str, bool] = {}
        for name, baked in freed.lengths.items():
            for check in verification.check_padding, verification.check_prefix:
                if checked.get(name) and not self.verify:
                    break  # one law is enough to confirm a choice
                try:
                    own = check(original, result, name, baked, sample=samples, progress=progress)
                except Mismatch:
                    guesses = [d for d in freed.decisions if d.grade == "guess" and name in d.dims]
                    if any(guess.self_check for guess in guesses):
                        raise
                    # As with a mean over all positions, masked or not.
                    own = None
                    found += verification.Verification(
                        notes=(f"a shorter {name} gives other values than a padded one",)
                    )
                if own:
                    found += own
                    checked[name] = checked.get(name, False) or own.complete
        if self.verify and freed.lengths:
            if steps := verification.check_decoding(result, request.hints, sample=samples, progress=progress):
                found += steps
            found += verification.check_runs(result, baked=request.hints, sample=samples, progress=progress)
        return found, {name for name, complete in checked.items() if complete}


def _subject(inference: Inference) -> InferredModel:
    from ..verification import InferredModel

    return InferredModel(inference.model, inference)
