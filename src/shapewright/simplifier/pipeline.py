"""`simplify`: resolve, discard the shape arithmetic, rewrite, and emit the sizes afresh."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ..builder import CONDITIONS_KEY, against_emptiness, place_guards, record_conditions
from ..builder.builder import Builder
from ..builder.constants import pool_constants, sort_constants
from ..builder.dim_formulas import recipes
from ..builder.editing import drop_dead
from ..dims import Condition, Shape
from ..graph import Graph, Model, Node
from ..inference import Inference, declare, start, taken_branch
from ..inference.conditions import implied
from ..onnx_file import inline_functions, paused_gc
from . import rules  # noqa: F401 (fills the table of rewrites)
from .common_subexpressions import CommonSubexpressions
from .constant_folding import Folder
from .driver import Driver
from .hidden_shapes import hide_shapes
from .local_weights import localize_weights
from .resolve import resolve, runnable
from .rewrite_builder import RewriteBuilder
from .rounding import Roundings
from .size_nodes import lower
from .table import FOLD_CONSTANTS, MERGE_DUPLICATES

_MAX_ROUNDS = 8


def simplified(
    model: Model, kept: list[Condition], shapes: Mapping[str, Shape | None] | None = None
) -> Inference:
    """Simplifies `model` in place and makes it ready to save. It goes on failing outside `kept`."""
    inference = simplify(model, shapes)
    # Given symbolic shapes, onnxruntime makes fusions that are slower on the CPU.
    model.states_symbols = False
    if kept:
        place_guards(inference, kept, against_emptiness(kept), is_stale=True)
    if CONDITIONS_KEY in model.metadata:
        record_conditions(model, inference.conditions())
    declare(model, inference.facts.opaque)
    return inference


def simplify(model: Model, shapes: Mapping[str, Shape | None] | None = None) -> Inference:
    """Edits `model` in place. With `shapes` for its inputs, the result need only be right for those."""
    with paused_gc():
        inline_functions(model)
        spent = 0.0
        for _ in range(_MAX_ROUNDS):
            folder = Folder(spent, Roundings(model.graph))
            inference, reveals_more = _round(model, shapes, folder)
            spent = folder.spent
            if not reveals_more:
                break
        hide_shapes(inference)
        localize_weights(model)
    return inference


def _round(model: Model, shapes: Mapping[str, Shape | None] | None, folder: Folder) -> tuple[Inference, bool]:
    """Simplifies once, and returns also whether another round may find more, which is rare."""
    graph, skip = model.graph, model.skipped
    driver = Driver(folder.tensors, skip)
    model.tidy()  # what a dead node needs of the sizes must not count as known
    pool_constants(model)
    inference = start(model, shapes)
    resolve(Builder(inference, graph), folder, CommonSubexpressions(merges=MERGE_DUPLICATES not in skip))
    if any(len(condition.options) > 1 for condition in inference.facts.conditions.values()):
        for relation in implied(inference.facts):
            inference.facts.assume(relation)
    inference.settle(graph)

    folded = {} if FOLD_CONSTANTS in skip else folder.worth_storing(graph)
    old_ways = recipes(graph.nodes, inference.facts)
    # A subgraph's results were inferred before its constants were computed.
    folds_inside = bool(folded and folded.keys() - {value for node in graph.nodes for value in node.outputs})
    draft = RewriteBuilder(inference, graph)
    draft.share_constants()
    draft.detach(folded, set())
    drop_dead(graph)
    changed = driver.run(draft)
    drop_dead(graph)

    graph.initializers = [value for value in graph.initializers if value.uses]
    model.free_unused_names()
    build = Builder(inference, graph)
    build.share_constants()
    build.follow(draft)
    build.recall(old_ways)
    lower(build)
    model.tidy()
    sort_constants(graph)
    decided = any(node.op == "If" and taken_branch(node) for node in _reached(build, graph))
    return inference, (changed and driver.reveals_more) or folds_inside or decided or folder.stopped_short


def _reached(build: Builder, graph: Graph) -> Iterator[Node]:
    """The nodes that hold subgraphs, wherever inference went."""
    for node in graph.nodes:
        if node.graphs:
            yield node
            for inner in runnable(build, node.graphs.values()):
                yield from _reached(build, inner)
