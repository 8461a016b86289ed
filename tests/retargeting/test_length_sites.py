"""What each kind of literal stands for: windows, padding, pools, resizes, loops and sizes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from retargeting.exports import IMAGE, SEQ, assert_equal_to_export, assert_fails, image, ints, sequence
from support import floats, model, run

import shapewright as sw

MAP = {"x": [1, "h", "w", 4]}


def made_by(producer, export):
    def exported(*sizes):
        proto = export(*sizes)
        proto.producer_name = producer
        return proto

    return exported


def grades(result):
    return {decision.grade for decision in result.report.decisions}


# Windows


def attention(i, source, window, count, biased):
    nodes = f"""t{i} = Reshape({source}, tokens{i})  k{i} = Transpose<perm=[0,2,1]>(t{i})
        s{i} = MatMul(t{i}, k{i})
        b{i} = Add(s{i}, bias{i})  p{i} = Softmax(b{i})  o{i} = MatMul(p{i}, t{i})"""
    bias = floats(window**2, window**2, seed=i) if biased else np.float32(1)
    return nodes, {f"tokens{i}": ints(count, window**2, 4), f"bias{i}": bias}


def rolled(name, source, by):
    nodes = ""
    for axis in "one", "two":
        nodes += f""" {name}{axis}a = Slice({source}, {by}, end, {axis})
            {name}{axis}b = Slice({source}, zero, {by}, {axis})
            {name}{axis} = Concat<axis={1 + (axis == "two")}>({name}{axis}a, {name}{axis}b)"""
        source = name + axis
    return nodes, source


def block(i, h, w, window, idle, biased, shifted):
    """A residual attention on windows. `idle` names the steps that are kept though they do nothing."""
    rows, columns = -(-h // window), -(-w // window)
    if (h, w) == (window, window) and "cut" not in idle:
        nodes, constants = attention(i, f"x{i}", window, 1, biased)
        return f"{nodes}  m{i} = Reshape(o{i}, map{i})  y{i} = Add(x{i}, m{i})", {
            **constants,
            f"map{i}": ints(1, h, w, 4),
        }
    is_padded, source, nodes = h % window or w % window, f"x{i}", ""
    if is_padded or "pad" in idle:
        nodes, source = f"padded{i} = Pad(x{i}, pads{i})", f"padded{i}"
    more, source = rolled(f"r{i}", source, "one") if shifted else ("", source)
    inner, constants = attention(i, f"w{i}", window, rows * columns, biased)
    nodes += f"""{more}  c{i} = Reshape({source}, cut{i})  w{i} = Transpose<perm=[0,1,3,2,4,5]>(c{i})  {inner}
        g{i} = Reshape(o{i}, grid{i})  u{i} = Transpose<perm=[0,1,3,2,4,5]>(g{i})
        m{i} = Reshape(u{i}, map{i})"""
    more, source = rolled(f"q{i}", f"m{i}", "back") if shifted else ("", f"m{i}")
    if is_padded or "crop" in idle:
        more, source = f"{more}  cropped{i} = Slice({source}, zeros, size{i}, both)", f"cropped{i}"
    return f"{nodes} {more}  y{i} = Add(x{i}, {source})", constants | {
        f"pads{i}": ints(0, 0, 0, 0, 0, -h % window, -w % window, 0),
        f"cut{i}": ints(1, rows, window, columns, window, 4),
        f"grid{i}": ints(1, rows, columns, window, window, 4),
        f"map{i}": ints(1, rows * window, columns * window, 4),
        f"size{i}": ints(h, w),
    }


def pyramid(*idle, windows=(3, 3), biased=False, shifted=False):
    """One level for each of `windows`, each on a map of half the size."""

    def export(h, w):
        constants = {"zero": ints(0), "one": ints(1), "two": ints(2), "back": ints(-1), "end": ints(2**62)}
        constants |= {"zeros": ints(0, 0), "both": ints(1, 2), "ends": ints(2**62, 2**62), "twos": ints(2, 2)}
        body, size = "x0 = Identity(x)", (h, w)
        for i, window in enumerate(windows):
            nodes, own = block(i, *size, window, idle, biased, shifted and min(size) > window)
            body += f"  {nodes}  x{i + 1} = Slice(y{i}, zeros, ends, both, twos)"
            constants |= own
            size = [(side + 1) // 2 for side in size]
        return model(f"(float[1,{h},{w},4] x) => (y) {{ {body}  y = Identity(y{i}) }}", **constants)

    return export


@pytest.mark.parametrize("shifted", [False, True])
@pytest.mark.parametrize("idle", [("pad", "crop"), ("pad",), ("crop",)], ids="+".join)
def test_windows_are_padded_if_the_file_has_a_trace_of_that(idle, shifted):
    export = pyramid(*idle, shifted=shifted)
    result = sw.reshape(export(12, 12), MAP)
    for size in (13, 20), (8, 9), (18, 12):
        assert_equal_to_export(result, export, *size)


def test_windows_that_were_padded_in_the_export_are_padded_at_any_size():
    export = pyramid()
    assert_equal_to_export(sw.reshape(export(13, 14), MAP), export, 12, 19)


def test_windows_with_no_trace_of_padding_need_whole_ones():
    result = sw.reshape(pyramid()(12, 12), MAP)
    assert_equal_to_export(result, pyramid(), 18, 24)
    assert_fails(result, 1, 13, 12, 4)


def test_a_last_map_of_one_window_is_cut_as_the_earlier_ones_are():
    export = pyramid("pad", "crop", "cut")
    result = sw.reshape(export(6, 6), MAP)
    for size in (13, 20), (4, 9):
        assert_equal_to_export(result, export, *size)


@pytest.mark.parametrize("export", [pyramid("pad", "crop", "cut"), pyramid(windows=(3, 3), biased=True)])
def test_a_map_of_one_window_is_cut_beside_a_batch_that_is_free(export):
    result = sw.reshape(sw.reshape(export(6, 6), batch=True), "batch,h,w,4")
    assert_equal_to_export(result, export, 12, 18)


def test_an_uncut_last_map_of_one_window_is_not_taken_for_global_attention():
    with pytest.raises(sw.Refusal, match="whole map or one window"):
        sw.reshape(pyramid(windows=(3, 3, 3))(12, 12), MAP)


def test_an_attention_across_as_many_patches_as_one_has_cells_follows_the_map():
    def export(h, w):
        body, constants = "x0 = Identity(x)", {}
        for i, (rows, columns) in enumerate([(h // 2, w // 2), (h // 4, w // 4)]):
            body += f"""
                c{i} = Reshape(x{i}, cut{i})  t{i} = Transpose<perm=[0,3,5,2,4,1]>(c{i})
                q{i} = Reshape(t{i}, tokens{i})  k{i} = Transpose<perm=[0,2,1]>(q{i})
                s{i} = MatMul(q{i}, k{i})  p{i} = Softmax(s{i})  o{i} = MatMul(p{i}, q{i})
                m{i} = ReduceMean(o{i}, one)  x{i + 1} = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x{i})"""
            constants |= {
                f"cut{i}": ints(1, 2, rows, 2, columns, 2),
                f"tokens{i}": ints(4, rows * columns, 2),
            }
        return image(f"{body}  y = Add(m0, m1)", one=ints(1), **constants)(h, w)

    assert_equal_to_export(sw.reshape(export(8, 8), IMAGE), export, 12, 20)


def test_a_table_of_biases_fixes_the_window_of_a_map_that_was_not_cut():
    export = pyramid(windows=(3, 6), biased=True)
    result = sw.reshape(export(12, 12), MAP)
    for size in (13, 27), (7, 9):
        assert_equal_to_export(result, export, *size)


@pytest.mark.parametrize("assume", [False, True])
def test_a_last_map_of_one_window_has_lost_its_shift_and_cannot_grow(assume):
    export = pyramid("pad", "crop", "cut", windows=(8, 8), shifted=True)
    result = sw.reshape(export(16, 16), MAP, assume=assume)
    assert_equal_to_export(result, export, 11, 14)
    assert_fails(result, 1, 32, 32, 4)


def test_shifted_windows_need_two_on_each_side_unless_assumed():
    export = pyramid("pad", "crop", shifted=True)
    assert_fails(sw.reshape(export(12, 12), MAP), 1, 6, 6, 4)
    assert_equal_to_export(sw.reshape(export(12, 12), MAP, assume=True), export, 6, 6)


def test_a_count_of_windows_that_divides_a_size_that_is_read_follows_the_map():
    export = sequence(
        """a = Reshape(x, cut)  size = Shape<end=1>(a)  rows = Div(size, count)
            to = Concat<axis=0>(rows, count, rest)
           b = Reshape(a, to)  y = MatMul(b, w)""",
        cut=ints(-1, 12),
        count=lambda n: ints(n // 3),
        rest=ints(12),
        w=floats(12, 2),
    )
    assert_equal_to_export(sw.reshape(export(15), SEQ), export, 27)


# Padding


def same(size, kernel, stride=2):
    total = max(kernel - (size % stride or stride), 0)
    return total // 2, total - total // 2


def spelled_same(op, kernel):
    def export(h, w):
        (top, bottom), (left, right) = same(h, kernel), same(w, kernel)
        settings = f"kernel_shape=[{kernel},{kernel}], strides=[2,2], pads=[{top},{left},{bottom},{right}]"
        weight = ", weight" * (op == "Conv")
        return image(f"y = {op}<{settings}>(x{weight})", weight=floats(3, 2, kernel, kernel))(h, w)

    return export


def padded_same(h, w):
    (top, bottom), (left, right) = same(h, 5), same(w, 5)
    pads = ints(0, 0, top, left, 0, 0, bottom, right)
    return image(
        "p = Pad(x, pads)  y = Conv<strides=[2,2]>(p, weight)", pads=pads, weight=floats(3, 2, 5, 5)
    )(h, w)


SAME = {
    "Conv 3": spelled_same("Conv", 3),
    "Conv 5": spelled_same("Conv", 5),
    "MaxPool 2": spelled_same("MaxPool", 2),
    "AveragePool 3": spelled_same("AveragePool", 3),
    "a Pad": padded_same,
}


@pytest.mark.parametrize("name", SAME)
def test_same_padding_from_tensorflow_takes_any_remainder(name):
    result = sw.reshape(made_by("tf2onnx", SAME[name])(12, 12), IMAGE)
    assert grades(result) == {"idiom"}
    assert_equal_to_export(result, SAME[name], 15, 10)


@pytest.mark.parametrize("name", ["Conv 3", "a Pad"])
def test_the_same_padding_from_elsewhere_keeps_its_remainder_until_settled(name):
    export = SAME[name]
    assert_fails(sw.reshape(export(12, 12), IMAGE), 1, 2, 15, 10)
    assert_equal_to_export(sw.reshape(export(12, 12), IMAGE, assume=True), export, 15, 10)
    assert_equal_to_export(
        sw.reshape(export(12, 12), IMAGE, reference=[export(15, 19), export(20, 33), export(31, 24)]),
        export,
        15,
        10,
    )


def test_padding_that_is_not_same_keeps_its_remainder():
    export = image("y = Conv<strides=[2,2], pads=[1,1,0,0]>(x, weight)", weight=floats(1, 2, 3, 3))
    result = sw.reshape(export(8, 8), IMAGE)
    assert_equal_to_export(result, export, 12, 6)
    assert_fails(result, 1, 2, 9, 8)


def up_to_the_skip(factor, around):
    def pads(h, w):
        before = [size % factor // 2 * around for size in (h, w)]
        return ints(0, 0, *before, 0, 0, h % factor - before[0], w % factor - before[1])

    return image(
        f"""p = MaxPool<kernel_shape=[{factor},{factor}], strides=[{factor},{factor}]>(x)  u = Resize(p, , by)
            f = Pad(u, pads)  y = Concat<axis=1>(x, f)""",
        by=np.float32([1, 1, factor, factor]),
        pads=pads,
    )


def test_an_idle_pad_fills_up_to_the_skip_branch():
    export = up_to_the_skip(2, around=False)
    assert_equal_to_export(sw.reshape(export(8, 8), IMAGE), export, 9, 13)


def test_a_pad_that_may_be_centred_holds_where_that_makes_no_difference():
    export = up_to_the_skip(3, around=True)
    result = sw.reshape(export(12, 12), IMAGE)
    assert_equal_to_export(result, export, 13, 16)
    assert_fails(result, 1, 2, 14, 12)
    assert_equal_to_export(sw.reshape(export(14, 14), IMAGE), export, 13, 17)


SEQUENCES = {
    "a pad back to the length before a pool": sequence(
        """t = Transpose<perm=[0,2,1]>(x)  p = AveragePool<kernel_shape=[2], strides=[2]>(t)
           u = Resize(p, , by)  y = Pad(u, pads)""",
        by=np.float32([1, 1, 2]),
        pads=lambda n: ints(0, 0, 0, 0, 0, n % 2),
    ),
    "a pad to whole patches": sequence(
        "t = Transpose<perm=[0,2,1]>(x)  p = Pad(t, pads)  y = Conv<strides=[4]>(p, w)",
        pads=lambda n: ints(0, 0, 0, 0, 0, -n % 4),
        w=floats(3, 4, 4),
    ),
    "a pad to pairs": sequence(
        """p = Pad(x, pads)  a = Slice(p, zero, end, one, two)  b = Slice(p, one, end, one, two)
            y = Mul(a, b)""",
        pads=lambda n: ints(0, 0, 0, 0, n % 2, 0),
        zero=ints(0),
        one=ints(1),
        two=ints(2),
        end=ints(2**62),
    ),
    "a pad to whole chunks that is cropped at the end": sequence(
        """p = Pad(x, pads)  c = Reshape(p, cut)  m = MatMul(c, w)  b = Reshape(m, back)
            y = Slice(b, zero, end, one)""",
        pads=lambda n: ints(0, 0, 0, 0, -n % 4, 0),
        cut=ints(1, -1, 16),
        back=ints(1, -1, 4),
        w=floats(16, 16),
        zero=ints(0),
        one=ints(1),
        end=ints,
    ),
    "a causal convolution from Keras": sequence(
        "p = Pad(x, pads)  t = Transpose<perm=[0,2,1]>(p)  u = Unsqueeze(t, two)  y = Conv(u, w)",
        pads=ints(0, 4, 0, 0, 0, 0),
        two=ints(2),
        w=floats(4, 4, 1, 5),
    ),
    "a relative shift": sequence(
        """t = Transpose<perm=[0,2,1]>(x)  at = Slice(table, first, last, two)  s = MatMul(x, at)
            p = Pad(s, pads)
           a = Reshape(p, skew)  b = Slice(a, one, end, one)  c = Reshape(b, back)  d = Slice(c, zero, n, two)
           own = MatMul(x, t)  y = Add(own, d)""",
        table=floats(1, 4, 99),
        first=lambda n: ints(50 - n),
        last=lambda n: ints(49 + n),
        pads=ints(0, 0, 1, 0, 0, 0),
        skew=lambda n: ints(1, 2 * n, n),
        back=lambda n: ints(1, n, 2 * n - 1),
        n=ints,
        zero=ints(0),
        one=ints(1),
        two=ints(2),
        end=ints(2**62),
    ),
    "a transposed convolution that is told its size": lambda n: sequence(
        f"t = Transpose<perm=[0,2,1]>(x)  y = ConvTranspose<strides=[2], output_shape=[{2 * n}]>(t, w)",
        w=floats(4, 2, 3),
    )(n),
    "a tiled mean": sequence(
        "m = ReduceMean(x, one)  t = Tile(m, times)  y = Sub(x, t)",
        one=ints(1),
        times=lambda n: ints(1, n, 1),
    ),
    "a window function": sequence(
        "h = HannWindow(n)  u = Unsqueeze(h, one)  y = Mul(x, u)", n=np.int64, one=ints(1)
    ),
    "a squeeze with no axes": sequence("y = Squeeze(x)"),
    "a flatten and back": sequence("f = Flatten<axis=2>(x)  y = Reshape(f, to)", to=lambda n: ints(n, 2, 2)),
    "the last position, split off": sequence(
        "y, last = Split<axis=1>(x, parts)", parts=lambda n: ints(n - 1, 1)
    ),
    "a scan": sequence(
        """last, sums = Scan<num_scan_inputs=1, scan_input_axes=[1], scan_output_axes=[1],
               body = b (float[1,4] h, float[1,4] row) => (float[1,4] next, float[1,4] out)
               { next = Add(h, row)  out = Identity(next) }>(start, x)
           y = Reshape(sums, to)""",
        start=np.zeros((1, 4), np.float32),
        to=lambda n: ints(1, n, 2, 2),
    ),
    "a loop with a counter and a limit of its own": sequence(
        """count, y = Loop(n, yes, zero, start) <body = b (int64 i, bool go, int32 t, float[1,4] h)
               => (bool more, int32 later, float[1,4] next) { later = Add(t, one)  more = Less(later, limit)
               row = Gather<axis=1>(x, t)  s = Add(h, row)  next = Tanh(s) }>""",
        n=np.int64,
        limit=np.int32,
        yes=True,
        zero=np.int32(0),
        one=np.int32(1),
        start=floats(1, 4),
    ),
    "a mean from JAX": made_by(
        "jax2onnx", sequence("s = ReduceSum(x, one)  y = Div(s, n)", one=ints(1), n=np.float32)
    ),
}


@pytest.mark.parametrize("name", SEQUENCES)
def test_structure_explains_a_number_on_a_sequence(name):
    result = sw.reshape(SEQUENCES[name](13), SEQ)
    for n in 6, 11, 28:
        assert_equal_to_export(result, SEQUENCES[name], n)


def test_an_idle_pad_that_reaches_the_output_may_have_lost_its_crop():
    export = sequence(
        "p = Pad(x, pads)  c = Reshape(p, cut)  m = MatMul(c, w)  y = Reshape(m, back)",
        pads=ints(0, 0, 0, 0, 0, 0),
        cut=ints(1, -1, 16),
        back=ints(1, -1, 4),
        w=floats(16, 16),
    )
    result = sw.reshape(export(12), SEQ)
    assert_equal_to_export(result, export, 20)
    assert_fails(result, 1, 13, 4)


# Unrolled loops


def unrolled(order, returns="y = Add(x, all)"):
    def export(n):
        steps, last = "", "start"
        for i in order(range(n)):
            steps += f" r{i} = Gather<axis=1>(x, at{i})  s{i} = Add({last}, r{i})  h{i} = Tanh(s{i})"
            last = f"h{i}"
        stack = f"all = Concat<axis=1>({', '.join(f'h{i}' for i in range(n))})  last = Identity({last})"
        indices = {f"at{i}": ints(i) for i in range(n)}
        return sequence(f"{steps}  {stack}  {returns}", start=floats(1, 1, 4), **indices)(n)

    return export


def test_an_unrolled_loop_takes_shorter_inputs():
    result = sw.reshape(unrolled(list)(9), SEQ)
    assert_equal_to_export(result, unrolled(list), 4)
    assert_fails(result, 1, 10, 4)


@pytest.mark.parametrize("export", [unrolled(reversed), unrolled(list, "y = Add(all, last)")])
def test_an_unrolled_loop_that_later_steps_reach_is_refused(export):
    with pytest.raises(sw.Refusal):
        sw.reshape(export(9), SEQ)


# Pools and resizes


def in_bins(x, bins, reduce):
    for axis in 2, 3:
        n = x.shape[axis]
        parts = [x.take(range(b * n // bins, -(-(b + 1) * n // bins)), axis) for b in range(bins)]
        x = np.stack([reduce(part, axis) for part in parts], axis)
    return x


def pools(*kernels):
    nodes = [
        f"p{k} = AveragePool<kernel_shape=[{k},{k}], strides=[{k},{k}]>(x)  f{k} = Flatten(p{k})"
        for k in kernels
    ]
    return image(f"{'  '.join(nodes)}  y = Concat<axis=1>({', '.join(f'f{k}' for k in kernels)})")


def test_the_pools_of_a_pyramid_keep_their_bins():
    x = floats(1, 2, 17, 31)
    expected = np.concatenate([in_bins(x, bins, np.mean).reshape(1, -1) for bins in (1, 2, 3, 6)], 1)
    assert_allclose(run(sw.reshape(pools(24, 12, 8, 4)(24, 24), IMAGE), x=x)[0], expected, atol=1e-5)


def test_a_pyramid_of_doubling_windows_may_be_fixed():
    with pytest.raises(sw.Refusal, match="window or in bins"):
        sw.reshape(pools(16, 8, 4)(32, 32), IMAGE)


def test_an_adaptive_maximum_keeps_its_bins_if_assumed():
    source, x = image("y = MaxPool<kernel_shape=[5,5], strides=[5,5]>(x)")(15, 15), floats(1, 2, 7, 22)
    assert_allclose(run(sw.reshape(source, IMAGE, assume=True), x=x)[0], in_bins(x, 3, np.max))


def pooled_twice(h, w):
    pool = "AveragePool<kernel_shape=[2,2], strides=[2,2]>"
    return image(f"p = {pool}(x)  y = {pool}(p)")(h, w)


def resized(size, shrink):
    first = f"p = MaxPool<kernel_shape=[{shrink},{shrink}], strides=[{shrink},{shrink}]>(x)"
    return image(f'{first}  y = Resize<mode="linear">(p, , , to)', to=lambda h, w: ints(1, 2, *size(h, w)))


IMAGES = {
    "a stack of pools that ends at 2 by 2": pooled_twice,
    "a pool over whole rows": lambda h, w: image(f"y = MaxPool<kernel_shape=[1,{w}]>(x)")(h, w),
    "a head that goes back to the input's size": made_by("pytorch", resized(lambda h, w: (h, w), 3)),
    "a table that is scaled to the map": image(
        'p = Resize<mode="cubic">(table, , by)  y = Add(x, p)',
        table=floats(1, 2, 5, 5),
        by=lambda h, w: np.float32([1, 1, (h + 0.1) / 5, (w + 0.1) / 5]),
    ),
    "a grid that is made for the map": lambda h, w: model(
        f"(float[1,2,{h},{w}] x) => (y) {{ g = AffineGrid(theta, to)  s = GridSample(x, g)  y = Add(x, s) }}",
        opset=20,
        theta=floats(1, 2, 3),
        to=ints(1, 2, h, w),
    ),
    "a hard sigmoid beside a map of 6": image(
        """p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)  g = GlobalAveragePool(p)  a = Add(g, three)
           r = Clip(a, zero, six)  s = Mul(r, sixth)  y = Mul(x, s)""",
        three=np.float32(3),
        zero=np.float32(0),
        six=np.float32(6),
        sixth=np.float32(1 / 6),
    ),
    "the top boxes of two levels": image(
        """p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)  a = Reshape(x, flat)  b = Reshape(p, flat)
           c = Concat<axis=2>(a, b)  y, at = TopK(c, k)""",
        flat=ints(1, 2, -1),
        k=ints(7),
    ),
    "positions that are divided by the side of their map": image(
        "a = Add(x, columns)  b = Div(a, w)  c = Add(x, rows)  d = Div(c, h)  y = Concat<axis=1>(b, d)",
        columns=lambda h, w: np.arange(w, dtype=np.float32),
        rows=lambda h, w: np.arange(h, dtype=np.float32)[:, None],
        w=lambda h, w: np.float32(w),
        h=lambda h, w: np.float32(h),
    ),
}


@pytest.mark.parametrize("name", IMAGES)
def test_structure_explains_a_number_on_an_image(name):
    baked = (8, 8) if "stack" in name else (12, 24)
    assert_equal_to_export(sw.reshape(IMAGES[name](*baked), IMAGE), IMAGES[name], 19, 14)


def test_a_resize_by_two_to_the_size_of_the_input_holds_where_both_agree():
    export = resized(lambda h, w: (h, w), 2)
    result = sw.reshape(export(8, 8), IMAGE)
    assert_equal_to_export(result, export, 12, 6)
    assert_fails(result, 1, 2, 9, 8)


# Guesses


def trips(count):
    return sequence(
        """y = Loop(n, yes) <body = b (int64 i, bool go) => (bool on, float[1,4] out)
           { on = Identity(go)  out = Gather<axis=1>(x, i) }>""",
        n=lambda n: np.int64(count(n)),
        yes=True,
    )


def diagonal(offset):
    return sequence(
        "t = Transpose<perm=[0,2,1]>(x)  s = MatMul(x, t)  y = Trilu(s, k)", k=lambda n: np.int64(offset(n))
    )


def cropped(start, end):
    return sequence(
        "y = Slice(x, start, end, one)",
        one=ints(1),
        start=lambda n: ints(start(n)),
        end=lambda n: ints(end(n)),
    )


UNCLEAR = {
    "all but two trips": trips(lambda n: n - 2),
    "half as many trips": trips(lambda n: n // 2),
    "a centre crop": cropped(lambda n: (n - 10) // 2, lambda n: (n - 10) // 2 + 10),
    "the first five": cropped(lambda n: 0, lambda n: 5),
    "a swap of two axes": sequence(
        "t = Transpose<perm=[0,2,1]>(x)  p = Pad(t, pads)  y = Reshape(p, to)",
        pads=ints(0, 0, 0, 0, 1, 0),
        to=lambda n: ints(1, n, 5),
    ),
    "a count up to the length": sequence("y = Range(zero, n, one)", zero=0, one=1, n=np.int64),
    "a scale that equals the length": sequence("y = Mul(x, by)", by=np.float32(24)),
    "a fixed pad at the end": sequence("y = Pad(x, pads)", pads=ints(0, 0, 0, 0, 3, 0)),
    "a fixed diagonal": diagonal(lambda n: 6),
    "a resize to a fixed size": sequence("y = Resize(x, , , to)", to=ints(1, 10, 4)),
    "an odd scale": sequence("y = Resize(x, , by)", by=np.float32([1, 0.75, 1])),
    "a fixed top": sequence("y, at = TopK<axis=1>(x, k)", k=ints(5)),
}


@pytest.mark.parametrize("name", UNCLEAR)
def test_assume_takes_the_usual_reading_of_what_is_refused(name):
    export = UNCLEAR[name]
    with pytest.raises(sw.Refusal, match="--assume"):
        sw.reshape(export(24), SEQ)
    assert_equal_to_export(sw.reshape(export(24), SEQ, assume=True), export, 38)


FITTED = {
    "a diagonal": diagonal(lambda n: n // 4),
    "a pad on both sides": sequence("y = Pad(x, pads)", pads=lambda n: ints(0, n // 4, 0, 0, n // 4, 0)),
    "a pad to a fixed length": sequence("y = Pad(x, pads)", pads=lambda n: ints(0, 0, 0, 0, 70 - n, 0)),
    "a split": sequence("y, z = Split<axis=1>(x, parts)", parts=lambda n: ints(n // 3, n - n // 3)),
    "a roll": sequence(
        "a = Slice(x, cut, end, one)  b = Slice(x, zero, cut, one)  y = Concat<axis=1>(a, b)",
        cut=lambda n: ints(n // 4),
        end=ints(2**62),
        zero=ints(0),
        one=ints(1),
    ),
    "one entry of a vector": sequence("y = Mul(x, by)", by=lambda n: np.float32([1, n, 2, 1])),
}


@pytest.mark.parametrize("name", FITTED)
def test_other_exports_show_the_formula(name):
    export = FITTED[name]
    assert_equal_to_export(
        sw.reshape(export(24), SEQ, reference=[export(n) for n in (41, 55, 62)]), export, 38
    )


@pytest.mark.parametrize(
    "export, cause",
    [
        (lambda n: sequence(f"y = LeakyRelu<alpha={n**-0.5:.9f}>(x)")(n), "LeakyRelu"),
        (
            lambda n: sequence(f"t = Transpose<perm=[0,2,1]>(x)  y = MaxPool<kernel_shape=[{n // 2}]>(t)")(n),
            "MaxPool",
        ),
    ],
)
def test_a_formula_in_an_attribute_is_refused(export, cause):
    with pytest.raises(sw.Refusal, match=cause):
        sw.reshape(export(24), SEQ, reference=[export(41), export(55)])


def test_assume_at_takes_one_guess_and_those_of_its_siblings():
    export = sequence(
        """a = Mul(x, n)  b = Relu(a)  c = Mul(b, n)  d = Relu(c)  y, at = TopK<axis=1>(d, k)""",
        n=np.float32(24),
        k=ints(5),
    )
    with pytest.raises(sw.Refusal, match="TopK"):
        sw.reshape(export(24), SEQ, assume_at=["a"])
    assert_equal_to_export(sw.reshape(export(24), SEQ, assume_at=["a", "y"]), export, 9)
    with pytest.raises(sw.UsageError, match="no such node"):
        sw.reshape(export(24), SEQ, assume_at=["z"])


def test_assume_gives_a_square_its_height_and_then_its_width():
    export = image("m = GlobalMaxPool(x)  y = Expand(m, to)", to=lambda h, w: ints(1, 2, h, w))
    assert_equal_to_export(sw.reshape(export(8, 8), IMAGE, assume=True), export, 5, 11)


@pytest.mark.parametrize(
    "export",
    [
        image("m = GlobalMaxPool(x)  y = Expand(m, to)", to=lambda h, w: ints(1, 2, 1, w)),
        image("y = Mul(x, by)", by=lambda h, w: np.float32(np.log(w))),
    ],
)
def test_a_number_that_may_be_either_side_of_a_square_keeps_it_square(export):
    result = sw.reshape(export(7, 7), IMAGE, assume=True)
    assert_equal_to_export(result, export, 11, 11)
    assert_fails(result, 1, 2, 5, 11)


def test_the_hint_leaves_out_assume_where_that_would_be_refused_too():
    source = model(
        "(float[1,24,4] x) => (a, float[1,24,4] y) { a, at = TopK<axis=1>(x, k)  y = acme.Mystery(x) }",
        domains=["acme"],
        k=ints(5),
    )
    with pytest.raises(sw.Refusal, match="Mystery") as caught:
        sw.reshape(source, SEQ)
    assert "--assume" not in caught.value.hint


def test_a_number_in_an_op_that_declares_nothing_is_doubted():
    sw.shape_rule("acme.Damp")(lambda op, x: x.with_shape(*x.dims))
    text = "(float[1,24,4] x) => (float[1,24,4] y) {{ y = acme.Damp<by={}>(x) }}"
    assert sw.reshape(model(text.format(0.3), domains=["acme"]), SEQ, verify=False).conditions == []
    with pytest.raises(sw.Refusal, match="may be `n`"):
        sw.reshape(model(text.format(24), domains=["acme"]), SEQ, verify=False)


def test_a_length_of_one_leaves_no_trace():
    export = sequence("y = Reshape(x, to)", to=lambda n: ints(1, n, 2, 2))
    with pytest.raises(sw.Refusal, match="no trace"):
        sw.reshape(export(1), SEQ)
    assert_equal_to_export(sw.reshape(export(1), SEQ, assume=True), export, 5)


def test_the_total_length_of_a_fused_attention_follows_its_cache():
    def export(past):
        return model(
            f"""(float[1,1,16] q, float[1,1,{past},16] k, float[1,1,{past},16] v, int32[1] used)
                => (y, k2, v2) {{
                y, k2, v2 = com.microsoft.GroupQueryAttention<num_heads=1, kv_num_heads=1>
                (q, q, q, k, v, used, total) }}""",
            domains=["com.microsoft"],
            total=np.int32(past + 1),
        )

    result = sw.reshape(export(6), "k:1,1,past,16 v:1,1,past,16", verify=False)
    feeds = {"q": floats(1, 1, 16), "k": floats(1, 1, 9, 16), "v": floats(1, 1, 9, 16), "used": np.int32([9])}
    assert_allclose(run(result, **feeds)[0], run(export(9), **feeds)[0], rtol=1e-5)
