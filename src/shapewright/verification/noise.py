"""Takes chance out of a model, and puts rounding errors in."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from ..graph import Array, Model, Node, Tensor, Value, dtypes
from ..onnx_file import inline_functions
from .records import Feeds, Outputs, Subject
from .sessions import REFERENCE, RunFailure, Session

_NORMAL = ("RandomNormal", "RandomNormalLike")
_UNIFORM = ("RandomUniform", "RandomUniformLike")
_OTHER_DRAWS = ("Bernoulli", "Multinomial")

_QUANTIZED_NUDGE = 2.5e-4


def _nodes(model: Model) -> Iterator[Node]:
    for graph in (model.graph, *[function.body for function in model.functions.values()]):
        yield from graph.walk()


def has_fixable_draws(model: Model) -> bool:
    return any(node.op in _NORMAL or node.op in _UNIFORM for node in _nodes(model))


def has_other_draws(model: Model) -> bool:
    return any(node.op in _OTHER_DRAWS or _drops_out(node) for node in _nodes(model))


def _drops_out(node: Node) -> bool:
    training = node.optional_input(2) if node.op == "Dropout" else None
    return training is not None and training.info.data != (0,)


def _quantizes(node: Node) -> bool:
    """Whether it rounds activations, and not just stores rounded weights."""
    return "Quantize" in node.op or node.attrs.get("accuracy_level", 0) > 1


def without_draws(subject: Subject) -> Subject:
    """Each normal or uniform draw gives one number. A seed would not do: rows must get the same noise."""
    if not has_fixable_draws(subject.model):
        return subject
    model = subject.model.copy()
    inline_functions(model)
    for node in model.graph.walk():
        get = node.attrs.get
        if node.op in _NORMAL:
            node.set_attrs(mean=get("mean", 0.0) + 0.25 * get("scale", 1.0), scale=1e-30)
        elif node.op in _UNIFORM:
            number = 0.4 * get("low", 0.0) + 0.6 * get("high", 1.0)
            node.set_attrs(low=number, high=number)
    return Subject(model, subject.inference)


def rerunners(
    subject: Subject | Callable[[Feeds], Outputs], runtime: str, tolerance: float
) -> Iterator[Callable[[Feeds], Outputs]]:
    """Ways to run the model that differ only in rounding, mildest first. Each ends when the next begins."""
    nudges = [tolerance / 32, tolerance / 8, tolerance / 4]
    if isinstance(subject, Subject) and any(map(_quantizes, _nodes(subject.model))):
        nudges.append(max(tolerance, _QUANTIZED_NUDGE))  # enough to flip some steps for certain
    # Each nudge goes both ways, so that one of the two breaks a tie.
    signed = [(sign * nudge, seed) for seed, nudge in enumerate(nudges) for sign in (1, -1)]
    if not isinstance(subject, Subject):
        yield from (partial(_run_nudged, subject, nudge, seed) for nudge, seed in signed)
        return
    with suppress(RunFailure), Session(subject.model, subject.file, runtime) as session:
        for nudge, seed in signed:
            yield partial(_run_nudged, session, nudge, seed)
    if runtime != REFERENCE:
        with suppress(RunFailure), Session(_bare(subject.model), None, runtime, optimised=True) as session:
            yield session
    for nudge, seed in signed[-2:] if _tables(subject.model) else ():
        with (
            suppress(RunFailure),
            Session(_with_nudged_tables(subject.model, nudge, seed), None, runtime) as session,
        ):
            yield session


def _bare(model: Model) -> Model:
    """Without output shapes: the optimiser trusts stale ones, and its errors would then pass for noise."""
    model = model.copy()
    for port in model.graph.ports:
        port.declared = port.declared and port.declared._replace(dims=None)
    return model


def _run_nudged(session: Callable[[Feeds], Outputs], nudge: float, seed: int, feeds: Feeds) -> Outputs:
    return session({name: _nudged(value, nudge, seed) for name, value in feeds.items()})


def _nudged(value: Any, nudge: float, seed: int) -> Any:
    if not isinstance(value, np.ndarray) or dtypes.from_numpy(value.dtype) not in dtypes.FLOATS:
        return value
    signs = np.random.default_rng(seed).integers(0, 2, value.shape, np.int8) * 2 - 1
    moved = (value * (1 + signs * nudge)).astype(value.dtype)
    return np.where(value == np.round(value), value, moved)  # whole numbers are masks and counts


def _tables(model: Model) -> list[Value]:
    """The embeddings: all that can be nudged in a model that takes tokens."""
    return [
        value
        for value in model.graph.initializers
        if value.info.dtype in dtypes.FLOATS and any(node.op == "Gather" for node in value.uses)
    ]


def _with_nudged_tables(model: Model, nudge: float, seed: int) -> Model:
    def compute(table: Tensor) -> Array:
        return np.asarray(_nudged(table.array(), nudge, seed))

    model = model.copy()
    for value in _tables(model):
        assert value.const is not None
        value.const = Tensor(value.const.dtype, value.const.shape, partial(compute, value.const))
    return model
