"""The law of a decoder: several tokens in one call give what as many calls of one token give."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..dims import Expr, symbols_of
from ..errors import Mismatch
from ..graph import Array
from ..ops import has_trait
from .differences import Difference, Pair, tolerance_of
from .inputs import InputGenerator
from .laws import Named, Run, check_law
from .limits import RunFailure
from .records import CannotCheck, Feeds, InferredModel, Progress, Samples, Sizes, Verification
from .samples import sizes_of
from .schedule import Schedule
from .sessions import open_blameless
from .sizes import ValidSizes

_TOKEN_COUNTS = (5, 3, 2)


def check_decoding(
    result: InferredModel, baked: Mapping[str, int], *, sample: Samples = None, progress: Progress = None
) -> Verification | None:
    """Checks a decoder whose number of new tokens was freed. `baked` has the freed dims, and their old sizes.

    Returns None if the model is no such decoder. At the baked sizes, it must be known to equal the original.
    """
    name = _new_tokens(result, baked)
    if name is None or any(has_trait(node, "scales_by_all_values") for node in result.model.graph.walk()):
        return None
    steps = _Steps(result, name, baked, InputGenerator(result, sample))
    try:
        sizes = next(
            filter(None, (steps.sizes(count) for count in _TOKEN_COUNTS if count != baked[name])), None
        )
        if sizes is None:
            return None
        feeds = steps.feeds(sizes)
        count = steps.possible(feeds, sizes[name])
        if not count:
            return None
        try:
            found = check_law(
                "equal to its own steps of one token",
                result,
                result,
                expected=lambda run, given: steps.one_by_one(run, given, count),
                actual=steps.at_once,
                feeds=[feeds],
                sizes=[],
                against="its own steps of one token",
                progress=progress,
            )
        except Mismatch as error:
            if not steps.is_causal(progress):
                return None
            error.hint = (
                "the export holds the mask or the positions of one size; export it with several tokens"
            )
            raise
    except (CannotCheck, RunFailure):
        return None
    # The steps share any fault that depends on the cache's length, so only the new tokens count as compared.
    checks = [own._replace(sizes={name: sizes[name]}, partial=count < sizes[name]) for own in found.checks]
    return replace(found, checks=tuple(checks)) if checks else None


def _new_tokens(result: InferredModel, baked: Mapping[str, int]) -> str | None:
    """Returns the freed dim that counts the new tokens, if the model returns its whole cache."""
    caches = result.inputs_of_kind("cache")
    if not caches or result.inputs_of_kind("length", "total", "state"):
        return None
    if any(result.roles[name].output not in result.output_names for name in caches):
        return None
    kept = result.inputs_of_kind("cache", "encoder_cache")
    others = symbols_of(*[dim for name in kept for dim in result.shapes[name] or ()])
    for name in result.inputs_of_kind("tokens") or result.inputs_of_kind("data"):
        for dim in result.shapes[name] or ():
            if isinstance(dim, Expr) and dim.name in baked and dim.name not in others:
                return dim.name
    return None


class _Steps:
    def __init__(
        self, result: InferredModel, name: str, baked: Mapping[str, int], generator: InputGenerator
    ) -> None:
        self._result, self._name, self._baked, self._generator = result, name, baked, generator
        self._caches = {key: result.roles[key] for key in result.inputs_of_kind("cache")}
        outputs = zip(result.output_names, result.model.graph.outputs)
        presents = {role.output for role in self._caches.values()}
        self._output_axes = {
            key: axes[0]
            for key, value in outputs
            if key not in presents and len(axes := self._axes(value.info.shape)) == 1
        }
        """The axis of the new tokens, in each output that has one."""

    def _axes(self, shape: Any) -> list[int]:
        return [axis for axis, dim in enumerate(shape or ()) if self._name in symbols_of(dim)]

    def sizes(self, count: int) -> Sizes | None:
        """Returns sizes with `count` new tokens, and the other dims as they were baked if possible."""
        schedule = Schedule(self._generator, self._result)
        space = ValidSizes.of(self._result).fixing(0, {self._name: count})
        others = {name: size for name, size in self._baked.items() if name != self._name}
        chosen = schedule.choose(space.fixing(0, others)) or schedule.choose(space)
        return chosen[0] if chosen else None

    def feeds(self, sizes: Sizes) -> Feeds:
        feeds = self._generator.feeds(sizes)
        key, role = next(iter(self._caches.items()))
        for name in self._result.inputs_of_kind("positions"):
            feeds[name][...] = feeds[key].shape[role.axis] + np.arange(feeds[name].shape[-1])
        return feeds

    def _step(self, feeds: Feeds, token: int, count: int) -> Feeds:
        """Returns the inputs for one of `count` tokens, with the caches that the first token has."""
        step = dict(feeds)
        for name, shape in self._result.shapes.items():
            for axis in self._axes(shape):
                size = step[name].shape[axis]
                covers_cache = self._result.roles[name].kind == "mask" and axis == step[name].ndim - 1
                kept = range(size - count + token + 1) if covers_cache else [token]
                step[name] = step[name].take(kept, axis)
        return step

    def possible(self, feeds: Feeds, count: int) -> int:
        """Returns how many steps the model takes. If its cache has a fixed length, that is only the first."""
        for token in range(count):
            step = self._step(feeds, token, count)
            for name, role in self._caches.items():
                assert role.axis is not None
                step[name] = step[name].take(
                    range(step[name].shape[role.axis] + token), role.axis, mode="wrap"
                )
            if sizes_of(self._result, step) is None:
                return token
        return count

    def one_by_one(self, run: Run, feeds: Feeds, steps: int) -> Named:
        sizes = sizes_of(self._result, feeds)
        assert sizes is not None
        caches: Feeds = {}
        answers = []
        for token in range(steps):
            answers.append(run(self._step(feeds, token, sizes[self._name]) | caches))
            caches = {name: answers[-1][str(role.output)] for name, role in self._caches.items()}
            if any(
                caches[n].shape[r.axis] != feeds[n].shape[r.axis] + token + 1 for n, r in self._caches.items()
            ):
                raise RunFailure("the cache that it returns is not the old one and the new token")
        joined = {
            key: np.concatenate([own[key] for own in answers], axis)
            for key, axis in self._output_axes.items()
        }
        return joined | {str(role.output): caches[name] for name, role in self._caches.items()}

    def at_once(self, run: Run, feeds: Feeds, wanted: Named) -> Named:
        outputs = run(feeds)
        return {key: _start(outputs[key], array.shape) for key, array in wanted.items()}

    def is_causal(self, progress: Progress) -> bool:
        """Returns whether, at the baked size, the first new token does not see the last."""
        count = self._baked[self._name]
        sizes = self.sizes(count)
        if count == 1 or sizes is None:
            return count == 1
        feeds, other = self.feeds(sizes), self.feeds(sizes)
        changed = dict(feeds)
        for name in self._result.inputs_of_kind("tokens", "data"):
            for axis in self._axes(self._result.shapes[name]):
                changed[name] = np.concatenate(
                    [feeds[name].take([0], axis), np.delete(other[name], 0, axis)], axis
                )
        with open_blameless(self._result, "the result", progress) as session:
            before, after = (dict(zip(self._result.output_names, session(own))) for own in (feeds, changed))
        firsts = [
            Pair(key, before[key].take(0, axis), after[key].take(0, axis))
            for key, axis in self._output_axes.items()
        ]
        return all(Difference(pair, tolerance_of(self._result.model)).within() for pair in firsts)


def _start(array: Array, shape: tuple[int, ...]) -> Array:
    return array[tuple([slice(size) for size in shape])] if array.ndim == len(shape) else array
