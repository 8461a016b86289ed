"""Finds a batch that a file names on its inputs and yet bakes inside."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from ...builder import NeedsOpset
from ...dims import Shape, product, symbol, symbols_of
from ...errors import Refusal
from ...graph import Model, Node, Scalar, dtypes, upstream
from ...inference import Inference, NodeError, allowed_sizes, infer, substituted
from ...ops import has_trait, inputs_holding
from .rewrite import free_batch
from .search import CannotBatch
from .size_uses import ScaledByBatch

_LARGEST_BAKED = 256
_MAX_TRIED = 12
_PROBES = (7, 6, 4, 12, 8, 16)


def takes_sizes(node: Node) -> bool:
    """Returns whether an exporter could have written the batch into the node's operands or its repeats."""
    if node.op == "Resize" or has_trait(node, "regroups", "joins", "loops"):
        return True
    if has_trait(node, "attends"):
        return False
    operands = [node.input(index) for index in inputs_holding(node, "size", "position", "index")]
    match node.op:
        case "Expand" | "Slice" | "Gather" | "GatherND" | "ScatterND":
            return True
    return any(x.info.dtype in dtypes.INTEGERS and (x.const is not None or x.info.known) for x in operands)


def _has_target(node: Node) -> bool:
    return has_trait(node, "regroups", "resamples") and bool(inputs_holding(node, "size"))


def _constant_target(node: Node) -> list[Scalar]:
    """Returns the sizes that a Reshape or a Resize is given, as far as they are known."""
    if not _has_target(node):
        return []
    sizes = node.input(inputs_holding(node, "size")[0])
    return list(sizes.info.data or () if sizes.const is None else sizes.const.array().ravel().tolist())


def leading_size(node: Node) -> int:
    """Returns the number with which a target begins, else 0."""
    first = (_constant_target(node) or [0])[0]
    return max(first, 0) if isinstance(first, int) else 0


def _has_literal_size(node: Node) -> bool:
    """Returns whether a node mixes rows by a baked size, and not by its nature, as a sum does."""
    if _has_target(node) or node.op == "Resize":
        return bool(leading_size(node))
    return takes_sizes(node) or _runs_over_folded_rows(node)


def _runs_over_folded_rows(node: Node) -> bool:
    """Returns whether a recurrent op reads a Reshape that gave its steps a -1 and its batch a plain 1."""
    if not has_trait(node, "recurrent"):
        return False
    moved = upstream([node.input(0)], lambda step: has_trait(step, "elementwise", "reorders", "regroups"))
    targets = [_constant_target(value.producer) for value in moved if value.producer]
    return any(-1 in target and 1 in target for target in targets)


def folding_node(model: Model) -> Node | None:
    """Returns a node that would bake a batch of 1 and yet run at any size. It needs no inference."""
    for node in model.graph.walk():
        target = _constant_target(node)
        if len(target) > 1 and target[0] == 1 and (node.op == "Resize" or -1 in target):
            return node
    return None


def _folds_rows_into_minus_one(node: Node, name: str) -> bool:
    """Returns whether a Reshape's -1 takes the rows, though a 1 stands where they belong."""
    target = _constant_target(node)
    if node.op != "Reshape" or -1 not in target:
        return False
    before, after = node.input(0).info.shape or (), node.output.info.shape or ()
    axis = next((axis for axis, dim in enumerate(before) if name in symbols_of(dim)), None)
    if axis is None or not after or after[target.index(-1)] == before[axis] == symbol(name):
        return False
    ones = [index for index, size in enumerate(target[: target.index(-1)]) if size == 1]
    return any(product(after[:index]) == product(before[:axis]) for index in ones)


def _overwrites(node: Node, name: str) -> bool:
    """Returns whether every row is written into one buffer that has no room for rows."""
    if not has_trait(node, "scatters") or node.attrs.get("reduction", "none") != "none":
        return False
    buffer, updates = (symbols_of(*node.input(slot).info.shape or ()) for slot in (0, 2))
    is_fed = node.input(0).producer is None and node.input(0).const is None
    return name in updates - buffer and not is_fed


def baked_batch(
    inference: Inference,
    fresh: Callable[[], Model],
    shapes: Mapping[str, Shape | None],
    name: str,
    sure: bool,
) -> int | None:
    """Returns the size at which the dim `name` is baked inside the model, or None if its rows check out.

    `inference` is of the model at `shapes`. Unless the user is `sure` that the rows are meant to be
    apart, only a Reshape or a Resize to a leading 1 counts as evidence.
    """
    axes = {
        key: shape.index(symbol(name)) for key, shape in shapes.items() if shape and symbol(name) in shape
    }

    def trouble(rows: int) -> Node | None:
        """The first node that does not keep `rows` rows apart."""
        try:
            free_batch(infer(fresh(), substituted(shapes, {name: rows})), f"{name} rows", rows, axes)
        except (CannotBatch, NodeError) as error:
            return error.at
        except (NeedsOpset, ScaledByBatch):
            pass
        return None

    def fails(rows: int) -> bool:
        try:
            infer(fresh(), substituted(shapes, {name: rows}))
        except NodeError:
            return True
        return False

    allowed = allowed_sizes(inference, name)
    if allowed.high is not None:
        # A range such as 1 to 2 comes from a baked 2 that a lone row broadcasts against.
        is_lone = allowed.high == allowed.low or (sure and allowed.high == 2)
        return allowed.high if is_lone or trouble(allowed.high) is None else None
    if 1 in allowed and any(_folds_rows_into_minus_one(node, name) for node in inference.model.graph.walk()):
        return 1
    probe = next((rows for rows in _PROBES if rows in allowed), allowed.low)
    node = trouble(probe)
    if node is not None and sure and not _has_literal_size(node):
        node = next((other for other in inference.model.graph.walk() if _overwrites(other, name)), node)
    if node is None or not (leading_size(node) == 1 or (sure and _has_literal_size(node))):
        return None
    literals = [size for size in _constant_target(node) if isinstance(size, int) and size > 1 and sure]
    candidates = [
        n for n in range(2, _LARGEST_BAKED + 1) if n in allowed and any(not size % n for size in literals)
    ]
    runs_at_one = 1 in allowed and not fails(1)
    if runs_at_one and leading_size(node) == 1:
        return 1
    baked = next((rows for rows in candidates[:_MAX_TRIED] if trouble(rows) is None), None)
    if baked is None or not runs_at_one:
        return 1 if runs_at_one else baked
    row = [dim for dim in node.input(0).info.shape or () if dim != probe]
    if any(product(row[:end]) == leading_size(node) for end in range(1, len(row) + 1)):
        raise Refusal(
            f"cannot tell whether {node} was exported at batch 1 or {baked}",
            node=str(node),
            hint=f"say which, with --traced-at {name}=SIZE",
        )
    return baked
