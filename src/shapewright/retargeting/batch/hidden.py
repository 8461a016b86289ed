"""Finds a batch that a file names on its inputs and yet bakes inside."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from ...builder import NeedsOpset
from ...dims import Shape, product, symbol, symbols_of
from ...errors import Refusal
from ...graph import Model, Node, Scalar, dtypes
from ...inference import Inference, NodeError, allowed_sizes, infer, substituted
from .choosing import Stuck
from .freeing import free_batch

HOLD_SIZES = frozenset(
    ["Reshape", "Resize", "Squeeze", "Expand", "Slice", "Gather", "GatherND", "ScatterND", "Concat", "Loop"]
)
_MAY_HOLD_SIZES = frozenset(["GatherElements", "ScatterElements", "TopK", "RoiAlign", "Split", "Tile"])
_TARGETS = {"Reshape": 1, "Resize": 3}
_LARGEST_BAKED = 256
_MAX_TRIED = 12
_PROBES = (7, 6, 4, 12, 8, 16)


def _constant_target(node: Node) -> list[Scalar]:
    sizes = node.optional_input(_TARGETS[node.op]) if node.op in _TARGETS else None
    if sizes is None:
        return []
    return list(sizes.info.data or () if sizes.const is None else sizes.const.array().ravel().tolist())


def _lead(node: Node) -> int:
    """The number with which a target begins, else 0."""
    first = (_constant_target(node) or [0])[0]
    return max(first, 0) if isinstance(first, int) else 0


def _holds_a_size(node: Node) -> bool:
    """Rather than mixing its rows by its nature, as a sum over them does."""
    if node.op in _TARGETS:
        return bool(_lead(node))
    indices = [x.info for x in node.inputs[1:] if x is not None and (x.const is not None or x.info.known)]
    return node.op in HOLD_SIZES or (
        node.op in _MAY_HOLD_SIZES and any(x.dtype in dtypes.INTEGERS for x in indices)
    )


def may_hide_batch(model: Model) -> bool:
    """A quick look for what would bake a batch and yet run at any size."""
    for node in model.graph.walk():
        target = _constant_target(node)
        if len(target) > 1 and _lead(node) == 1 and (node.op == "Resize" or -1 in target):
            return True
    return False


def _swallows(node: Node, name: str) -> bool:
    """Whether a Reshape's -1 takes the rows, though a 1 stands where they belong."""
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
    """Whether every row is written into one buffer that has no room for rows."""
    if node.op not in ("ScatterND", "ScatterElements") or node.attrs.get("reduction", "none") != "none":
        return False
    buffer, updates = (symbols_of(*node.input(slot).info.shape or ()) for slot in (0, 2))
    is_fed = node.input(0).producer is None and node.input(0).const is None
    return name in updates - buffer and not is_fed


def hidden_batch(
    inference: Inference,
    fresh: Callable[[], Model],
    shapes: Mapping[str, Shape | None],
    name: str,
    sure: bool,
) -> int | None:
    """The size at which the dim `name` is baked inside the model, or None if its rows check out.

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
        except (Stuck, NodeError) as error:
            return error.at
        except NeedsOpset:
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
    if 1 in allowed and any(_swallows(node, name) for node in inference.model.graph.walk()):
        return 1
    probe = next((rows for rows in _PROBES if rows in allowed), allowed.low)
    node = trouble(probe)
    if node is not None and sure and not _holds_a_size(node):
        node = next((other for other in inference.model.graph.walk() if _overwrites(other, name)), node)
    if node is None or not (_lead(node) == 1 or (sure and _holds_a_size(node))):
        return None
    literals = [size for size in _constant_target(node) if isinstance(size, int) and size > 1 and sure]
    candidates = [
        n for n in range(2, _LARGEST_BAKED + 1) if n in allowed and any(not size % n for size in literals)
    ]
    baked = next((rows for rows in candidates[:_MAX_TRIED] if trouble(rows) is None), None)
    runs_at_one = 1 in allowed and not fails(1)
    if baked is None or not runs_at_one:
        return 1 if runs_at_one else baked
    row = [dim for dim in node.input(0).info.shape or () if dim != probe]
    if any(product(row[:end]) == _lead(node) for end in range(1, len(row) + 1)):
        raise Refusal(
            f"cannot tell whether {node} was exported at batch 1 or {baked}",
            node=str(node),
            hint="start from the file as it was exported, with its batch as a number",
        )
    return baked
