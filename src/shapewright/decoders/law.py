"""The law of a fixed cache: at a row's real positions, its calls give what one call of the source gives."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..dims import Expr, Shape, evaluate, symbols_of
from ..graph import Array
from ..inference.input_roles import input_roles
from ..verification import Check, InferredModel, Run, Sample, Verification, check_law
from .ports import Decoder

Feeds = dict[str, Any]

_CHUNK = 4
_STEPS = 2
_PROMPT = 7
"""Tokens go in chunks, and then one by one. A prompt fills no whole number of chunks."""


@dataclass
class Contract:
    """The result's ports, and how its caller keeps the cache."""

    slots: int
    returns_new: bool
    mask: str
    positions: str
    source_is_causal: bool
    """If not, it was exported for one token at a time, and is asked that way."""


def check_cache(
    source: InferredModel,
    result: InferredModel,
    decoder: Decoder,
    contract: Contract,
    flags: Mapping[str, bool],
    samples: Sequence[Sample],
    progress: Callable[[str], None] | None,
) -> Verification:
    """Decodes twice: padded prompts of unequal length from an empty cache, and then into a full cache."""
    law = _Law(source, result, decoder, contract, flags)
    found = check_law(
        "decoding in chunks equals one call of the original",
        source,
        result,
        expected=law.expected,
        actual=law.actual,
        sizes=law.sizes(),
        sample=samples,
        required=bool(samples),
        progress=progress,
    )
    described = sorted(map(law.described, found.checks), key=lambda check: check.difference or 0)
    worst = {check.kind: check for check in described}
    return replace(found, checks=tuple([worst[kind] for kind in sorted(worst, reverse=True)]))


class _Law:
    def __init__(
        self,
        source: InferredModel,
        result: InferredModel,
        decoder: Decoder,
        contract: Contract,
        flags: Mapping[str, bool],
    ) -> None:
        self._source, self._result, self._decoder, self._contract = source, result, decoder, contract
        self._flags, self._roles = flags, input_roles(source.model.graph)
        self._axes = {cache.past: cache.axis for cache in decoder.caches}
        self._rows = 1 if isinstance(result.shapes[contract.mask][0], int) else 2  # type: ignore[index]
        presents, graph = {cache.present for cache in decoder.caches}, result.model.graph
        shapes = {port.name: value.info.shape or () for port, value in zip(graph.ports, graph.outputs)}
        self._compared = [name for name in shapes if name not in presents]
        self._by_token = [name for name in self._compared if self._is_by_token(shapes[name])]
        self._pads_at_end = contract.returns_new and self._by_token == self._compared
        self._chunk = self._largest_chunk()
        self._starts_empty = self._source_takes(0, 1)

    def _is_by_token(self, shape: Shape) -> bool:
        seq = self._decoder.seq
        return len(shape) > 1 and (shape[1] == seq or bool(symbols_of(shape[1]) & symbols_of(seq)))

    def _source_takes(self, past: int, count: int) -> bool:
        decoder = self._decoder
        sizes = {str(decoder.batch): 1, decoder.past.name: past, str(decoder.seq): count}
        conditions = self._source.inference.facts.conditions.values()
        return all(condition.holds(sizes) for condition in conditions if condition.symbols <= sizes.keys())

    def _largest_chunk(self) -> int:
        seq = self._decoder.seq
        if not isinstance(seq, Expr):
            return seq
        conditions = [c for c in self._result.inference.conditions() if c.symbols == {seq.name}]
        chunks = range(min(_CHUNK, self._contract.slots), 1, -1)
        return next((size for size in chunks if all(c.holds({seq.name: size}) for c in conditions)), 1)

    def sizes(self) -> list[dict[str, int]]:
        """Inputs are made for one row and one token. A past of 1 stands for the run from an empty cache."""
        decoder = self._decoder
        ones = {dim.name: 1 for dim in (decoder.batch, decoder.seq) if isinstance(dim, Expr)}
        pasts = dict.fromkeys([1, max(self._contract.slots - 1, 1)])
        return [{**ones, decoder.past.name: past} for past in pasts]

    def described(self, check: Check) -> Check:
        """Returns the check with the sizes at which the result ran."""
        past, kind = check.sizes.get(self._decoder.past.name, 0), check.kind
        if past <= 1 and self._starts_empty:
            kind += ", with padding"
        elif past >= self._contract.slots - 1:
            kind += ", up to a full cache"
        presents = {cache.present for cache in self._decoder.caches}
        sizes = {"rows": self._rows, "chunk": self._chunk, "cache": self._contract.slots}
        uncovered = tuple([name for name in check.uncovered if name not in presents])
        return check._replace(kind=kind, sizes=sizes, uncovered=uncovered)

    def _first_row(self, feeds: Feeds) -> Feeds:
        """Returns a sample's first row, with no more of its past than leaves one slot free."""
        decoder, found = self._decoder, {}
        rows = len(feeds[decoder.tokens])
        for name, array in feeds.items():
            for axis, dim in enumerate(decoder.shapes.get(name) or ()):
                if isinstance(decoder.batch, Expr) and decoder.batch.name in symbols_of(dim):
                    array = np.split(array, rows, axis)[0]
                elif dim == decoder.past:
                    array = array.take(range(min(array.shape[axis], max(self._contract.slots - 1, 1))), axis)
                elif dim == decoder.seq and name != decoder.tokens and isinstance(dim, Expr):
                    array = array.take([0], axis)
            found[name] = array
        return found

    def _held(self, feeds: Feeds) -> int:
        """Returns how many entries each row's cache starts with."""
        cache = self._decoder.caches[0]
        held = int(feeds[cache.past].shape[cache.axis])
        return 0 if held == 1 and self._starts_empty else held

    def _calls(self, held: int) -> list[Array]:
        """Returns each call's positions as `[rows, seq]`, with -1 for padding."""
        slots, chunk = self._contract.slots, self._chunk
        if held:  # the second call finds the cache full
            calls = (
                [np.array([held]), held + 1 + np.arange(chunk)] if held < slots else [held + np.arange(chunk)]
            )
            return [np.tile(call, (self._rows, 1)) for call in calls]
        steps = min(_STEPS, slots)
        longest = min(_PROMPT, slots + 1 - steps)
        prompts = np.array([[longest], [max(longest - 5, 1)]][: self._rows if chunk > 1 else 1] * 2)[
            : self._rows
        ]
        width = -(-longest // chunk) * chunk
        at = np.arange(width) - (0 if self._pads_at_end else width - prompts)
        chunks = np.hsplit(np.where((at >= 0) & (at < prompts), at, -1), width // chunk)
        return chunks + [prompts + step for step in range(steps)]

    def _tokens(self, feeds: Feeds, positions: Array) -> Array:
        """Returns the tokens at these positions, one row each. No id is one that models keep for padding."""
        like, rng = feeds[self._decoder.tokens], np.random.default_rng(0)
        shape = (self._rows, self._contract.slots + _CHUNK + 2, *like.shape[2:])
        limits = [limit for limit in self._roles[self._decoder.tokens].limits if isinstance(limit, int)]
        table: Array
        if like.shape[1] > 1:  # a sample's
            table = np.resize(like[0], shape)
        elif like.dtype.kind in "iu":
            vocabulary = min(limits, default=2)
            table = rng.integers(vocabulary // 4, vocabulary // 2 + 1, shape)
        else:
            table = rng.standard_normal(shape)
        return np.stack([own[at] for own, at in zip(table, positions)]).astype(like.dtype)

    def _others(self, feeds: Feeds, subject: InferredModel, rows: int, seq: int) -> Feeds:
        """Returns the made inputs, repeated for each row and each token."""
        found = {}
        for name in subject.shapes.keys() & feeds.keys():
            array = np.asarray(feeds[name])
            for axis, dim in enumerate(self._decoder.shapes.get(name) or ()):
                if isinstance(dim, Expr) and dim == self._decoder.seq:
                    array = array.repeat(seq, axis)
            found[name] = array if rows == 1 or not array.ndim else np.concatenate([array] * rows)
        return found

    def expected(self, run: Run, feeds: Feeds) -> dict[str, list[Array]]:
        feeds = self._first_row(feeds)
        held = self._held(feeds)
        positions = np.hstack(self._calls(held))
        tokens = self._tokens(feeds, positions)
        rows = [self._ask(run, feeds, own[at >= 0], held) for own, at in zip(tokens, positions)]
        return {name: [row[name] for row in rows] for name in self._compared}

    def _ask(self, run: Run, feeds: Feeds, tokens: Array, held: int) -> dict[str, Array]:
        """Runs the source on one row's tokens: in one call if it takes several, else one by one."""
        decoder = self._decoder
        at_once = isinstance(decoder.seq, Expr) and self._contract.source_is_causal
        at_once = at_once and self._source_takes(held, len(tokens))
        pasts = {name: feeds[name].take(range(held), axis) for name, axis in self._axes.items()}
        answers = []
        for new in [tokens] if at_once else np.split(tokens, len(tokens)):
            given = self._others(feeds, self._source, 1, len(new)) | pasts | {decoder.tokens: new[None]}
            given |= dict(self._counts(feeds, held, len(new)))
            answers.append(run(given))
            pasts, held = {c.past: answers[-1][c.present] for c in decoder.caches}, held + len(new)
        joined = {name: np.concatenate([answer[name][0] for answer in answers]) for name in self._by_token}
        return {name: answers[-1][name][0] for name in self._compared} | joined

    def _counts(self, feeds: Feeds, held: int, count: int) -> Iterator[tuple[str, Array]]:
        """Yields the source's flags, its mask and its positions, for `count` tokens after `held`."""
        decoder = self._decoder
        for name, value in self._flags.items():
            yield name, np.full_like(feeds[name], value)
        if decoder.mask is not None:
            yield decoder.mask, np.ones((1, held + count), feeds[decoder.mask].dtype)
        for name in decoder.positions:
            yield (
                name,
                np.arange(held, held + count, dtype=feeds[name].dtype).reshape(*feeds[name].shape[:-1], -1),
            )
        sizes = {decoder.past.name: held, str(decoder.seq): count}
        for name in decoder.totals:
            yield name, np.full_like(feeds[name], evaluate(self._roles[name].limits[0], sizes))

    def actual(self, run: Run, feeds: Feeds, _: Mapping[str, Any]) -> dict[str, list[Array]]:
        feeds = self._first_row(feeds)
        decoder, contract, held = self._decoder, self._contract, self._held(feeds)
        used = np.tile(np.arange(contract.slots) >= contract.slots - held, (self._rows, 1))
        pasts = {}
        for name, axis in self._axes.items():
            entries = feeds[name].take(range(held), axis)
            widths = [(contract.slots - held if k == axis else 0, 0) for k in range(entries.ndim)]
            pasts[name] = np.concatenate([np.pad(entries, widths)] * self._rows)
        calls, answers = self._calls(held), []
        for positions in calls:
            is_real = positions >= 0
            given = self._others(feeds, self._result, self._rows, positions.shape[1]) | pasts
            given[decoder.tokens] = self._tokens(feeds, positions)
            given[contract.mask] = np.hstack([used, is_real]).astype(np.int64)
            given[contract.positions] = np.maximum(positions, 0).astype(np.int64)
            answers.append(run(given))
            for cache in decoder.caches:
                present = answers[-1][cache.present]
                if contract.returns_new:
                    present = _pushed(pasts[cache.past], present, is_real, cache.axis)
                pasts[cache.past] = present
            used = _pushed(used, is_real, is_real, 1)
        found = {name: list(answers[-1][name]) for name in self._compared}
        for name in self._by_token:
            joined = np.concatenate([answer[name] for answer in answers], 1)
            found[name] = [row[at >= 0] for row, at in zip(joined, np.hstack(calls))]
        return found


def _pushed(cache: Array, new: Array, keeps: Sequence[Array] | Array, axis: int) -> Array:
    """Returns the last slots of the cache followed by those new entries that each row keeps."""
    rows = []
    for old, added, keep in zip(np.split(cache, len(keeps)), np.split(new, len(keeps)), keeps):
        joined = np.concatenate([old, added.compress(keep, axis)], axis)
        rows.append(joined.take(range(-cache.shape[axis], 0), axis))
    return np.concatenate(rows)
