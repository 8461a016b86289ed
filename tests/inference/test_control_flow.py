import pytest
from inferring import Inferred

from shapewright import ShapeError

SIZES = range(1, 8)


def branching(then, otherwise, test="c = Greater(n, four)", inputs=""):
    return Inferred(f"""(float[n] x{inputs}) => (float[] y)
        <int64 four = {{4}}, int64[1] three = {{3}}, int64[2] pairs = {{-1, 2}}, int64[1] flat = {{-1}}> {{
        n = Size(x)
        {test}
        y = If(c) <then_branch = t () => (float[] a) {{ {then} }},
                   else_branch = e () => (float[] b) {{ {otherwise} }}>
    }}""")


def test_branches_that_agree_give_their_shape():
    assert branching("a = Neg(x)", "b = Abs(x)").check(n=SIZES).shape() == "[n]"


def test_branches_that_differ_give_a_size_that_follows_the_condition():
    inferred = branching("a = Concat<axis=0>(x, x)", "b = Abs(x)").check(n=SIZES)
    assert not inferred.inference.facts.opaque


def test_truncating_in_one_branch_gives_a_minimum():
    cut = "z = Constant<value_ints=[0]>() e = Constant<value_ints=[4]>() a = Slice(x, z, e)"
    assert branching(cut, "b = Abs(x)").check(n=SIZES).shape() == "[min(n, 4)]"


def test_a_condition_inside_a_branch_holds_only_when_it_is_taken():
    inferred = branching("p = Reshape(x, pairs) a = Reshape(p, flat)", "b = Abs(x)").check(n=range(1, 12))
    assert inferred.conditions


def test_a_branch_that_cannot_run_becomes_a_condition():
    inferred = branching("a = Reshape(x, three)", "b = Abs(x)").check(n=SIZES)
    assert inferred.conditions == ["n <= 4"]
    assert len(inferred.inference.scopes) == 1


def test_an_equality_is_known_inside_its_branch():
    inferred = branching("a = Abs(x)", "b = Reshape(x, three)", test="e = Equal(n, four) c = Not(e)")
    assert inferred.check(n=SIZES).conditions == ["n != 4"]


def test_a_condition_that_depends_on_data_gives_a_fresh_size_and_keeps_what_both_branches_need():
    regroup = "{0}2 = Reshape(x, pairs) {0}1 = Reshape({0}2, flat) "
    then, otherwise = regroup.format("a") + "a = Concat<axis=0>(a1, x)", regroup.format("b") + "b = Abs(b1)"
    inferred = branching(then, otherwise, test="", inputs=", bool c").check(n=SIZES)
    assert (inferred.shape(), inferred.conditions) == ("[if_0]", ["n % 2 == 0"])


def test_an_if_whose_branches_both_fail_is_refused():
    with pytest.raises(ShapeError, match="Reshape"):
        branching("a = Reshape(pairs, three)", "b = Reshape(pairs, three)")


def looping(body, limit="trips", going="go = Identity(c)"):
    return Inferred(f"""(float[n, 2] x, float[k] steps) => (float[] y, float[] each)
        <bool yes = {{1}}, int64[1] zero = {{0}}, int64[1] one = {{1}}, float ten = {{10}}> {{
        trips = Size(steps)
        y, each = Loop({limit}, yes, x) <body = b (int64 i, bool c, float[] state)
            => (bool go, float[] next, float[] seen) {{ {body} {going} }}>
    }}""")


def test_a_loop_keeps_a_steady_shape_and_stacks_by_its_trip_count():
    inferred = looping("next = Add(state, x) seen = Neg(next)").check(n=[1, 3], k=[1, 4])
    assert (inferred.shape(), inferred.shape("each")) == ("[n, 2]", "[k, n, 2]")


def test_a_carried_size_that_grows_by_a_step_is_summed():
    inferred = looping("next = Concat<axis=0>(state, x) seen = ReduceSum(next, zero)").check(
        n=[1, 3], k=[1, 4]
    )
    assert (inferred.shape(), inferred.shape("each")) == ("[k*n + n, 2]", "[k, 1, 2]")


def test_a_carried_size_that_doubles_is_fresh():
    inferred = looping("next = Concat<axis=0>(state, state) seen = Neg(x)").check(n=[1, 3], k=[1, 4])
    assert inferred.values["y"].info.shape[0].name in inferred.inference.facts.opaque
    assert inferred.values["next"].info.shape[1] == 2


def test_a_loop_that_ends_on_data_has_a_bounded_trip_count():
    going = "total = ReduceSum<keepdims=0>(next) go = Less(total, ten)"
    inferred = looping("next = Add(state, x) seen = Neg(x)", going=going).check(n=[1, 3], k=[1, 9])
    trips = inferred.values["each"].info.shape[0]
    assert str(inferred.inference.facts.opaque[trips.name][1]) == "k"


def test_a_size_that_depends_on_the_turn_does_not_leak():
    body = "end = Unsqueeze(i, zero) next = Slice(x, zero, end) seen = Neg(x)"
    inferred = looping(body).check(n=[1, 3], k=[1, 4])
    assert "turn" not in inferred.shape()


def test_what_a_body_asks_of_the_inputs_is_a_condition():
    body = "next = Neg(state) seen = Squeeze(x, zero)"
    assert looping(body).check(n=[1, 2], k=[1, 3]).conditions == ["n == 1"]


def test_a_loop_over_rows_must_stay_inside_them():
    inferred = looping("next = Neg(state) seen = Gather(x, i)").check(n=[1, 2, 3], k=[1, 2, 3])
    assert inferred.conditions == ["k <= n"]


def test_tensors_collected_in_a_sequence_are_counted():
    inferred = Inferred("""(float[n, 2] x, float[k] steps) => (float[] y) <bool yes = {1}> {
        trips = Size(steps)
        empty = SequenceEmpty()
        all = Loop(trips, yes, empty) <body = b (int64 i, bool c, seq(float[]) s)
            => (bool go, seq(float[]) t) {
            go = Identity(c)
            t = SequenceInsert(s, x)
        }>
        y = ConcatFromSequence<axis=0>(all)
    }""")
    assert inferred.check(n=[1, 3], k=[1, 4]).shape() == "[k*n, 2]"


def test_tensors_of_a_sequence_that_differ_share_no_size():
    inferred = Inferred("""(float[n] a, float[m] b, int64 i, int64 j) => (float[] y, float[] z) {
        s = SequenceConstruct(a, b)
        y = SequenceAt(s, i)
        z = SequenceAt(s, j)
    }""")
    assert len({inferred.shape("y"), inferred.shape("z"), "[n]", "[m]"}) == 4


def test_splitting_to_a_sequence_and_stacking_it_again():
    inferred = Inferred("""(float[n, m] x) => (float[] y) {
        s = SplitToSequence<keepdims=0>(x)
        t = SequenceMap(s) <body = b (float[] row) => (float[] twice) { twice = Concat<axis=0>(row, row) }>
        y = ConcatFromSequence<axis=1, new_axis=1>(t)
    }""")
    assert inferred.check(n=[1, 3], m=[2, 5]).shape() == "[2*m, n]"


def test_scan_slices_and_stacks_along_its_axes():
    inferred = Inferred("""(float[n] start, float[m, t] x) => (float[] last, float[] y) {
        last, y = Scan(start, x) <num_scan_inputs=1, scan_input_axes=[1], scan_output_axes=[-1],
            body = b (float[] s, float[] column) => (float[] next, float[] seen) {
                next = Add(s, column)
                seen = Neg(next)
            }>
    }""")
    inferred.check(n=[1, 2, 3], m=[1, 2, 3], t=[2])
    assert inferred.shape("last") == "[n]"


def test_deeply_nested_loops_are_not_inferred_an_exponential_number_of_times():
    body = "out0 = Concat<axis=0>(in0, in0)"
    for level in range(1, 25):
        inner = level - 1
        body = f"""out{level} = Loop(trips, yes, in{level}) <body = b (int64 i{inner}, bool c{inner},
            float[] in{inner}) => (bool go{inner}, float[] out{inner}) {{
            go{inner} = Not(c{inner}) {body} }}>"""
    inferred = Inferred(f"(float[n, 2] in24, int64 trips, bool yes) => (float[] out24) {{ {body} }}")
    assert inferred.values["out24"].info.shape[1] == 2
    assert len(inferred.inference.facts.opaque) < 2000
