"""One attention layer with a key-value cache, as a tracing exporter writes it."""

import numpy as np
from support import floats, model

f32 = np.float32
CAUSAL = """total = Shape<start=2, end=3>(present_key) t1 = Squeeze(total) keys = Range(zero, t1, step)
    queries = Unsqueeze(position_ids, two) seen = LessOrEqual(keys, queries) wide = Unsqueeze(seen, one)
    masked = Where(wide, padded, floor)"""
UNMASKED = "masked = Identity(padded)"


def decoder(seq, past, masking=UNMASKED, values="Identity(present_value)", **constants):
    total = seq + past if isinstance(seq, int) and isinstance(past, int) else f'"{past}+{seq}"'
    return model(
        f"""(int64[1,{seq}] input_ids, int64[1,{total}] attention_mask, int64[1,{seq}] position_ids,
             float[1,1,{past},4] past_key, float[1,1,{past},4] past_value)
            => (float[1,1,{seq},4] y, float[1,1,{total},4] present_key, float[1,1,{total},4] present_value) {{
            e = Gather(words, input_ids) at = Gather(places, position_ids) h = Add(e, at)
            q = Unsqueeze(h, one) k = MatMul(q, wk) present_key = Concat<axis=2>(past_key, k)
            v = MatMul(q, wv) present_value = Concat<axis=2>(past_value, v)
            kept = Cast<to=1>(attention_mask) lost = Sub(unit, kept) low = Mul(lost, floor)
            pad = Unsqueeze(low, mid) t = Transpose<perm=[0,1,3,2]>(present_key) scores = MatMul(q, t)
            padded = Add(scores, pad) {masking} weights = Softmax(masked) values = {values}
            y = MatMul(weights, values) }}""",
        words=floats(50, 4) / 2,
        places=floats(40, 4, seed=1) / 2,
        wk=floats(4, 4) / 2,
        wv=floats(4, 4, seed=1),
        zero=np.int64(0),
        step=np.int64(1),
        one=[1],
        two=[2],
        mid=[1, 2],
        unit=f32(1),
        floor=f32(-1e9),
        **constants,
    )
