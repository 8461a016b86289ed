"""The algebra against plain integers: each random recipe is replayed on symbols and on numbers."""

import itertools
import operator
import os
import pickle
import random

import pytest

from shapewright.dims import (
    Condition,
    Domain,
    Expr,
    Facts,
    Relation,
    divide_exactly,
    evaluate,
    nearest_sizes,
    parse_dim,
    simplified,
    substitute,
    symbol,
)
from shapewright.dims.expr import combine
from shapewright.errors import ShapeError, TooComplex

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "300"))
NAMES = "abc"
SYMBOLS = {name: symbol(name) for name in NAMES}
GRID = [dict(zip(NAMES, sizes)) for sizes in itertools.product([0, 1, 2, 3, 4, 6, 9], repeat=3)]
ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv}
ARITHMETIC["%"] = operator.mod
COMPARISONS = {"==": operator.eq, "!=": operator.ne, "<=": operator.le}

seeds = pytest.mark.parametrize("seed", range(2))


def tape(rng, depth, names=NAMES, linear=False, largest=8):
    if depth == 0 or rng.random() < 0.15:
        return rng.choice(names) if rng.random() < 0.7 else rng.randint(-2, largest)
    op = rng.choice(["+", "+", "-", "-", "*", "//", "//", "%", "min", "max"])
    left = tape(rng, depth - 1, names, linear, largest)
    if op in ("*", "//", "%") and (linear or rng.random() < 0.7):
        return op, left, rng.choice([2, 2, 3, 4, 4, 6, 8, -2])
    return op, left, tape(rng, depth - 1, names, linear, largest)


def play(recipe, values):
    if not isinstance(recipe, tuple):
        return values.get(recipe, recipe)
    op, left, right = recipe[0], play(recipe[1], values), play(recipe[2], values)
    if op in ARITHMETIC:
        return ARITHMETIC[op](left, right)
    if isinstance(left, Expr) or isinstance(right, Expr):
        return combine(op, [left, right])
    return min(left, right) if op == "min" else max(left, right)


def attempt(recipe, values):
    try:
        return play(recipe, values)
    except (ZeroDivisionError, ShapeError, TooComplex):
        return None


def drawn(rng, depth, **options):
    while True:
        recipe = tape(rng, depth, **options)
        if (dim := attempt(recipe, SYMBOLS)) is not None:
            return recipe, dim


def samples(recipe, points):
    return [(sizes, value) for sizes in points if (value := attempt(recipe, sizes)) is not None]


def relation(rng, depth=2, **options):
    """A relation with no symbolic divisor, so that it has a value everywhere."""
    while True:
        left, right = tape(rng, depth, **options), tape(rng, rng.randint(0, depth), **options)
        if rng.random() < 0.25:
            left, right = ("%", tape(rng, 1, **options), rng.choice([2, 3, 4, 8])), rng.choice([0, 0, 1])
        if not divides_by_expression(left) and not divides_by_expression(right):
            sign = rng.choice(["==", "==", "<=", "<=", "!="])
            return Relation(play(left, SYMBOLS), sign, play(right, SYMBOLS))


def divides_by_expression(recipe):
    if not isinstance(recipe, tuple):
        return False
    op, left, right = recipe
    risky = op in ("//", "%") and not (isinstance(right, int) and right)
    return risky or divides_by_expression(left) or divides_by_expression(right)


def condition(rng, **options):
    return Condition(tuple(relation(rng, **options) for _ in range(rng.choice([1, 1, 1, 2]))))


def meets(conditions, sizes):
    return all(each.holds(sizes) for each in conditions)


@seeds
def test_a_tape_gives_the_same_value_on_symbols_and_on_integers(seed):
    rng = random.Random(seed)
    for _ in range(3 * ROUNDS):
        recipe, dim = drawn(rng, 4)
        for sizes, value in samples(recipe, rng.sample(GRID, 8)):
            assert evaluate(dim, sizes) == value, (recipe, sizes)
            assert evaluate(substitute(dim, {"a": sizes["a"]}), sizes) == value, (recipe, sizes)


@seeds
def test_text_is_python_and_reads_back(seed):
    rng = random.Random(seed)
    for _ in range(3 * ROUNDS):
        recipe, dim = drawn(rng, 4)
        assert parse_dim(str(dim)) == dim, recipe
        assert pickle.loads(pickle.dumps(dim)) == dim
        for sizes, value in samples(recipe, rng.sample(GRID, 4)):
            assert eval(str(dim), {}, sizes) == value, (recipe, sizes)


@seeds
def test_a_product_divides_back_into_its_factors(seed):
    rng = random.Random(seed)
    for _ in range(ROUNDS):
        (_, a), (_, b) = drawn(rng, 2), drawn(rng, 2)
        assert divide_exactly(a * b, b) == (a if b != 0 else None)
        quotient = divide_exactly(a, b)
        assert quotient is None or quotient * b == a


@seeds
def test_proofs_hold_wherever_the_conditions_do(seed):
    rng = random.Random(seed)
    for _ in range(ROUNDS):
        facts, asked = Facts(), [condition(rng, depth=rng.randint(1, 2)) for _ in range(rng.randint(0, 4))]
        points = [sizes for sizes in GRID if meets(asked, sizes)]
        try:
            for each in asked:
                facts.require(*each.options)
        except ShapeError:
            assert not points, asked
            continue
        assert [sizes for sizes in GRID if meets(facts.conditions.values(), sizes)] == points, asked
        points = rng.sample(points, min(len(points), 12))
        # Questions built from the conditions' own parts are the ones that use what was learnt.
        sides = [side for each in asked for option in each.options for side in option[::2]] or [1]
        parts = {**SYMBOLS, "p": rng.choice(sides), "q": rng.choice(sides)}
        points = [{name: evaluate(dim, sizes) for name, dim in parts.items()} for sizes in points]
        for _ in range(6):
            first, second = tape(rng, rng.randint(1, 3), "abcpq"), tape(rng, rng.randint(0, 2), "abcpq")
            if None in (a := attempt(first, parts), b := attempt(second, parts)):
                continue
            low, high, simple = facts.lower(a), facts.upper(a), facts.simplify(a)
            least, most = facts.min(a, b), facts.max(a, b)
            verdicts = {sign: facts.decide(Relation(a, sign, b)) for sign in COMPARISONS}
            for sizes, x in samples(first, points):
                context = asked, a, b, sizes
                assert low <= x <= high, context
                assert evaluate(simple, sizes) == x, context
                if (y := attempt(second, sizes)) is not None:
                    assert (evaluate(least, sizes), evaluate(most, sizes)) == (min(x, y), max(x, y)), context
                    for sign, verdict in verdicts.items():
                        assert verdict in (None, COMPARISONS[sign](x, y)), (sign, context)


@seeds
def test_broadcast_is_numpys_for_compatible_sizes(seed):
    rng = random.Random(seed)
    for _ in range(ROUNDS):
        facts, known = Facts(), relation(rng, depth=1)
        facts.assume(known)
        dims = [facts.max(drawn(rng, 1, linear=True)[1], 0) for _ in range(3)]
        result = facts.broadcast(facts.broadcast(*dims[:2]), dims[2])
        gap = result - dims[0]
        for sizes in rng.sample(GRID, 40):
            stretched = {evaluate(dim, sizes) for dim in dims} - {1} or {1}
            if len(stretched) == 1 and known.holds(sizes):
                assert {evaluate(facts.simplify(result), sizes), eval(str(result), {}, sizes)} == stretched
                assert facts.lower(gap) <= evaluate(gap, sizes) <= facts.upper(gap)


@seeds
def test_simplified_conditions_allow_the_same_positive_sizes(seed):
    rng = random.Random(seed)
    points = [sizes for sizes in GRID if 0 not in sizes.values()]
    for _ in range(ROUNDS // 2):
        asked = [condition(rng, names=rng.choice(["a", "b", NAMES])) for _ in range(rng.randint(1, 3))]
        short = simplified(asked)
        for sizes in points:
            assert meets(short, sizes) == meets(asked, sizes), (asked, sizes)
        for sizes in rng.sample(points, 3):
            assert all(eval(str(each), {}, sizes) == each.holds(sizes) for each in short)


@seeds
def test_a_domain_holds_exactly_the_sizes_that_meet_its_conditions(seed):
    rng = random.Random(seed)
    regular = 0
    for _ in range(ROUNDS // 2):
        options = {"names": "a", "linear": True, "largest": rng.choice([8, 200]), "depth": rng.randint(1, 3)}
        asked = [condition(rng, **options) for _ in range(rng.randint(1, 2))]
        if (domain := Domain.of("a", asked)) is None:
            continue
        regular += 1
        restated = [Condition(options) for options in domain.conditions("a")]
        for n in [*range(1, 420), *rng.sample(range(420, 9000), 60), *range(10**6, 10**6 + 24)]:
            assert (n in domain) == meets(asked, {"a": n}) == meets(restated, {"a": n}), (asked, n)
    assert regular > ROUNDS // 3


@seeds
def test_nearest_sizes_are_those_that_a_search_finds(seed):
    rng = random.Random(seed)
    for _ in range(ROUNDS // 2):
        asked = [condition(rng, names="aab", largest=40)]
        sizes = {"a": rng.randint(0, 60), "b": rng.randint(1, 9)}
        if meets(asked, sizes) or "a" not in asked[0].symbols:
            continue
        valid = [n for n in range(1, 300) if meets(asked, {**sizes, "a": n})]
        expected = [n for n in valid if n < sizes["a"]][-1:] + [n for n in valid if n > sizes["a"]][:1]
        assert [n for n in nearest_sizes(asked, sizes)["a"] if n < 300] == expected, (asked, sizes)
