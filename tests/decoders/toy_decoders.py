"""Small decoders in the forms that exporters write, and a caller who keeps a fixed cache."""

import re

import numpy as np
from numpy.testing import assert_allclose
from onnx.helper import tensor_dtype_to_np_dtype
from support import floats, model, run

WORDS, ROWS = 30, 24

POSITIONS = {
    "input": "placed = Gather(places, position_ids)",
    "range": "placed = Gather(places, slots)",
    "shifted range": "r = Range(zero, seq, one)  at = Add(r, past)  placed = Gather(places, at)",
    "slice": "a = Unsqueeze(past, first)  b = Unsqueeze(total, first)  placed = Slice(places, a, b, first)",
    "angles": """f = Cast<to=1>(slots)  c = Unsqueeze(f, second)  angle = Mul(c, rates)
        placed = Cos(angle)""",
    "last angles": """f = Cast<to=1>(keys)  c = Unsqueeze(f, second)  angle = Mul(c, rates)  all = Sin(angle)
        back = Neg(seq)  a = Unsqueeze(back, first)  placed = Slice(all, a, end, first)""",
    "counted tokens": """real = Greater(input_ids, zero)  n = Cast<to=7>(real)  count = CumSum(n, one)
        before = Sub(count, one)  at = Add(before, past)  placed = Gather(places, at)""",
    "counted mask": """count = CumSum(attention_mask, one)  own = Mul(count, attention_mask)
        all = Sub(own, one)  a = Unsqueeze(past, first)  at = Slice(all, a, end, second)
        placed = Gather(places, at)""",
    "cache_position": "placed = Gather(places, cache_position)",
}
CAUSAL = {
    "causal": "column = Unsqueeze(slots, second)  hidden = Greater(keys, column)",
    "window": """column = Unsqueeze(slots, second)  later = Greater(keys, column)  gap = Sub(column, keys)
        far = Greater(gap, two)  hidden = Or(later, far)""",
    "chunks": """column = Unsqueeze(slots, second)  later = Greater(keys, column)
        [chunk] mine = Div(column, four)  theirs = Div(keys, four)  other = Greater(mine, theirs)
        hidden = Or(later, other)""",
    "by position": "column = Unsqueeze(position_ids, odd)  hidden = Greater(keys, column)",
    "cache_position": "column = Unsqueeze(cache_position, second)  hidden = Greater(keys, column)",
    "first call only": """r = Range(zero, seq, one)  column = Unsqueeze(r, second)
        square = Greater(r, column)
        n = Unsqueeze(total, first)  hidden = Expand(square, n)""",
    "none": "hidden = Less(keys, zero)",
}
SOFTMAX = """t = Transpose<perm=[0,1,3,2]>(present@)  s = MatMul(q, t)  m = Add(s, bias)  p = Softmax(m)
    o = MatMul(p, present@)"""


def decoder(positions="range", causal="causal", mask="int64", low=-1e9, attention=SOFTMAX, dims=None, **more):
    """Two layers, so that whatever padding does to the first reaches the cache of the second."""
    batch, seq, past, total = dims or ("batch", "seq", "past", "total")
    body = POSITIONS[positions] + "  " + CAUSAL[causal]
    ports = [f"int64[{batch},{seq}] input_ids", *[f"float[{batch},2,{past},4] past{k}" for k in range(2)]]
    if mask:
        ports.append(f"{mask}[{batch},{total}] attention_mask")
        body += """  kept = Cast<to=9>(attention_mask)  wide = Unsqueeze(kept, middle)  lost = Not(wide)
            either = Or(hidden, lost)  bias = Where(either, low, none)"""
    else:
        body += "  bias = Where(hidden, low, none)"
    if "position_ids" in body:
        ports.append(f"int64[{batch},{seq}] position_ids")
    if "cache_position" in body:
        ports.append(f"int64[{seq}] cache_position")
    layer = f"""a = MatMul(x@, w@)  split = Reshape(a, heads)  q = Transpose<perm=[0,2,1,3]>(split)
        new = Tanh(q)  present@ = Concat<axis=2>(past@, new)  {attention}
        joined = Transpose<perm=[0,2,1,3]>(o)  flat = Reshape(joined, whole)  x# = Add(x@, flat)"""
    for name in ["a", "split", "q", "new", "t", "s", "m", "p", "o", "joined", "flat"]:
        layer = re.sub(rf"\b{name}\b", f"{name}_@", layer)
    layers = " ".join(layer.replace("@", str(k)).replace("#", str(k + 1)) for k in range(2))
    presents = ", ".join(f"float[{batch},2,{total},4] present{k}" for k in range(2))
    return model(
        f"""({", ".join(ports)}) => (float[{batch},{seq},8] logits, {presents}) {{
            old = Shape(past0)  past = Gather(old, two)  given = Shape(input_ids)  seq = Gather(given, one)
            total = Add(past, seq)  slots = Range(past, total, one)  keys = Range(zero, total, one)
            {body}  e = Gather(words, input_ids)  x0 = Add(e, placed)  {layers}  logits = Identity(x2) }}""",
        words=floats(WORDS, 8), places=floats(ROWS, 8, seed=1), rates=floats(8), w0=floats(8, 8) / 2,
        w1=floats(8, 8, seed=1) / 2, zero=0, one=1, two=2, four=4, first=[0], second=[1], odd=[1, 3],
        middle=[1, 2], end=[2**62], heads=[0, 0, 2, 4], whole=[0, 0, 8], low=np.float32(low),
        none=np.float32(0), **more,
    )  # fmt: skip


def grouped(options="", sinks=False, half=8):
    """One layer as onnxruntime-genai writes it, with four heads of 16 in two groups."""
    cache = "[batch,2,{},kv_cache_dim]"
    return model(
        f"""(int64[batch,seq] input_ids, int64[batch,total] attention_mask,
             float{cache.format("past")} past0, float{cache.format("past")} past1)
            => (float[batch,seq,64] logits, float{cache.format("total")} present0,
                float{cache.format("total")} present1) {{
            x = Gather(words, input_ids)  count = ReduceSum<keepdims=0>(attention_mask, second)
            end = Sub(count, one)  last = Cast<to=6>(end)  s = Shape(attention_mask)  n = Gather(s, one)
            all = Cast<to=6>(n)  logits, present0, present1 = com.microsoft.GroupQueryAttention<
                num_heads=4, kv_num_heads=2, do_rotary=1{options}>(
                x, "", "", past0, past1, last, all, cos, sin{', "", "", sinks' if sinks else ""}) }}""",
        domains=["com.microsoft"], words=floats(WORDS, 128), second=[1], one=1,
        cos=np.cos(floats(half) * np.arange(ROWS, dtype=np.float32)[:, None]),
        sin=np.sin(floats(half) * np.arange(ROWS, dtype=np.float32)[:, None]), sinks=floats(4),
    )  # fmt: skip


def one_call(source, tokens, head=4):
    """The source's logits for one row, from an empty cache."""
    count = len(tokens)
    known = {
        "input_ids": np.array([tokens]),
        "attention_mask": np.ones((1, count)),
        "position_ids": np.arange(count)[None],
        "cache_position": np.arange(count),
        "use_cache_branch": np.array([True]),
    }
    feeds = {
        port.name: known.get(port.name, np.zeros((1, 2, 0, head))).astype(
            tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)
        )
        for port in source.graph.input
    }
    return run(source, **feeds)[0][0]


def assert_decodes(result, source, slots, mode="full", rows=2, head=4):
    """Feeds prompts of unequal length in chunks of 3, and then single tokens until the cache is full."""
    prompts = np.array([[5], [1]][:rows])
    tokens = np.random.default_rng(0).integers(1, WORDS, (rows, slots + 1))
    at = np.arange(6) - (6 - prompts if mode == "full" else 0)
    calls = np.hsplit(np.where((at >= 0) & (at < prompts), at, -1), 2)
    calls += [prompts + step for step in range(slots - 4)]
    expected = np.stack([one_call(source, row, head) for row in tokens])
    used, pasts = np.zeros((rows, slots), np.int64), [np.zeros((rows, 2, slots, head), np.float32)] * 2
    for positions in calls:
        real, row = positions >= 0, np.arange(rows)[:, None]
        logits, *presents = run(
            result,
            input_ids=np.where(real, tokens[row, positions], 0),
            attention_mask=np.hstack([used, real]),
            position_ids=np.maximum(positions, 0),
            past0=pasts[0],
            past1=pasts[1],
        )
        assert_allclose(logits[real], expected[row, positions][real], atol=1e-4)
        pasts = presents if mode == "full" else [pushed(*pair, real) for pair in zip(pasts, presents)]
        used = np.stack([np.append(own, new[new])[-slots:] for own, new in zip(used, real)])


def pushed(cache, new, real):
    rows = [np.concatenate([old, added[:, keep]], 1) for old, added, keep in zip(cache, new, real)]
    return np.stack([row[:, -cache.shape[2] :] for row in rows])
