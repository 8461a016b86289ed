"""What an op does and what its operands mean, so that no analysis needs a list of op names."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, NamedTuple, cast, get_args

from ..errors import UsageError
from ..graph import Node

Trait = Literal[
    "elementwise",  # each element comes from the matching elements of its broadcast inputs
    "identity",  # it returns its input
    "casts",  # it changes the element type alone
    "regroups",  # the same elements in the same order, in another shape
    "reorders",  # each element once, in another order
    "repeats",  # copies of its input
    "cuts",  # stretches of its input
    "joins",  # its inputs, one after another
    "pads",  # its input, with a border
    "gathers",  # the elements that an index or a condition picks
    "scatters",  # its input, with some elements replaced
    "moves_elements",  # any of the above but the first and the cast: it computes no new number
    "selects",  # each result is one of its operands' elements, chosen by their values
    "adds",  # a sum or a difference of its operands
    "scales",  # a product or a quotient of its operands
    "commutes",  # the order of its inputs does not matter
    "compares",
    "rounds",
    "creates",  # it makes a tensor from sizes
    "counts",  # it makes an arithmetic sequence
    "reads_shape",  # its result depends on its input's shape alone
    "constant",
    "random",  # two runs differ; see also `is_random`
    "reduces",  # it removes axes, or leaves them at size 1
    "sums",  # it adds up along an axis
    "averages",  # it divides by a sum or a count along an axis
    "accumulates",  # a running total along an axis
    "softmax",
    "normalizes",
    "multiplies_matrices",
    "convolves",
    "pools",
    "resamples",
    "recurrent",
    "attends",  # a whole attention, with its softmax
    "quantizes",  # to or from a quantized type
    "scales_by_all_values",  # it quantizes by the range of its whole input
    "finds_positions",  # an integer output holds positions in its input
    "sized_by_values",  # an output's size depends on the data
    "on_sequences",
    "branches",
    "loops",
]
Holds = Literal[
    "data",  # an activation, whose axes may follow a length
    "term",  # data that is added or subtracted
    "factor",  # data that multiplies or divides
    "exponent",
    "limit",  # data that is compared with, or clipped at
    "condition",
    "fill",  # the value of new elements
    "table",  # what an index looks up
    "index",  # positions in a table
    "coordinates",  # positions in an image, as floats
    "mask",  # 0 where a position is left out
    "lengths",  # how many positions each row has
    "state",  # what an earlier call returned: a cache, a hidden state
    "weight",  # learned: none of its axes follows a length
    "quantization",  # a scale or a zero point
    "size",  # the sizes of axes, or counts
    "position",  # a place along an axis
    "ratio",  # new sizes as multiples of the old
    "axis",
    "like",  # only its shape or its type is read
    "setting",  # anything else that does not depend on a length
]

_MOVES = frozenset(
    ["identity", "regroups", "reorders", "repeats", "cuts", "joins", "pads", "gathers", "scatters"]
)
_REPEATS = "..."


class Properties(NamedTuple):
    traits: frozenset[Trait] = frozenset()
    inputs: tuple[Holds, ...] = ()
    repeats_last: bool = False
    """Whether the last of `inputs` stands for all later ones too."""
    attributes: Mapping[str, Holds] = {}
    positive: tuple[int, ...] = ()


PROPERTIES: dict[str, Properties] = {}
_UNDECLARED = Properties()


def describe_op(
    *ops: str,
    traits: str = "",
    inputs: str = "data",
    attributes: Mapping[str, str] | None = None,
    positive: tuple[int, ...] = (),
) -> None:
    """Declares what `ops` do, and what each of their inputs and numeric attributes holds.

    `traits` and `inputs` are words with spaces between, and a last input that ends in "..." repeats.
    `positive` lists the inputs whose values must be above 0.
    """
    named = set(_checked(traits.split(), get_args(Trait), "trait"))
    if not named.isdisjoint(_MOVES):
        named.add("moves_elements")
    operands = _checked(inputs.removesuffix(_REPEATS).split(), get_args(Holds), "operand")
    _checked(list((attributes or {}).values()), get_args(Holds), "operand")
    declared = Properties(
        cast("frozenset[Trait]", frozenset(named)),
        cast("tuple[Holds, ...]", tuple(operands)),
        inputs.endswith(_REPEATS),
        cast("Mapping[str, Holds]", attributes or {}),
        positive,
    )
    PROPERTIES.update(dict.fromkeys(ops, declared))


def _checked(words: list[str], known: tuple[str, ...], kind: str) -> list[str]:
    for word in words:
        if word not in known:
            raise UsageError(f"{word!r} is no kind of {kind}", hint=f"use one of: {', '.join(known)}")
    return words


def has_trait(node: Node, *traits: Trait) -> bool:
    """Returns whether the node's op has any of `traits`. An op that declares nothing has none."""
    return not PROPERTIES.get(node.op, _UNDECLARED).traits.isdisjoint(traits)


def input_holds(node: Node, index: int) -> Holds | None:
    """Returns what the node's input number `index` holds, or None if its op has not declared that."""
    declared = PROPERTIES.get(node.op, _UNDECLARED)
    if index < len(declared.inputs):
        return declared.inputs[index]
    return declared.inputs[-1] if declared.repeats_last else None


def inputs_holding(node: Node, *kinds: Holds) -> list[int]:
    """Returns the indices of the node's given inputs that hold one of `kinds`."""
    given = [index for index, value in enumerate(node.inputs) if value is not None]
    return [index for index in given if input_holds(node, index) in kinds]


def attribute_holds(node: Node, name: str) -> Holds | None:
    """Returns what a numeric attribute holds, or None if the node's op declares nothing at all.

    An op that is declared lists only the attributes that are more than a setting.
    """
    declared = PROPERTIES.get(node.op)
    return None if declared is None else declared.attributes.get(name, "setting")


def needs_positive(node: Node, index: int) -> bool:
    """Returns whether the node fails, or gives no finite result, unless that input is above 0."""
    return index in PROPERTIES.get(node.op, _UNDECLARED).positive
