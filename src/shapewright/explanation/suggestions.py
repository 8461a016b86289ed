"""The `shapewright reshape` commands to offer, ready to be pasted into a shell."""

from __future__ import annotations

import itertools
import os
import re
import shlex
from collections.abc import Callable, Mapping
from glob import escape, glob
from pathlib import Path
from typing import NamedTuple

from ..dims import Dim, Shape, substitute, symbol, symbols_of
from ..dims.examples import all_hold
from ..inference import NodeError, Shapes, infer, names_in, substituted
from ..inference.dim_names import DimNames
from ..report.words import assignments, listed
from .fixed_dims import CERTAIN, FixedDimTrials, Options, Trial, input_spec
from .symbolic_model import SymbolicModel
from .verdict import Verdict

IF_CONFIRMED = ", if a run confirms it"
_OWN_SUFFIXES = (".tflite", ".circle")
_CACHE_SIZES = ((256, 32), (64, 16), (32, 8), (8, 4))
"""The slots of a cache and the tokens of a prompt's chunk. The first pair that fits the model is offered."""

CacheAttempt = Callable[[int, Mapping[str, int]], Shapes | None]
"""Gives a copy of the model a fixed cache, and returns its inputs' shapes. None if that is refused."""


class Suggestion(NamedTuple):
    purpose: str
    arguments: list[str]
    pins: bool = False
    """Whether it sets sizes, as opposed to freeing dims."""

    @property
    def command(self) -> str:
        return " ".join(map(quoted, self.arguments))


def quoted(word: str) -> str:
    """Quotes a word for this system's shell. Control characters become escapes, so it prints safely."""
    if os.name == "nt":
        from subprocess import list2cmdline

        return list2cmdline([word])
    if word.isprintable():
        return shlex.quote(word)
    signs = [
        chr(byte) if 32 <= byte < 127 and byte not in b"'\\" else f"\\{byte:03o}"
        for byte in os.fsencode(word)
    ]
    return f"$'{''.join(signs)}'"


def reshape_arguments(path: str, options: list[str], label: str) -> list[str]:
    """Returns a command that writes beside the model, under a name that is not in use for any `{dim}`."""
    path = f".{os.sep}{path}" if path.startswith("-") else path
    suffix = Path(path).suffix
    stem, suffix = path.removesuffix(suffix), suffix if suffix in _OWN_SUFFIXES else ".onnx"
    names = (f"{stem}.{label}{f'-{n}' if n > 1 else ''}{suffix}" for n in itertools.count(1))
    output = next(name for name in names if not glob(re.sub(r"{\w+}", "*", escape(name))))
    return ["shapewright", "reshape", path, *options, "-o", output]


class Pin(NamedTuple):
    """How a command sets named dims: by `--dim`, and by `--input` where no name would reach an axis."""

    dims: list[str]
    inputs: dict[str, Shape]

    def options(self, sizes: Mapping[str, Dim]) -> Options:
        dims = [f"{name}={sizes[name]}" for name in self.dims if name in sizes]
        inputs = [
            input_spec(key, [substitute(dim, sizes) for dim in shape])
            for key, shape in self.inputs.items()
            if not symbols_of(*shape).isdisjoint(sizes)
        ]
        return Options(inputs=tuple(inputs), dims=tuple(dims))


def pin_of(names: DimNames, shapes: Shapes) -> Pin:
    """Returns how to set the dims of `shapes`."""
    free = names_in({key: shapes[key] for key in names.feeds})
    still_baked = {name: size for name, size in names.baked.items() if name not in free}
    if shapes != substituted(names.named, still_baked):
        return Pin([], {key: shape for key, shape in shapes.items() if shape and symbols_of(*shape)})
    # `reshape` finds the dims that follow others only when it is given a name that the file lacks.
    in_file = set(names_in(names.in_file))
    if not in_file.issuperset(names_in({key: names.own[key] for key in names.feeds})):
        return Pin(free, {})
    followers = [key for key in names.feeds if symbols_of(*names.in_file[key] or ()) & names.follows.keys()]
    return Pin(free, {key: shapes[key] or () for key in followers})


class Adviser:
    def __init__(self, path: str, names: DimNames, trials: FixedDimTrials, model: SymbolicModel) -> None:
        self._path, self._names, self._trials, self._model = path, names, trials, model
        self._example_sizes = model.sizes

    def suggestions(self, general: list[Suggestion], verdict: Verdict | None) -> list[Suggestion]:
        """Returns the command for the sizes asked about, or else the `general` ones and a pin."""
        answer = verdict and self._for_question(verdict)
        return [answer] if answer else general + self._example()

    def for_decoder(self, attempt: CacheAttempt) -> list[Suggestion]:
        """Returns the command that makes a language model static: one file for prompts, one for steps."""
        names, model = self._names, self._model
        kinds = {role.kind for role in names.inputs.values()}
        past, seq = names.with_role("past"), names.with_role("seq")
        logits = (model.own.graph.outputs[0].info.shape or ()) if model.own.graph.outputs else ()
        if not kinds >= {"cache", "tokens"} or past is None or seq is None or len(logits) != 3:
            return []
        in_file = {str(ours): theirs for theirs, ours in names.aliases.items()}
        for slots, chunk in _CACHE_SIZES:
            steps = {} if seq in names.baked else {in_file.get(seq, seq): chunk}
            sizes = model.sizes | {past: slots, seq: names.baked.get(seq, chunk)}
            if not all_hold(model.conditions, sizes) or (shapes := attempt(slots, steps)) is None:
                continue
            others = {name: model.sizes.get(name, names.typical(name)) for name in names_in(shapes)}
            others = {
                n: size for n, size in others.items() if n not in steps and names.roles.get(n) != "batch"
            }
            dims = [f"{name}={size},1" for name, size in steps.items()]
            dims += [f"{name}={size}" for name, size in others.items()]
            words = ["--batch", "1", "--cache", str(slots), *Options(dims=tuple(dims)).words()]
            label = "".join(["static", *[f"-{{{name}}}" for name in steps]])
            purpose = f"make it static, with a cache of {slots} tokens"
            purpose += f", for {chunk} new tokens and for 1" if steps else ""
            purpose += f"; set {listed([*others])} to yours" if others else ""
            self._example_sizes = sizes | {seq: names.baked.get(seq, 1)}  # one step, within every table
            return [Suggestion(purpose, reshape_arguments(self._path, words, label))]
        return []

    def freeing(self, widest: Trial | None) -> list[Suggestion]:
        sure = self._trials.together(CERTAIN, with_asked=False)
        found = [] if sure is None else [sure]
        if widest is not None and (sure is None or widest.baked.keys() > sure.baked.keys()):
            found.append(widest)
        return [
            Suggestion(
                f"free {listed([*trial.baked])}{self._proviso(set(trial.baked))}",
                reshape_arguments(self._path, trial.options.words(), "dynamic"),
            )
            for trial in found
        ]

    def _example(self) -> list[Suggestion]:
        model, sizes = self._model, self._example_sizes
        free = {name: sizes[name] for name in names_in(model.own_shapes) if name in sizes}
        if not free or not all_hold(model.conditions, sizes):
            return []
        if not self._trials.is_large and not self._can_pin(free):
            return []
        return [self._pin("pin it, for example at", model.own_shapes, free)]

    def _can_pin(self, sizes: Mapping[str, int]) -> bool:
        shapes = self._model.own_shapes
        try:
            infer(self._model.own.inference.model.copy(), substituted(shapes, sizes))
        except NodeError:
            return False
        return self._trials.allows(self._options(shapes, sizes))

    def _proviso(self, names: set[str]) -> str:
        dims = self._trials.dims
        return IF_CONFIRMED if any(dims[name].status not in CERTAIN for name in names & dims.keys()) else ""

    def _for_question(self, verdict: Verdict) -> Suggestion | None:
        question, freed = verdict.question, verdict.after_reshape
        changed = question.changed(self._names, {dim.name: dim.size for dim in self._trials.dims.values()})
        if not changed and not question.unfixed:
            sizes = verdict.closest or (question.sizes if verdict.works is not False else {})
            return self._pin("pin it at", question.general, sizes) if sizes else None
        if freed is None or (freed.works is False and freed.closest is None):
            return None
        near = {name: (freed.closest or question.sizes)[name] for name in question.sizes}
        if all(near.get(name) == self._model.baked[name] for name in changed):
            return None
        lead = "give it" if near == question.sizes else "give it the nearest size that it can take,"
        if not self._trials.allows(self._options(question.general, near)):
            return None
        found = self._pin(lead, question.general, near)
        return found._replace(purpose=found.purpose + self._proviso(changed))

    def _options(self, shapes: Shapes, sizes: Mapping[str, int]) -> Options:
        """Returns the options that set `sizes`, and free the fixed dims that `shapes` leave with a name."""
        names = self._names
        own = set(names_in(names.own))
        named: dict[str, Dim] = {name: symbol(name) for name in names_in(shapes) if name not in own}
        moved = {name: size for name, size in sizes.items() if size != names.baked.get(name)}
        pin = pin_of(names, shapes)
        if pin.dims:
            return pin.options({name: dim for name, dim in named.items() if name not in sizes} | moved)
        return pin.options({**named, **sizes})

    def _pin(self, lead: str, shapes: Shapes, sizes: Mapping[str, int]) -> Suggestion:
        label = "dynamic" if names_in(substituted(shapes, sizes)) else "pinned"
        moved = {name: size for name, size in sizes.items() if size != self._names.baked.get(name)}
        arguments = reshape_arguments(self._path, self._options(shapes, sizes).words(), label)
        return Suggestion(f"{lead} {assignments(moved) or 'these shapes'}", arguments, pins=True)
