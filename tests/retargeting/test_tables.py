"""A constant that follows a length is rebuilt as an export at another size would hold it, or is refused."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import floats, model, run

import shapewright as sw

SEQ, IMAGE = "1,n,4", "1,4,h,w"
ATTEND = (
    "t = Transpose<perm=[0,2,1]>(x)  s = MatMul(x, t)  m = Add(s, bias)  p = Softmax(m)  y = MatMul(p, x)"
)
TOKENS = "f = Reshape(x, flat)  t = Transpose<perm=[0,2,1]>(f)"
PYRAMID = f"""{TOKENS}  p = MaxPool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1>(x)  g = Reshape(p, flat)
    u = Transpose<perm=[0,2,1]>(g)  levels = Concat<axis=1>(t, u)"""
TABLE = floats(64, 4, seed=5)


def exporter(shape, body, opset=18, **constants):
    """Returns the model as a function of its sizes. A constant that is callable is computed from them."""

    def export(*sizes):
        made = {name: np.asarray(c(*sizes) if callable(c) else c) for name, c in constants.items()}
        made = {name: a.astype(np.float32) if a.dtype == float else a for name, a in made.items()}
        return model(f"(float[{shape.format(*sizes)}] x) => (y) {{ {body} }}", opset, **made)

    return export


def sequence(body, **constants):
    return exporter("1,{},4", body, **constants)


def image(body, **constants):
    return exporter("1,4,{},{}", body, flat=[1, 4, -1], **constants)


def on_tokens(table, **options):
    """A model that adds `table(h, w)`, of shape [h, w, 4k], to its flattened map."""
    width = table(4, 4).shape[-1]
    body = f"{TOKENS}  e = MatMul(t, embed)  y = Add(e, table)"
    return image(body, embed=floats(4, width), table=lambda h, w: table(h, w).reshape(-1, width), **options)


def on_levels(table):
    """A model that adds `table(h, w, level, image's h, image's w)` to two levels of a pyramid."""

    def joined(h, w):
        levels = [table(-(-h // s), -(-w // s), s // 2, h, w) for s in (1, 2)]
        return np.concatenate([level.reshape(-1, level.shape[-1]) for level in levels])

    return image(f"{PYRAMID}  y = Add(levels, table)", table=joined)


def feeds(proto):
    shape = [dim.dim_value for dim in proto.graph.input[0].type.tensor_type.shape.dim]
    return {"x": floats(*shape, seed=3)}


def assert_equal(result, export, *sizes):
    other = export(*sizes)
    (actual,), (expected,) = run(result, **feeds(other)), run(other, **feeds(other))
    assert actual.shape == expected.shape
    assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def assert_stops(result, export, *sizes):
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        run(result, **feeds(export(*sizes)))


def sample(export, *sizes):
    other = export(*sizes)
    return feeds(other) | {"y": run(other, **feeds(other))[0]}


def cells(x, y, *rest):
    """Returns [h, w, channels]: x along the width, y along the height, and the same `rest` in each cell."""
    return np.stack(np.broadcast_arrays(np.asarray(x, float), np.c_[y], *rest), -1)


def centres(n):
    return (np.arange(n) + 0.5) / n


def waves(at, count=4):
    angles = np.asarray(at, float)[..., None] * 1e4 ** -(np.arange(count) / count)
    return np.concatenate([np.sin(angles), np.cos(angles)], -1)


def waves_on_map(x, y):
    return waves(cells(x, y)).reshape(len(y), len(x), -1)


def gaps(n):
    return np.c_[:n] - np.arange(n)


# Shifted windows


def region_labels(h, w, window=4, shift=2):
    def bands(n):
        return (np.arange(n) >= n - window).astype(float) + (np.arange(n) >= n - shift)

    return 3 * bands(h)[:, None] + bands(w)


def window_mask(h, w):
    labels = region_labels(h, w).reshape(h // 4, 4, w // 4, 4).transpose(0, 2, 1, 3).reshape(-1, 16)
    return np.where(labels[:, None] == labels[..., None], 0.0, -100.0)


WINDOWS = """a = Reshape(x, cut)  b = Transpose<perm=[1,3,2,4,0]>(a)  t = Reshape(b, tokens)
    k = Transpose<perm=[0,2,1]>(t)  s = MatMul(t, k)  biased = Add(s, bias)  m = Add(biased, mask)
    p = Softmax(m)  y = MatMul(p, t)"""
WINDOW_SETTINGS = {
    "cut": lambda h, w: [4, h // 4, 4, w // 4, 4],
    "tokens": [-1, 16, 4],
    "bias": floats(16, 16),
}
SHIFTED = {
    "stored": image(WINDOWS, mask=window_mask, **WINDOW_SETTINGS),
    "written region by region": image(
        """blank = ConstantOfShape(sides)  upper = ScatterND(blank, rows, top)
           labels = ScatterND(upper, rest, bottom)  c = Reshape(labels, grid)
           d = Transpose<perm=[0,2,1,3]>(c)  e = Reshape(d, row)  g = Reshape(d, column)
           same = Equal(e, g)  mask = Where(same, zero, low)"""
        + WINDOWS,
        sides=lambda h, w: [h, w],
        rows=lambda h, w: np.c_[: h - 4],
        rest=lambda h, w: np.c_[h - 4 : h],
        top=lambda h, w: region_labels(h, w)[:-4],
        bottom=lambda h, w: region_labels(h, w)[-4:],
        grid=lambda h, w: [h // 4, 4, w // 4, 4],
        row=[-1, 1, 16],
        column=[-1, 16, 1],
        zero=0.0,
        low=-100.0,
        **WINDOW_SETTINGS,
    ),
}


@pytest.mark.parametrize("baked", [(8, 8), (8, 12), (20, 20)])
@pytest.mark.parametrize("name", SHIFTED)
def test_the_mask_of_shifted_windows_follows_the_map(name, baked):
    result = sw.reshape(SHIFTED[name](*baked), IMAGE)
    for sizes in (8, 8), (24, 12), (12, 28):
        assert_equal(result, SHIFTED[name], *sizes)
    assert_stops(result, SHIFTED["stored"], 4, 8)


def test_assume_masks_nothing_along_an_axis_of_one_window():
    unshifted = image(WINDOWS, mask=lambda h, w: window_mask(8, w)[: w // 4], **WINDOW_SETTINGS)
    assert_equal(sw.reshape(SHIFTED["stored"](8, 8), IMAGE, assume=True), unshifted, 4, 12)


# Grids and priors

GRIDS = {
    "corners": on_tokens(lambda h, w: cells(np.linspace(-1, 1, w), np.linspace(-1, 1, h))),
    "centres": on_tokens(lambda h, w: cells(centres(w), centres(h))),
    "centres around 0": on_tokens(lambda h, w: cells(2 * centres(w) - 1, 2 * centres(h) - 1)),
    "shares from 0": on_tokens(lambda h, w: cells(np.arange(w) / w, np.arange(h) / h)),
    "anchor boxes": on_levels(
        lambda h, w, level, *_: (
            np.tile(cells(np.arange(w), np.arange(h)) * (8 << level), 2) + [-23, -11, 23, 11]
        )
    ),
    "priors of a fixed share": on_levels(lambda h, w, *_: cells(centres(w), centres(h), 0.2828, 0.1414)),
    "a sinusoid of one turn": on_tokens(
        lambda h, w: waves_on_map(*[2 * np.pi * np.arange(1, n + 1) / n for n in (w, h)])
    ),
    "the middle of a sinusoid": on_tokens(
        lambda h, w: waves_on_map(*[0.4 * (np.arange(n) + (30 - n) // 2) for n in (w, h)])
    ),
    "a pixel mask of ones": image(
        "u = Unsqueeze(ones, zero)  r = Resize(u, , , to)  c = CumSum(r, two)  y = Mul(x, c)",
        ones=lambda h, w: np.ones((1, 2 * h, 2 * w)),
        to=lambda h, w: [1, 1, h, w],
        zero=[0],
        two=2,
    ),
    "a mask that hides no pixel": image(
        f"{TOKENS}  s = MatMul(t, f)  m = Add(s, mask)  y = Softmax(m)",
        mask=lambda h, w: np.zeros((h * w, h * w)),
    ),
}


@pytest.mark.parametrize("baked", [(8, 8), (6, 10)])
@pytest.mark.parametrize("name", GRIDS)
def test_a_grid_is_freed_from_one_file(name, baked):
    result = sw.reshape(GRIDS[name](*baked), IMAGE)
    for sizes in (4, 6), (14, 10):
        assert_equal(result, GRIDS[name], *sizes)


def test_priors_stop_where_the_map_and_the_image_divide_differently():
    export = GRIDS["priors of a fixed share"]
    assert_stops(sw.reshape(export(8, 8), IMAGE), export, 7, 8)
    assert_equal(sw.reshape(export(8, 8), IMAGE, assume=True), export, 7, 8)


def test_a_level_of_one_cell_shows_no_step_and_stays_one():
    export = GRIDS["anchor boxes"]
    with pytest.raises(sw.Refusal):
        sw.reshape(export(2, 8), "1,4,6,8")


def proposals(h, w, level=0, *_):
    boxes = cells(centres(w), centres(h), 0.05 * 2**level, 0.05 * 2**level)
    valid = ((boxes > 0.01) & (boxes < 0.99)).all(-1, keepdims=True)
    return np.where(valid, np.log(boxes / (1 - boxes)), 1e4)


def test_proposals_are_bounded_unless_assumed():
    export = on_tokens(proposals)
    result = sw.reshape(export(60, 52), IMAGE)
    assert_equal(result, export, 54, 20)
    assert_stops(result, export, 70, 20)
    assert_equal(sw.reshape(export(60, 52), IMAGE, assume=True), export, 160, 7)


def test_the_mask_of_proposals_keeps_its_share_of_the_border():
    export = on_tokens(lambda h, w: (proposals(h, w)[..., :1] < 1e4).astype(float))
    assert_equal(sw.reshape(export(60, 60), IMAGE), export, 54, 20)


def columns_first(h, w):
    """Its outer axis is the width, and its first channels follow that axis."""
    return waves_on_map(np.arange(h), np.arange(w))[..., np.roll(np.arange(16), 8)]


# Each has a twin with the same file at 8 by 8. The first of each pair is the commoner.
LIKELY = {
    "a sinusoid laid out by columns": on_tokens(columns_first),
    "a rescaled sinusoid": on_tokens(lambda h, w: waves_on_map(np.arange(w) * 8 / w, np.arange(h) * 8 / h)),
    "boxes of a fixed share": on_tokens(lambda h, w: cells(centres(w), centres(h), 0.25, 0.25)),
    "box sizes alone": on_tokens(lambda h, w: cells(np.full(w, 2 / w), np.full(h, 3 / h))),
    "weights of a mean": image("y = Mul(x, weights)", weights=lambda h, w: np.full((h, 1), 1 / h)),
}
UNLIKELY = {
    "a sinusoid that counts on": on_tokens(lambda h, w: waves_on_map(np.arange(w), np.arange(h))),
    "boxes of a fixed size": on_tokens(lambda h, w: cells(centres(w), centres(h), 2 / w, 2 / h)),
}


@pytest.mark.parametrize("name", LIKELY | UNLIKELY)
def test_what_two_real_models_share_is_refused_until_a_sample_tells(name):
    export = (LIKELY | UNLIKELY)[name]
    with pytest.raises(sw.Refusal, match="--assume"):
        sw.reshape(export(8, 8), IMAGE)
    assert_equal(sw.reshape(export(8, 8), IMAGE, sample=sample(export, 11, 13)), export, 6, 10)


@pytest.mark.parametrize("name", LIKELY)
def test_assume_takes_the_commoner_twin(name):
    assert_equal(sw.reshape(LIKELY[name](8, 8), IMAGE, assume=True), LIKELY[name], 6, 10)


def encoder(table):
    """A detector's encoder, which adds its positions to the queries and keys alone."""
    body = f"""{TOKENS}  e = MatMul(t, embed)  q = Add(e, table)  k = Transpose<perm=[0,2,1]>(q)
        s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, e)"""
    return image(body, embed=floats(4, 16) / 4, table=lambda h, w: table(h, w).reshape(-1, 16))


@pytest.mark.parametrize("table", [columns_first, lambda h, w: columns_first(w, h)])
def test_only_an_oblong_export_shows_how_the_sinusoid_of_an_encoder_is_laid_out(table):
    export = encoder(table)
    assert_equal(sw.reshape(export(6, 10), IMAGE), export, 9, 5)
    from_square = sw.reshape(export(6, 6), IMAGE)
    assert_equal(from_square, export, 9, 9)
    assert_stops(from_square, export, 9, 5)


def test_a_computed_sinusoid_is_not_trusted_to_be_laid_out_by_rows():
    export = image(
        f"""{TOKENS}  a = Expand(outer, sides)  b = Expand(inner, sides)  c = Reshape(a, column)
            d = Reshape(b, column)  e = Mul(c, rates)  g = Mul(d, rates)  i = Sin(e)  j = Cos(e)  k = Sin(g)
            l = Cos(g)  table = Concat<axis=1>(i, j, k, l)  wide = MatMul(t, embed)  y = Add(wide, table)""",
        outer=lambda h, w: np.c_[:w] * 1.0,
        inner=lambda h, w: np.arange(h) * 1.0,
        sides=lambda h, w: [w, h],
        column=[-1, 1],
        rates=[1, 0.01],
        embed=floats(4, 8),
    )
    with pytest.raises(sw.Refusal, match="sinusoid"):
        sw.reshape(export(5, 5), IMAGE)
    assert_equal(sw.reshape(export(5, 5), IMAGE, sample=sample(export, 6, 3)), export, 4, 7)


def anchors(stride, computed):
    def steps(h, w):
        return np.int64(stride(w, -(-w // 8)))

    def ramp(h, w):
        return np.arange(-(-w // 8)) * (1 if computed else steps(h, w))

    body = f"""p = Conv<strides=[8,8]>(x, k)  at = {"Mul(ramp, step)" if computed else "Identity(ramp)"}
        pixels = Cast<to=1>(at)  y = Add(p, pixels)"""
    return image(body, k=floats(2, 4, 1, 1), ramp=ramp, step=steps)


@pytest.mark.parametrize("computed", [False, True])
def test_anchors_whose_step_is_no_stride_follow_the_ratio_of_sizes(computed):
    export = anchors(lambda size, cells: size // cells, computed)
    result = sw.reshape(export(8, 26), IMAGE)
    for w in 19, 40:
        assert_equal(result, export, 8, w)


@pytest.mark.parametrize("stride", [lambda size, cells: 8, lambda size, cells: size // cells])
def test_anchors_at_the_stride_hold_where_it_is_the_ratio_until_a_sample_tells(stride):
    export = anchors(stride, computed=False)
    result = sw.reshape(export(8, 32), IMAGE)
    assert_equal(result, export, 8, 56)
    assert_stops(result, export, 8, 19)
    assert_equal(sw.reshape(export(8, 32), IMAGE, sample=sample(export, 16, 26)), export, 8, 19)


# Sequences


def biased(bias, **constants):
    return sequence(ATTEND, bias=bias, **constants)


def looked_up(index):
    return sequence(f"bias = Gather(table, index)  {ATTEND}", table=TABLE[:, 0], index=index)


def distances(table):
    """A model that scores each position against a table of 2n - 1 distances, and reads each pair's score."""
    return sequence(
        """again = Slice(x, one, end, one)  both = Concat<axis=1>(x, again)  y = Mul(both, table)""",
        one=[1],
        end=[2**62],
        table=table,
    )


UP_TO_BAKED = {
    "buckets of distances": looked_up(lambda n: np.log2(1 + abs(gaps(n))).astype(int) + 8 * (gaps(n) < 0)),
    "clipped distances": looked_up(lambda n: gaps(n).clip(-4, 4) + 4),
    "a bias for each distance": biased(lambda n: TABLE[gaps(n) + 30, 0]),
    "weights for 2n - 1 distances": distances(lambda n: TABLE[31 - n : 30 + n]),
}
CARRIED_ON = {
    "distances as indices": looked_up(lambda n: gaps(n) + 30),
    "a sinusoid of 2n - 1 distances": distances(lambda n: waves(np.arange(n - 1, -n, -1), 2)),
    "a sinusoid that starts at 2": sequence("y = Add(x, table)", table=lambda n: waves(np.arange(n) + 2, 2)),
    "cosines alone": sequence("y = Mul(x, table)", table=lambda n: waves(np.arange(n))[:, 4:]),
    "slopes times positions": sequence(
        "y = Add(x, table)", table=lambda n: np.c_[:n] * [0.5, 0.25, 0.125, 0.3]
    ),
    "slopes that end at 0": sequence(
        "y = Add(x, table)", table=lambda n: np.c_[1 - n : 1] * [0.5, 0.25, 0.125, 0.3]
    ),
    "a mask that hides nothing": biased(lambda n: np.zeros((n, n))),
}


@pytest.mark.parametrize("name", UP_TO_BAKED | CARRIED_ON)
def test_relative_positions_hold_up_to_the_baked_size(name):
    export = (UP_TO_BAKED | CARRIED_ON)[name]
    result = sw.reshape(export(13), SEQ)
    assert_equal(result, export, 6)
    assert_stops(result, export, 14)


@pytest.mark.parametrize("name", CARRIED_ON)
def test_assume_carries_a_formula_on(name):
    assert_equal(sw.reshape(CARRIED_ON[name](13), SEQ, assume=True), CARRIED_ON[name], 29)


@pytest.mark.parametrize("name", UP_TO_BAKED)
def test_a_longer_export_supplies_its_table(name):
    export = UP_TO_BAKED[name]
    assert_equal(sw.reshape(export(13), SEQ, reference=export(25)), export, 20)


DOUBTED = {
    "distances from 0": looked_up(lambda n: gaps(n) + n - 1),
    "reversed distances from 0": looked_up(lambda n: n - 1 - gaps(n)),
    "a sinusoid that counts down": sequence(
        "y = Add(x, table)", table=lambda n: waves(np.arange(n)[::-1], 2)
    ),
}


@pytest.mark.parametrize("name", DOUBTED)
def test_an_offset_that_is_the_length_is_refused_unless_assumed(name):
    with pytest.raises(sw.Refusal, match="--assume"):
        sw.reshape(DOUBTED[name](13), SEQ)
    assert_equal(sw.reshape(DOUBTED[name](13), SEQ, assume=True), DOUBTED[name], 7)


@pytest.mark.parametrize(
    "export",
    [
        biased(lambda n: abs(gaps(n)) / n),
        sequence("y = Mul(x, basis)", basis=lambda n: np.cos(np.c_[:n] * np.arange(1, 5) * np.pi / n)),
        sequence("y = Mul(x, window)", window=lambda n: np.c_[np.hanning(n)]),
    ],
)
def test_a_table_that_is_scaled_by_its_length_is_not_cut(export):
    with pytest.raises(sw.Refusal):
        sw.reshape(export(13), SEQ)


def test_the_window_in_a_comparison_of_positions_is_kept():
    export = sequence(
        f"far = LessOrEqual(keys, oldest)  bias = Where(far, low, zero)  {ATTEND}",
        keys=np.arange,
        oldest=lambda n: np.c_[:n] - 20,
        low=-1e9,
        zero=0.0,
    )
    assert_equal(sw.reshape(export(13), SEQ), export, 30)


STEP = sequence(
    ATTEND.replace("MatMul(x, t)", "MatMul(query, t)"),
    query=floats(1, 1, 4),
    bias=lambda n: np.where(np.arange(n) < n - 16, -1e9, 0)[None],
)


@pytest.mark.parametrize("baked", [12, 17, 24])
def test_a_step_of_a_decoder_is_bounded_by_its_window(baked):
    result = sw.reshape(STEP(baked), SEQ)
    for n in 5, baked - 2:
        assert_equal(result, STEP, n)
    assert_stops(result, STEP, 30)


def test_assume_carries_a_window_that_shows_in_a_step():
    assert_equal(sw.reshape(STEP(24), SEQ, assume=True), STEP, 40)


def test_a_mask_of_keys_alone_is_no_window():
    export = biased(lambda n: np.zeros((1, n)))
    assert_equal(sw.reshape(export(13), SEQ), export, 30)


# Learned tables


def resampling(size, new, mode):
    """Returns the matrix by which torch's `interpolate` resamples one axis."""
    is_cubic, is_smoothed = mode.startswith("cubic"), mode.endswith("antialias")
    at = np.linspace(0, size - 1, new) if mode.endswith("corners") else centres(new) * size - 0.5
    taps = np.arange(size) if is_smoothed else np.arange(-3, size + 3)
    d = abs(at[:, None] - taps) / (max(size / new, 1) if is_smoothed else 1)
    a = -0.5 if is_smoothed else -0.75
    cubic = np.where(d < 1, ((a + 2) * d - a - 3) * d * d + 1, a * (((d - 5) * d + 8) * d - 4) * (d < 2))
    weights = cubic if is_cubic else (1 - d).clip(0)
    return weights / weights.sum(1, keepdims=True) @ np.eye(size)[taps.clip(0, size - 1)]


def vision_transformer(mode, lookup="", opset=18):
    """Its table has a class token and 6 by 6 patches."""

    def table(h, w):
        rows, columns = resampling(6, h, mode), resampling(6, w, mode)
        patches = np.einsum("ia,jb,abc->ijc", rows, columns, TABLE[1:37].reshape(6, 6, 4))
        return np.concatenate([TABLE[:1], patches.reshape(-1, 4)])

    body = f"{TOKENS}  all = Concat<axis=1>(token, t)  at = {lookup or 'Identity(table)'}  y = Add(all, at)"
    settings = {"ids": lambda h, w: np.arange(1 + h * w), "zero": [0], "end": lambda h, w: [1 + h * w]}
    return image(body, opset=opset, token=floats(1, 1, 4), table=table, long=TABLE, **settings)


@pytest.mark.parametrize("opset", [10, 12, 18])
@pytest.mark.parametrize("mode", ["cubic", "linear", "cubic-antialias", "linear-antialias"])
def test_interpolate_resamples_the_patches_and_keeps_the_class_token(mode, opset):
    export = vision_transformer(mode, opset=opset)
    result = sw.reshape(export(6, 6), IMAGE, interpolate=mode)
    for sizes in (6, 6), (4, 5), (9, 3), (13, 8):
        assert_equal(result, export, *sizes)


@pytest.mark.parametrize("lookup", ["", "Gather(long, ids)", "Slice(long, zero, end)"])
def test_a_learned_table_of_patches_is_never_cut_like_one_of_tokens(lookup):
    source = vision_transformer("cubic", lookup)(6, 6)
    with pytest.raises(sw.Refusal, match="--interpolate"):
        sw.reshape(source, IMAGE)
    assert_equal(sw.reshape(source, "1,4,4,9", interpolate="cubic"), vision_transformer("cubic"), 4, 9)


@pytest.mark.parametrize("mode", ["cubic", "linear", "cubic-antialias", "linear-corners"])
def test_a_reference_or_a_sample_finds_the_mode(mode):
    export = vision_transformer(mode)
    for evidence in {"reference": export(4, 9)}, {"sample": sample(export, 4, 9)}:
        assert_equal(sw.reshape(export(6, 6), IMAGE, **evidence), export, 8, 5)


def test_interpolate_resamples_the_table_of_a_sequence():
    export = sequence("y = Add(x, table)", table=lambda n: resampling(13, n, "linear") @ TABLE[:13])
    assert_equal(sw.reshape(export(13), SEQ, interpolate="linear"), export, 30)


def test_a_sum_of_rows_and_columns_is_not_assumed_to_be_resampled():
    export = on_tokens(lambda h, w: TABLE[:h, None] + TABLE[-w:])
    with pytest.raises(sw.Refusal, match="no pattern"):
        sw.reshape(export(6, 6), IMAGE, assume=True)


def relative(weights, stride=1, folded=False):
    """Attention along the height with a row of weights for each distance. The keys may be strided."""

    def index(h, w):
        keys = -(-h // stride)
        return (np.c_[:h] + np.arange(keys)[::-1] * (h / keys)).astype(int)

    body = f"""k = MaxPool<kernel_shape=[1,1], strides=[{stride},1]>(x)
        s = Einsum<equation="bchw,bckw->bhk">(x, k)
        r = {"Identity(rows)" if folded else "Gather(table, index)"}
        b = Einsum<equation="bchw,hkc->bhk">(x, r)  m = Add(s, b)  y = Softmax(m)"""
    return image(body, table=lambda h, w: weights(h), index=index, rows=lambda h, w: weights(h)[index(h, w)])


@pytest.mark.parametrize("folded", [False, True])
@pytest.mark.parametrize("stride", [1, 2])
def test_distances_on_a_map_are_read_from_the_start_of_their_table_if_assumed(stride, folded):
    export = relative(lambda h: TABLE[:23], stride, folded)
    with pytest.raises(sw.Refusal, match="distances"):
        sw.reshape(export(12, 3), IMAGE)
    result = sw.reshape(export(12, 3), IMAGE, assume=True)
    for h in 7, 8:
        assert_equal(result, export, h, 5)


def test_interpolate_resamples_the_distances_on_a_map():
    export = relative(lambda h: resampling(23, 2 * h - 1, "linear") @ TABLE[:23])
    assert_equal(sw.reshape(export(12, 3), IMAGE, interpolate="cubic"), export, 17, 5)


# Indices


def gathered(at):
    return sequence("y = Gather<axis=1>(x, at)", at=at)


INDICES = {
    "each position three times": gathered(lambda n: np.arange(3 * n) // 3),
    "reversed": gathered(lambda n: np.arange(n)[::-1]),
    "both ends": gathered([0, -1]),
    "frames by GatherND": sequence(
        "t = Transpose<perm=[1,2,0]>(x)  f = GatherND(t, at)  y = Mul(f, window)",
        at=lambda n: (np.c_[: n - 2 : 2] + np.arange(3))[..., None],
        window=floats(3, 1, 1),
    ),
    "a write to each position": sequence(
        "r = Relu(x)  y = ScatterND(x, at, r)",
        at=lambda n: np.stack([np.zeros(n, int), np.arange(n)], -1)[None],
    ),
    "the start of each row": exporter(
        "3,{},4",
        """s = ReduceSum<keepdims=0>(x, two)  best = ArgMax<axis=1, keepdims=0>(s)  at = Add(best, starts)
           rows = Reshape(x, to)  y = Gather(rows, at)""",
        two=[2],
        to=[-1, 4],
        starts=lambda n: np.arange(3) * n,
    ),
}


def adaptive_pool(bins):
    """As torch's dynamo exporter spells it out, for bins that all have one size."""

    def indices(h, w):
        rows, columns = [np.c_[:bins] * n // bins + np.arange(n // bins + 1) for n in (h, w)]
        return np.stack(np.broadcast_arrays(rows[:, :, None, None], columns), -1)

    body = """t = Transpose<perm=[2,3,0,1]>(x)  g = GatherND(t, at)  b = Transpose<perm=[4,5,0,1,2,3]>(g)
        y = ReduceMean<keepdims=0>(b, inner)"""
    return image(body, at=indices, inner=[3, 5])


def test_a_spelled_out_adaptive_pool_keeps_its_bins():
    result, x = sw.reshape(adaptive_pool(3)(10, 7), IMAGE), floats(1, 4, 5, 17)
    rows, columns = [[slice(b * n // 3, -(-(b + 1) * n // 3)) for b in range(3)] for n in (5, 17)]
    expected = [[x[..., r, c].mean((2, 3)) for c in columns] for r in rows]
    assert_allclose(run(result, x=x)[0], np.transpose(expected, (2, 3, 0, 1)), rtol=1e-5, atol=1e-6)


def test_blocks_with_a_halo_keep_their_size():
    export = gathered(lambda n: np.c_[: n - 4 : 8] + np.arange(12))
    assert_equal(sw.reshape(export(20), SEQ), export, 44)


@pytest.mark.parametrize("name", INDICES)
def test_indices_that_cover_an_axis_follow_it(name):
    result = sw.reshape(INDICES[name](13), "3,n,4" if "row" in name else SEQ)
    for n in 7, 22:
        assert_equal(result, INDICES[name], n)


@pytest.mark.parametrize(
    "export",
    [
        gathered(np.array([1, 2, 4, 5, 7, 8, 9, 11, 12])),
        sequence("y = GatherND(x, at)", at=[[0, 3], [0, 8]]),
        sequence("y = GatherElements<axis=1>(x, at)", at=[[[3, 8, 2, 2]]]),
    ],
)
def test_fixed_positions_on_a_free_axis_are_refused(export):
    with pytest.raises(sw.Refusal, match="fixed positions"):
        sw.reshape(export(13), SEQ)


def test_an_unknown_mode_is_a_usage_error_that_lists_the_modes():
    with pytest.raises(sw.UsageError, match="cubic-antialias"):
        sw.reshape(vision_transformer("cubic")(6, 6), IMAGE, interpolate="bicubic")


@pytest.mark.parametrize("cut", [lambda n: TABLE[:n], lambda n: TABLE[-n:]])
def test_a_longer_export_shows_from_which_end_a_learned_table_is_cut(cut):
    export = sequence("y = Add(x, table)", table=cut)
    result = sw.reshape(export(13), SEQ, reference=export(30))
    for n in 5, 21:
        assert_equal(result, export, n)
    assert_stops(result, export, 31)


def test_a_grid_that_is_written_channel_by_channel_is_read_as_a_whole():
    export = image(
        """d = Div(columns, w)  e = Div(rows, h)  a = ScatterND(blank, first, d)  b = ScatterND(a, second, e)
           grid = Concat<axis=0>(b, b)  y = Add(x, grid)""",
        columns=lambda h, w: np.indices((1, h, w))[2] + 0.5,
        rows=lambda h, w: np.indices((1, h, w))[1] + 0.5,
        blank=lambda h, w: np.zeros((2, h, w)),
        w=lambda h, w: float(w),
        h=lambda h, w: float(h),
        first=[[0]],
        second=[[1]],
    )
    assert_equal(sw.reshape(export(10, 10), IMAGE), export, 7, 13)


def test_positions_after_a_cache_count_from_its_length_if_assumed():
    def export(past, n):
        body = "keys = Concat<axis=1>(cache, x)  m = ReduceMax(keys, one)  a = Add(x, at)  y = Add(a, m)"
        at = np.float32(np.c_[past : past + n])
        return model(f"(float[1,{n},4] x, float[1,{past},4] cache) => (y) {{ {body} }}", at=at, one=[1])

    result = sw.reshape(export(7, 3), "x:1,n,4 cache:1,past,4", assume=True)
    given = {"x": floats(1, 5, 4), "cache": floats(1, 2, 4)}
    assert_allclose(run(result, **given)[0], run(export(2, 5), **given)[0], rtol=1e-5)


def test_flat_indices_do_not_keep_the_length_of_a_row():
    export = image("f = Cast<to=1>(starts)  y = Add(x, f)", starts=lambda h, w: np.c_[:h] * w)
    with pytest.raises(sw.Refusal):
        sw.reshape(export(6, 9), IMAGE)


def test_indices_that_roll_an_axis_keep_their_shift():
    export = gathered(lambda n: (np.arange(n) - 2) % n)
    assert_equal(sw.reshape(export(13), SEQ), export, 20)


def test_the_last_position_is_picked_if_assumed():
    export = gathered(lambda n: [0, n - 1])
    assert_equal(sw.reshape(export(13), SEQ, assume=True), export, 20)


@pytest.mark.parametrize("seed", range(12))
def test_a_random_grid_is_rebuilt_at_random_sizes(seed):
    random = np.random.default_rng(seed)
    low, span = [(0, 1), (-1, 2), (-0.5, 1)][seed % 3]
    fence, offset = [(0, 0), (0, 0.5), (1, 0)][seed // 3 % 3]
    order = random.permutation(3)

    def table(h, w):
        return cells(*[low + span * (np.arange(n) + offset) / (n - fence) for n in (w, h)], 3)[..., order]

    export = on_tokens(table)
    result = sw.reshape(export(*random.integers(4, 30, 2)), IMAGE)
    assert_equal(result, export, *random.integers(2, 40, 2))


def test_corners_of_boxes_do_not_show_where_their_centres_are():
    export = on_tokens(lambda h, w: np.tile(cells(centres(w), centres(h)), 2) + np.repeat([-0.07, 0.07], 2))
    with pytest.raises(sw.Refusal, match="fractional steps"):
        sw.reshape(export(8, 8), IMAGE)


def test_bins_that_are_not_averaged_are_no_pool():
    source = adaptive_pool(3)(10, 7)
    source.graph.node[-1].op_type = "ReduceMax"
    with pytest.raises(sw.Refusal):
        sw.reshape(source, IMAGE)


def test_a_grid_of_half_floats_is_freed():
    export = image(
        "g = Cast<to=1>(grid)  y = Add(x, g)",
        grid=lambda h, w: np.tile(cells(centres(w), centres(h)), 2).transpose(2, 0, 1).astype(np.float16),
    )
    other = export(7, 13)
    actual = run(sw.reshape(export(10, 12), IMAGE), **feeds(other))[0]
    assert_allclose(actual, run(other, **feeds(other))[0], atol=2e-3)


@pytest.mark.parametrize("size", [2, 3])
def test_whole_steps_from_minus_one_to_one_may_span_a_small_map(size):
    with pytest.raises(sw.Refusal, match="counts from -1"):
        sw.reshape(GRIDS["corners"](size, size), IMAGE)
    assert_equal(sw.reshape(GRIDS["corners"](size, size), IMAGE, assume=True), GRIDS["corners"], 5, 8)


def test_a_mask_of_the_diagonal_alone_takes_any_size():
    export = biased(lambda n: -1e9 * np.eye(n))
    assert_equal(sw.reshape(export(13), SEQ), export, 30)


def test_indices_that_are_computed_from_the_shape_need_no_edit():
    export = sequence(
        """s = Shape<start=1, end=2>(x)  n = Squeeze(s)  r = Range(zero, n, two)  y = Gather<axis=1>(x, r)""",
        zero=0,
        two=2,
    )
    assert_equal(sw.reshape(export(21), SEQ), export, 30)
