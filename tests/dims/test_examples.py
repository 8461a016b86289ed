"""What the algebra must prove, how it prints, and its limits."""

import random
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from itertools import pairwise

import pytest

from shapewright.dims import (
    Condition,
    Domain,
    Facts,
    at_most,
    equal,
    evaluate,
    multiple,
    nearest_sizes,
    parse_dim,
    product,
    simplified,
    symbol,
    unequal,
)
from shapewright.dims.expr import combine
from shapewright.errors import ShapeError, TooComplex, UsageError

a, b, h, w = map(symbol, "abhw")


def halved(size, times):
    """Convolutions of kernel 3, padding 1 and stride 2."""
    return reduce(lambda n, _: (n + 2 - 3) // 2 + 1, range(times), size)


def knowing(*relations):
    facts = Facts()
    for relation in relations:
        facts.require(relation)
    return facts


def asked(*relations):
    return [Condition((relation,), f"node {index}") for index, relation in enumerate(relations)]


@pytest.mark.parametrize(
    ("dim", "text"),
    [
        (halved(h, 5), "(h + 31)//32"),
        ((h // 3 + w) // 4, "(h + 3*w)//12"),
        ((h - 3) // 2 + 1, "(h - 1)//2"),
        ((4 * h + 2) // 8, "h//2"),
        (h - 2 * (h // 2), "h % 2"),
        (a % b, "a % b"),
        (a * b // b, "a"),
        (5 - h // 2, "5 - h//2"),
        (-(h // 2), "-(h//2)"),
        (16 * (h - 2) * (w - 2), "16*(h - 2)*(w - 2)"),
        (b * (h // 2 - 1) * (w // 2 - 1), "b*(h//2 - 1)*(w//2 - 1)"),
        (parse_dim("batch*(past + seq)"), "batch*(past + seq)"),
        (2 * symbol("batch size") + symbol("3"), "(3) + 2*(batch size)"),
    ],
)
def test_expressions_print_short(dim, text):
    assert str(dim) == text


@pytest.mark.parametrize(
    ("known", "claim", "verdict"),
    [
        ([], at_most(h // 2, h), True),
        ([], at_most(h, 32 * halved(h, 5)), True),
        ([], at_most(a % b, b - 1), True),
        ([], equal(2 * h, 2 * w + 1), False),
        ([], at_most(1, h), None),
        ([at_most(a, b)], at_most(4 * a, 4 * b + h), True),
        ([at_most(a + b, 512)], at_most(a, 512), True),
        ([at_most(1, a * b)], unequal(a, 0), True),
        ([at_most(1, (h - 5) // 2)], at_most(7, h), True),
        ([multiple(h, 32)], multiple(h, 4), True),
        ([multiple(h, 32)], equal(2 * halved(h, 5), halved(h, 4)), True),
        ([multiple(h, 4)], multiple(h, 8), None),
        ([equal(h % 2, 1)], equal(2 * halved(h, 1), h + 1), True),
        ([multiple(w, 2), at_most(w, 9), equal(w, h)], equal(2 * (h // 2), w), True),
    ],
)
def test_proofs(known, claim, verdict):
    assert knowing(*known).decide(claim) is verdict


def test_a_choice_of_conditions_proves_neither():
    facts = Facts()
    facts.require(equal(b, 0), equal(h, 3))
    assert facts.eq(h, 3) is None


def test_an_impossible_condition_is_an_error():
    with pytest.raises(ShapeError, match="needs a match: h == 3 is false"):
        knowing(at_most(4, h)).require(equal(h, 3), what="a match")


def test_a_branch_keeps_its_conditions_to_itself():
    facts = knowing(at_most(2, a))
    branch = facts.branch()
    for relation in multiple(h, 2), equal(a, b), at_most(w + h, 9):
        branch.require(relation)
        assert (branch.decide(relation), facts.decide(relation)) == (True, None)
    assert branch.lower(a) == 2 and len(facts.conditions) == 1


def test_a_fresh_size_stays_under_its_bound_and_never_replaces_an_input():
    facts = Facts()
    found = facts.fresh(at_most=a * b)
    assert facts.min(found, a * b + h) == found
    assert facts.require_equal(found, h) == facts.simplify(found) == h


def test_of_equal_sizes_the_earliest_is_kept_however_long_the_chain():
    facts = Facts()
    sizes = [facts.fresh() for _ in range(400)]
    for earlier, later in reversed(list(pairwise(sizes))):
        facts.require_equal(earlier, later)
    assert facts.simplify(sizes[-1]) == sizes[0]


def test_repeated_slices_stay_flat():
    facts = Facts()
    assert str(reduce(lambda size, _: facts.max(size - 1, 0), range(100), h)) == "max(h - 100, 0)"


def test_a_proof_with_millions_of_cases_is_given_up():
    groups = [[symbol(f"s{i}_{j}") for j in range(45)] for i in range(4)]
    least, most = (sum(combine(kind, group) for group in groups) for kind in ("min", "max"))
    assert Facts().le(least, most) is not False


def test_a_unet_asks_for_one_multiple():
    joins = asked(*[equal(2 * halved(h, n + 1), halved(h, n)) for n in range(5)], at_most(1, h // 32))
    assert list(map(str, simplified(joins))) == ["h % 32 == 0"]


def test_a_detector_that_joins_from_stride_4_takes_the_four_sizes_up_to_a_multiple():
    joins = asked(*[equal(2 * halved(h, n + 1), halved(h, n)) for n in (2, 3, 4)])
    domain = Domain.of("h", joins)
    assert [n for n in range(1, 100) if n in domain] == [32 * k - i for k in (1, 2, 3) for i in (3, 2, 1, 0)]
    assert list(map(str, simplified(joins))) == ["(h + 3) % 32 <= 3"]
    assert nearest_sizes(joins, {"h": 100}) == {"h": [96, 125]}


def test_options_for_empty_tensors_go_and_the_asker_stays():
    conditions = [Condition((equal(b, 0), multiple(h, 7)), "windows"), *asked(at_most(1, h // 7))]
    assert simplified(conditions) == [Condition((multiple(h, 7),), "windows")]


def test_conditions_that_no_size_meets_are_kept_as_asked():
    assert simplified(asked(equal(b, 2), equal(b, 3))) == asked(equal(b, 2), equal(b, 3))


@pytest.mark.parametrize(
    ("relations", "sizes", "nearest"),
    [
        ([equal(h, a + b)], {"h": 1, "a": 90_000, "b": 1}, {"h": [90_001], "a": [], "b": []}),
        ([at_most(h, 512), multiple(h, 8)], {"h": 10**9}, {"h": [512]}),
        ([multiple(h * h, 9), at_most(10**6, h)], {"h": 5}, {"h": [10**6 + 2]}),
        ([multiple(h, 16000)], {"h": 100}, {"h": [16000]}),
        ([multiple(h, 8), multiple(w, 8)], {"h": 9, "w": 8}, {"h": [8, 16]}),
    ],
)
def test_nearest_sizes_however_far(relations, sizes, nearest):
    assert nearest_sizes(asked(*relations), sizes) == nearest


@pytest.mark.parametrize(
    "grow",
    [
        lambda x, n: x * (symbol(f"s{n}") + 1),
        lambda x, n: x * x,
        lambda x, n: x * 1000,
        lambda x, n: x // 1000,
        lambda x, n: x % symbol(f"s{n}"),
        lambda x, n: combine("min", [2 * x + 1, b]),
    ],
)
def test_growth_ends_in_a_refusal_and_all_before_it_is_usable(grow):
    dims = [h + 2]
    with pytest.raises(TooComplex):
        for n in range(1000):
            dims.append(grow(dims[-1], n))
    sizes = dict.fromkeys(dims[-1].symbols, 3)
    facts = knowing(at_most(h, 2**62))
    assert facts.lower(dims[-1]) <= eval(str(dims[-1]), {}, sizes) <= facts.upper(dims[-1])


def test_bounds_survive_products_too_large_for_a_float():
    assert knowing(at_most(2**62, h)).le(10**70, product([h] * 30) * w + product([h] * 30)) is True


def test_threads_share_one_object_per_expression():
    with ThreadPoolExecutor(4) as pool:
        built = list(pool.map(lambda _: [(symbol(f"t{n}") + n) // 7 for n in range(300)], range(4)))
    assert all(each == built[0] for each in built)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "ends too soon"),
        ("(h", "not closed"),
        ("h/2", "unexpected '/'"),
        ("1.5", "unexpected '1.5'"),
        ("h//(w - w)", "divides by zero"),
        ("open('x')", "unexpected"),
        ("9" * 900, "64 bits"),
        ("*".join(["9" * 18] * 40), "64 bits"),
        ("9" * 5000, "longer than"),
        ("(" * 400 + "h" + ")" * 400, "nests"),
        ("-" * 900 + "h", "nests"),
    ],
    ids=lambda text: text[:16],
)
def test_bad_text_names_its_fault(text, cause):
    with pytest.raises(UsageError, match=cause):
        parse_dim(text)


def test_any_text_is_refused_or_means_what_it_does_in_python():
    rng = random.Random(0)
    tokens = [*"hhww0237+-*%(),/.é²\0", "//", "min(", "max(", "9" * 18]
    sizes, read = {"h": 5, "w": 12, "é": 2}, 0
    for _ in range(20_000):
        text = " ".join(rng.choices(tokens, k=rng.randint(1, 7)))
        try:
            dim = parse_dim(text)
            expected = eval(text, {}, sizes)
        except (UsageError, ZeroDivisionError, TypeError):  # Python has no min of one number
            continue
        read += 1
        assert evaluate(dim, sizes) == expected, text
    assert read > 500
