"""Finds the size at which a file was traced, where it names a dim and yet bakes it inside.

There are two signs: conditions that leave the dim few sizes, and a declared output that inference
contradicts. The dim is then freed as if the file had that number in its place.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from ..dims import Condition, Dim, Domain, Expr, Facts, Relation, equal, symbol, symbols_of
from ..dims.conditions import by_single_symbol
from ..errors import Refusal
from ..graph import Node, downstream
from ..inference import Inference, allowed_sizes
from ..ops import has_trait


class DeclaredSize(NamedTuple):
    """An output has its declared shape only where `dim` is `size`."""

    dim: Dim
    size: int
    is_lost: bool
    """Whether the output names a dim that it cannot follow. If not, it states a number."""

    @property
    def condition(self) -> Condition:
        return Condition((equal(self.dim, self.size),))


def traced_sizes(inference: Inference, names: Collection[str]) -> dict[str, int]:
    """Returns the traced size of each of `names` for which the signs leave just one."""
    stated = by_single_symbol(sign.condition for sign in declared_sizes(inference))
    found: dict[str, int] = {}
    for name in names:
        own = [c for c in inference.conditions_on(name) if Domain.of(name, [c])]
        signs = stated.get(name, [])
        size = _only_size(Domain.of(name, own)) or _only_size(Domain.of(name, own + signs))
        if size is not None:
            found[name] = size
    return found


def require_no_hidden_size(inference: Inference, names: Sequence[str]) -> None:
    """Refuses where a condition or a padding shows that one of `names` is baked, but not at which size."""
    for condition in inference.conditions():
        if len(condition.symbols) == 1:
            allowed = allowed_sizes(inference, min(condition.symbols))
            is_baked = is_narrow(allowed, allowed.high or 0)
        else:
            is_baked = all(map(_fixes, condition.options)) or _cuts_across(inference, condition, names)
        if is_baked and (own := [name for name in names if name in condition.symbols]):
            raise ask_for_sizes(condition, own)
    if inference.model.producer == "tf2onnx" and (node := _spelled_padding(inference, names)):
        own = [name for name in names if name in symbols_of(*node.input(0).info.dims)]
        raise _ask(str(node), "has padding that tf2onnx works out only from a fixed size", own)


def _cuts_across(inference: Inference, condition: Condition, names: Sequence[str]) -> bool:
    """Returns whether a Reshape cuts rows of a fixed length from a map, with no regard for its sides."""
    if len(condition.symbols.intersection(names)) < 2:
        return False
    for node in inference.model.graph.walk():
        if node.op == "Reshape" and str(node) == condition.node:
            last, target = (node.input(0).info.shape or (1,))[-1], node.input(1).info.data or (None,)
            is_literal = all(isinstance(entry, int) for entry in target) and target[-1] not in (-1, 0, 1)
            return is_literal and not symbols_of(last).isdisjoint(names)
    return False


def _spelled_padding(inference: Inference, names: Sequence[str]) -> Node | None:
    """Returns a strided window whose "same" padding suits one remainder of a named dim.

    On a map of unknown size tf2onnx writes `auto_pad`. So if no window there has it, pads that are
    uneven, or all 0, were worked out from a size.
    """
    nodes = [
        node
        for node in inference.model.graph.walk()
        if has_trait(node, "convolves", "pools")
        and not symbols_of(*(node.input(0).info.shape or ())[2:]).isdisjoint(names)
    ]
    pads = [node.attrs["pads"] for node in nodes if "pads" in node.attrs]
    is_worked_out = any(not any(own) or own[: len(own) // 2] != own[len(own) // 2 :] for own in pads)
    if not is_worked_out or any(node.attrs.get("auto_pad") == "SAME_UPPER" for node in nodes):
        return None
    return next((n for n in nodes if "pads" in n.attrs and max(n.attrs.get("strides", (1,))) > 1), None)


def fixed_products(inference: Inference, name: str) -> list[Condition]:
    """Returns the conditions that hold `name` together with other dims, as `batch*seq == 20` does."""
    shared = [c for c in inference.conditions() if name in c.symbols and len(c.symbols) > 1]
    return [condition for condition in shared if all(map(_fixes, condition.options))]


def declared_sizes(inference: Inference) -> Iterator[DeclaredSize]:
    """Yields each size of an output that inference contradicts at most sizes of the inputs."""
    graph, facts = inference.model.graph, inference.facts
    for value, port in zip(graph.outputs, graph.ports):
        stated, shape = port.declared and port.declared.dims, value.info.shape
        if stated is None or shape is None or len(stated) != len(shape) or value.info.container:
            continue
        for spelled, size in zip(stated, shape):
            if not symbols_of(size) <= facts.order.keys():
                continue
            if isinstance(spelled, int) and spelled > 0 and isinstance(size, Expr):
                yield DeclaredSize(size, spelled, is_lost=False)
            elif isinstance(spelled, str) and spelled in facts.order and symbols_of(size) <= {spelled}:
                # Exporters often put a name on the wrong axis, or on an output of another input.
                dim, limit = symbol(spelled), facts.upper(size)
                sources = [feed for feed in graph.feeds if dim in (feed.info.shape or ())]
                if dim not in shape and 0 < limit < math.inf and value in downstream(graph, sources):
                    yield DeclaredSize(dim, int(limit), is_lost=True)


def is_narrow(allowed: Domain, size: int) -> bool:
    """Returns whether the sizes lie within a stride of `size`, so that some inner size cannot change."""
    return allowed.high is not None and allowed.high - allowed.low <= size // 4 < allowed.low


def _only_size(allowed: Domain | None) -> int | None:
    """Returns the one size that is allowed. A 1 does not count, since it broadcasts against a baked size."""
    if allowed is None or (allowed.high is None and allowed.remainders):
        return None
    ends = [*allowed.extras, *allowed.neighbours(1), *allowed.neighbours((allowed.high or 0) + 1)]
    sizes = {size for size in ends if size > 1}
    return min(sizes) if len(sizes) == 1 else None


def _fixes(relation: Relation) -> bool:
    """Returns whether the relation sets something that grows with each of its dims to a number."""
    gap = relation.left - relation.right
    if relation.sign != "==" or not isinstance(gap, Expr):
        return False
    grows = gap if gap.terms[0][1] > 0 else -gap
    is_monotone = len({weight > 0 for _, weight in gap.terms}) == 1
    return is_monotone and Facts().upper(grows) == math.inf


def ask_for_sizes(condition: Condition, names: Sequence[str]) -> Refusal:
    return _ask(condition.node, f"needs {condition}", names)


def _ask(node: str, sign: str, names: Sequence[str]) -> Refusal:
    listed = " and ".join(f"`{name}`" for name in names)
    return Refusal(
        f"the file names {listed}, but {node} {sign}, so a size is baked inside",
        node=node,
        hint="give the size at which it was exported: " + " ".join(f"--traced-at {n}=SIZE" for n in names),
    )
