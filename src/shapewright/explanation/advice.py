"""Which `reshape` commands to offer."""

from __future__ import annotations

from collections.abc import Mapping

from ..dims import Expr
from ..inference import Shapes, names_in, substituted
from .asking import Question, all_hold, closest
from .commands import Options, Suggestion, specs, suggestion
from .fixed import CERTAIN, Survey, Trial
from .naming import Naming
from .scene import Scene
from .verdict import Verdict
from .wording import assignments, listed

_IF_CONFIRMED = ", if a run confirms it"


def changed_dims(naming: Naming, question: Question, baked: Mapping[str, int]) -> set[str]:
    """Those of the `baked` dims that the question gives another size, or frees."""
    return {
        name
        for name, size in baked.items()
        if any((question.wanted[key] or ())[axis] != size for key, axis in naming.axes(name))
    }


class Adviser:
    def __init__(self, path: str, naming: Naming, survey: Survey, scene: Scene, widest: Trial | None) -> None:
        self._path, self._naming, self._survey, self._scene, self._widest = (
            path,
            naming,
            survey,
            scene,
            widest,
        )

    def advice(self, verdict: Verdict | None) -> list[Suggestion]:
        answer = verdict and self._for_question(verdict)
        return [answer] if answer else self._freeing() or self._example()

    def _freeing(self) -> list[Suggestion]:
        sure, widest, found = self._survey.together(CERTAIN, ()), self._widest, []
        if sure is not None:
            found.append(suggestion(f"free {listed([*sure.baked])}", self._path, sure.options, "dynamic"))
        if widest is not None and (sure is None or widest.baked.keys() > sure.baked.keys()):
            purpose = f"free {listed([*widest.baked])}{self._proviso(set(widest.baked))}"
            found.append(suggestion(purpose, self._path, widest.options, "dynamic"))
        return found

    def _example(self) -> list[Suggestion]:
        sizes = closest(self._scene.conditions, self._scene.sizes)
        if not sizes or not all_hold(self._scene.conditions, sizes):
            return []
        return [self._resize("pin it, for example at", substituted(self._scene.own_shapes, sizes), sizes)]

    def _proviso(self, names: set[str]) -> str:
        return _IF_CONFIRMED * any(self._survey.dims[name].status not in CERTAIN for name in names)

    def _for_question(self, verdict: Verdict) -> Suggestion | None:
        question, scene = verdict.question, self._scene
        baked = {dim.name: dim.size for dim in self._survey.dims.values()}
        changed, sizes = changed_dims(self._naming, question, baked), question.sizes
        if not changed and not question.unfixed:
            if verdict.works is not False:
                return self._resize("pin it at", question.wanted, sizes) if sizes else None
            near = verdict.closest
            return (near and self._resize("pin it at", substituted(question.general, near), near)) or None
        # Each changed axis must be one of a dim that was freed, and all the axes of a dim must agree.
        known = {*names_in(self._naming.named), *names_in(question.wanted)}
        if not changed or not changed <= scene.baked.keys() or not sizes.keys() <= known:
            return None
        near = closest(scene.conditions, scene.baked | sizes, scene.baked.keys() - changed)
        if not all_hold(scene.conditions, near):
            return None
        near = {name: near[name] for name in sizes}
        if not any(near.get(name) != baked[name] for name in changed):
            return None
        lead = "give it" if near == sizes else "give it the nearest size that it can take,"
        shapes = substituted(question.general, near)
        allowed = self._survey.allows(self._options(shapes, near))
        return self._resize(lead, shapes, near, self._proviso(changed)) if allowed else None

    def _options(self, shapes: Shapes, sizes: Mapping[str, int]) -> Options:
        naming = self._naming
        keys = [key for key, shape in shapes.items() if shape != naming.own[key]]
        typed = {name for name in names_in(naming.in_file) if name.isidentifier()}
        if len(keys) > 1 and sizes.keys() <= typed and shapes == substituted(naming.own, sizes):
            return Options(dims=tuple([f"{name}={size}" for name, size in sizes.items()]))
        return Options(inputs=specs(naming, shapes, keys))

    def _resize(self, lead: str, shapes: Shapes, sizes: Mapping[str, int], proviso: str = "") -> Suggestion:
        static = not any(isinstance(dim, Expr) for shape in shapes.values() for dim in shape or ())
        purpose = f"{lead} {assignments(sizes) or 'these shapes'}{proviso}"
        return suggestion(
            purpose, self._path, self._options(shapes, sizes), "pinned" if static else "dynamic"
        )
