"""Runs a model with other rounding errors, to measure how much they move its outputs."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from ..graph import Declared, Graph, Info, Model, Node, Value, dtypes, upstream
from ..ops import has_trait, input_holds
from .draws import all_nodes
from .limits import RunFailure
from .records import Feeds, InferredModel, Oracle, Outputs
from .sessions import REFERENCE, Session, open_session
from .thresholds import ValueThresholds

_QUANTIZED_NUDGE = 2.5e-4
_ROUNDING_SHARES = (1 / 256, 1 / 64)
"""Of the tolerance: the error given to an op's result. In float32, 2 and 7 in the last place."""
_SUM_FACTOR = 8
_SEEDS = 2
_MOST_FACTORS = 4096


def _quantizes(node: Node) -> bool:
    """Returns whether the node rounds activations, and does not just store rounded weights."""
    if has_trait(node, "quantizes"):
        return node.output.info.dtype not in dtypes.FLOATS
    return has_trait(node, "scales_by_all_values") or node.attrs.get("accuracy_level", 0) > 1


def rerunners(
    subject: InferredModel | Oracle, runtime: str, tolerance: float, loaded: Session | None = None
) -> Iterator[tuple[Oracle, bool]]:
    """Yields ways to run the model that differ only in rounding. Each ends when the next begins.

    With each comes whether a change of shape that it causes would be rounding too. `loaded` is a session
    of the model that is open already.
    """
    nudges = [tolerance / 32, tolerance / 8, tolerance / 4]
    if isinstance(subject, InferredModel) and any(map(_quantizes, all_nodes(subject.model))):
        nudges.append(max(tolerance, _QUANTIZED_NUDGE))  # enough to flip some steps for certain
    # Each nudge goes both ways, so that one of the two breaks a tie.
    signed = [(sign * nudge, seed) for seed, nudge in enumerate(nudges) for sign in (1, -1)]
    if not isinstance(subject, InferredModel):
        yield from ((partial(_run_nudged, subject, {}, nudge, seed), True) for nudge, seed in signed)
        return
    model = subject.model
    if any(_takes_floats(subject, value) for value in model.graph.feeds):
        exact = ValueThresholds(model.graph).of_input
        with (
            suppress(RunFailure),
            loaded or open_session(model, subject.file, runtime, as_given=True) as session,
        ):
            yield from ((partial(_run_nudged, session, exact, nudge, seed), True) for nudge, seed in signed)
    if runtime != REFERENCE:
        with (
            suppress(RunFailure),
            open_session(_bare(model), None, runtime, as_given=True, optimised=True) as session,
        ):
            yield session, True
    erring, factors = _with_rounding_errors(model)
    if factors:
        with suppress(RunFailure), open_session(erring, None, runtime, as_given=True) as session:
            for seed, share in enumerate(_ROUNDING_SHARES * _SEEDS):
                yield partial(_run_with, session, _drawn(factors, share * tolerance, seed)), False


def _takes_floats(subject: InferredModel, value: Value) -> bool:
    return value.info.dtype in dtypes.FLOATS and subject.roles[value.name].kind != "mask"


def _bare(model: Model) -> Model:
    """Returns a copy without output shapes. The optimiser trusts stale ones, and errs by more than noise."""
    model = model.copy()
    for port in model.graph.ports:
        port.declared = port.declared and port.declared._replace(dims=None)
    return model


def _run_nudged(run: Oracle, exact: dict[str, list[float]], nudge: float, seed: int, feeds: Feeds) -> Outputs:
    """`exact` has the numbers that each input is compared with as it is, with no rounding before."""
    return run({name: _nudged(value, exact.get(name, []), nudge, seed) for name, value in feeds.items()})


def _run_with(run: Oracle, more: Feeds, feeds: Feeds) -> Outputs:
    return run(feeds | more)


def _nudged(value: Any, exact: list[float], nudge: float, seed: int) -> Any:
    if not isinstance(value, np.ndarray) or dtypes.from_numpy(value.dtype) not in dtypes.FLOATS:
        return value
    signs = np.random.default_rng(seed).integers(0, 2, value.shape, np.int8) * 2 - 1
    moved = (value * (1 + signs * nudge)).astype(value.dtype)
    stays = value == np.round(value)  # whole numbers are masks and counts
    if exact:
        stays |= np.isin(value, np.array(exact, value.dtype))
    return np.where(stays, value, moved)


def _with_rounding_errors(model: Model) -> tuple[Model, dict[Value, int]]:
    """Returns a copy that multiplies each inexact result by a new input, and the weight of each one's error.

    This reaches what nudged inputs do not: tables that are computed, and models that take only integers.
    """
    model = model.copy()
    decisive = [value for node in model.graph.walk() for value in _decisive_operands(node)]
    # Coordinates and counts are exact, so an error in them would be no rounding.
    exact = upstream(decisive, lambda node: not has_trait(node, "multiplies_matrices", "convolves"))
    factors: dict[Value, int] = {}
    graphs: list[Graph] = [model.graph]
    for graph in graphs:
        for node in graph.take_nodes():
            graph.nodes.append(node)
            graphs += node.graphs.values()
            if not _is_inexact(node) or node.output in exact:
                continue
            result, info = node.output, node.output.info
            shape = tuple(
                [d for d in (info.shape or ())[-1:] if isinstance(d, int) and 0 < d <= _MOST_FACTORS]
            )
            factor, raw = Value(model.fresh_name("rounding")), Value(model.fresh_name("unrounded"))
            factor.info, factor.declared = Info(info.dtype, shape), Declared(info.dtype, shape)
            raw.info = info
            node.set_outputs([raw, *node.outputs[1:]])
            graph.nodes.append(Node("Mul", [raw, factor], [result]))
            factors[factor] = 1 if has_trait(node, "elementwise") else _SUM_FACTOR
    model.graph.inputs += factors
    return model, factors


def _decisive_operands(node: Node) -> Iterator[Value]:
    """Yields the inputs in which the smallest error could change the result by a whole step."""
    steps = has_trait(node, "rounds", "compares", "counts")
    steps |= has_trait(node, "casts") and node.output.info.dtype not in dtypes.FLOATS
    for slot, value in enumerate(node.inputs):
        if value is not None and (steps or input_holds(node, slot) in ("size", "ratio", "position")):
            yield value


def _is_inexact(node: Node) -> bool:
    if node.graphs or not node.outputs or node.output.info.container:
        return False
    is_exact = has_trait(
        node, "moves_elements", "selects", "casts", "constant", "creates", "rounds", "on_sequences"
    )
    dtype = node.output.info.dtype
    return dtype in dtypes.FLOATS and dtypes.is_native(dtype) and not is_exact


def _drawn(factors: dict[Value, int], error: float, seed: int) -> Feeds:
    random, feeds = np.random.default_rng(seed), {}
    for value, weight in factors.items():
        dtype = dtypes.to_numpy(value.info.dtype)
        signs = random.integers(-1, 2, [dim for dim in value.info.dims if isinstance(dim, int)])
        feeds[value.name] = np.asarray(1 + signs * max(weight * error, float(np.finfo(dtype).eps)), dtype)
    return feeds
