"""Whether a model runs at the sizes asked about, and if not, where and why it fails."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from ..dims import Condition, Dim, Domain, Expr, Shape, nearest_sizes, substitute
from ..errors import ShapeError
from ..graph import Info, Model, Node, Value
from ..inference import Inference, NodeError, infer, names_in, substituted
from .asking import Question, all_hold, closest
from .naming import Naming
from .walking import dims_with, path_to, walk
from .wording import Rule, first_few, rules

_MAX_OPERANDS = 16
_MAX_ELEMENTS = 8
_UNEQUAL = re.compile(r"(?:(?<=broadcast)|(?<=sizes)): (\d+) == (\d+)( or \d+ == 1)* is false$")


class Operand(NamedTuple):
    name: str
    shape: Shape | None
    expression: Shape | None
    values: Shape | None
    """The elements of a shape tensor."""
    value_expression: Shape | None
    node: str


class Hop(NamedTuple):
    op: str
    """Empty at the input."""
    node: str
    tensor: str
    axis: int | None
    size: Dim
    expression: Dim


class Path(NamedTuple):
    dim: str
    operand: str
    hops: list[Hop]


class Failure(NamedTuple):
    node: str
    message: str
    operands: list[Operand]
    needs: list[Condition]
    """What the node asks of the input dims, and does not get."""
    paths: list[Path]


class Verdict(NamedTuple):
    works: bool | None
    """None if no node is known to fail, but some op has no rule."""
    question: Question
    fixed: list[str]
    """For each axis that the file fixes at another size, a sentence."""
    failure: Failure | None = None
    broken: Sequence[Rule] = ()
    nearest: Mapping[str, list[int]] = {}
    """For each dim at fault, the closest valid sizes below and above."""
    closest: dict[str, int] | None = None
    """Sizes near those asked about at which the file runs."""
    remaining: Sequence[Rule] = ()
    """What the dims that were given no size must meet."""
    outputs: Mapping[str, Shape | None] = {}


def judge(own: Inference, naming: Naming, question: Question) -> Verdict:
    """`own` is the inference at the file's own shapes."""
    fixed = _fixed_axes(naming, question)
    model = own.model.copy()
    try:
        inference = infer(model, question.wanted)
    except NodeError as error:
        return _failed(own, naming, question, fixed, model, error)
    if fixed:
        return Verdict(False, question, fixed)
    conditions = inference.conditions()
    if conditions and (completed := _doomed(own, naming, question)):
        return judge(own, naming, completed)
    open_rules = rules(names_in(question.wanted), conditions)
    return Verdict(
        None if inference.unknown_ops else True,
        question,
        fixed,
        remaining=[rule for rule in open_rules if rule.conditions],
        outputs={port.name: v.info.shape for port, v in zip(model.graph.ports, model.graph.outputs)},
    )


def _general_conditions(own: Inference, naming: Naming, question: Question) -> list[Condition]:
    if question.general == naming.own:
        return own.conditions()
    with suppress(NodeError):  # the user's own expressions may work at no size
        return infer(own.model.copy(), question.general).conditions()
    return []


def _doomed(own: Inference, naming: Naming, question: Question) -> Question | None:
    """If the sizes given fail whatever the other dims are, the question with a size for those too."""
    conditions, given = _general_conditions(own, naming, question), question.sizes
    others = [name for name in names_in(question.wanted) if name not in given]
    left = [condition.substituted(given) for condition in conditions]
    domains = [Domain.of(name, [c for c in left if c.symbols == {name}]) for name in others]
    possible = all(domain is None or domain.remainders or domain.extras for domain in domains)
    if not others or (possible and all_hold(conditions, given)):
        return None
    sizes = closest(conditions, {name: naming.typical(name) for name in others} | given, given)
    sizes = {name: sizes[name] for name in names_in(question.general)}
    return question._replace(wanted=substituted(question.wanted, sizes), sizes=sizes)


def _fixed_axes(naming: Naming, question: Question) -> list[str]:
    places: dict[tuple[Dim, Dim], list[str]] = {}
    for key, axis in question.unfixed:
        name, size = ((shapes[key] or ())[axis] for shapes in (naming.named, naming.own))
        places.setdefault((name, size), []).append(f"{key}[{axis}]")
    return [f"the file fixes {name} at {size}, in {first_few(axes)}" for (name, size), axes in places.items()]


def _failed(
    own: Inference, naming: Naming, question: Question, fixed: list[str], model: Model, error: NodeError
) -> Verdict:
    sizes, failure = question.sizes, _failure(model, question, error)
    if fixed:
        return Verdict(False, question, fixed, failure)
    conditions = _general_conditions(own, naming, question)
    broken = [rule for rule in rules(sizes, conditions) if not all_hold(rule.conditions, sizes)]
    nearest = {name: near for name, near in nearest_sizes(conditions, sizes).items() if near}
    near = closest(conditions, sizes)
    found = near != sizes and all_hold(conditions, near)
    return Verdict(False, question, fixed, failure, broken, nearest, near if found else None)


def _failure(model: Model, question: Question, error: NodeError) -> Failure:
    """The values of `model` hold their infos at the sizes that failed."""
    node, sizes = error.at, question.sizes
    infos, checks = walk(model, question.general)
    needs = [c for _, c in checks if c.node == str(node) and not all_hold([c], sizes)]
    values = list(dict.fromkeys([value for value in node.inputs if value is not None]))[:_MAX_OPERANDS]
    operands = [_operand(value, infos[value]) for value in values]
    blamed = frozenset[str]().union(*[condition.symbols for condition in needs]) or sizes.keys()
    compared = {side for c in needs for left, _, right in c.options for side in (left, right)}
    paths = []
    for name in [name for name in sizes if name in blamed]:
        for value in values:
            if dims := dims_with(name, infos[value]):
                steps = path_to(value, max(dims, key=compared.__contains__), name, infos)
                paths.append(
                    Path(name, value.name, [_hop(*step, infos[step.value], sizes) for step in steps])
                )
    message = _UNEQUAL.sub(r", but gets \1 and \2", error.message.removeprefix(f"{node}: "))
    return Failure(str(node), message, operands, needs, paths)


def _operand(value: Value, general: Info) -> Operand:
    source = str(value.producer) if value.producer and value.const is None else ""
    return Operand(value.name, value.info.shape, general.shape, _sizes(value.info), _sizes(general), source)


def _sizes(info: Info) -> Shape | None:
    """The elements of a short vector of integers."""
    sizes = tuple([item for item in info.data or () if isinstance(item, int | Expr)])
    return sizes if info.shape in ((), (len(sizes),)) and 0 < len(sizes) <= _MAX_ELEMENTS else None


def _hop(node: Node | None, value: Value, dim: Dim, info: Info, sizes: Mapping[str, int]) -> Hop:
    axis = info.shape.index(dim) if info.shape and dim in info.shape else None
    size = dim
    with suppress(ShapeError):
        size = substitute(dim, sizes)
    return Hop(node.op_type if node else "", str(node or ""), value.name, axis, size, dim)
