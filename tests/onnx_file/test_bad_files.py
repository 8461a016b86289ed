"""Whatever the bytes, loading gives a model or an error that names the cause."""

import random
from contextlib import suppress

import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper
from support import floats, model

from shapewright.errors import InvalidModel, ShapewrightError, TooComplex, UsageError
from shapewright.graph import wire
from shapewright.graph.spans import SourceBytes, Span
from shapewright.onnx_file import inline_functions, load, save, to_proto

SAME = "(float[4] x) => (float[4] y)"


def weighted(**changes):
    proto = model(SAME + "{ y = MatMul(x, w) }", w=floats(4, 4))
    proto.graph.initializer[0].MergeFrom(onnx.TensorProto(**changes))
    return proto.SerializeToString()


def with_second_initializer(array):
    proto = onnx.load_from_string(weighted())
    proto.graph.initializer.append(numpy_helper.from_array(array, "w"))
    return proto.SerializeToString()


def with_metadata():
    proto = onnx.load_from_string(weighted())
    proto.graph.node[0].metadata_props.add(key="key", value="value")
    return proto.SerializeToString()


def text(body):
    return model(f"{SAME} {{ {body} }}").SerializeToString()


BAD = {
    "is empty": b"",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "web page": b"\n<!DOCTYPE html>\n<html></html>",
    "zip archive": b"PK\x03\x04" + bytes(40),
    "safetensors": (16).to_bytes(8, "little") + b'{"w":{}}        ',
    "is text": b'ir_version: 8\ngraph { name: "g" }',
    "not an ONNX model": floats(100).tobytes(),
    "truncated": weighted()[:60],
    "is damaged": with_metadata().replace(b"\x0a\x03key", b"\x0a\x7fkey"),
    "not UTF-8": text("[abc] y = Relu(x)").replace(b"abc", b"\xff\xfe\xfd"),
    "holds 8 bytes.*needs 64": weighted(raw_data=bytes(8)),
    "impossible shape": weighted(dims=[-1, -1]),
    "unknown element type 99": weighted(data_type=99),
    "two different initializers": with_second_initializer(floats(4, 4, seed=1)),
    'cycle: Relu "b"': text("y = Neg(b) a = Add(x, b) b = Relu(a)"),
    'cycle: Add "y"': text("y = Add(x, y)"),
    'cycle: If "y"': text("y = If(x) <then_branch = t () => (float p) { p = Neg(y) }>"),
    'Add "y" reads "ghost"': text("y = Add(x, ghost)"),
    'Neg "p" reads "ghost"': text("y = If(x) <then_branch = t () => (float p) { p = Neg(ghost) }>"),
    'returns "y"': text("a = Relu(x)"),
    '"a" is defined twice': text("a = Relu(x) a = Neg(x) y = Abs(a)"),
}


@pytest.mark.parametrize("cause, content", BAD.items(), ids=BAD)
def test_the_error_names_the_cause_and_a_way_out(tmp_path, cause, content):
    (path := tmp_path / "m.onnx").write_bytes(content)

    with pytest.raises(InvalidModel, match=cause) as raised:
        load(path)

    assert raised.value.hint


def test_what_is_not_a_file(tmp_path, monkeypatch):
    def forbidden(*_, **__):
        raise PermissionError(13, "Permission denied")

    (tmp_path / "m.onnx").write_bytes(weighted())
    monkeypatch.setattr("shapewright.graph.spans.open", forbidden, raising=False)

    for name, cause in [("none.onnx", "does not exist"), ("", "is a folder"), ("m.onnx", "permissions")]:
        with pytest.raises(InvalidModel, match=cause):
            load(tmp_path / name)
    with pytest.raises(UsageError, match="GraphProto"):
        load(onnx.GraphProto())


def test_an_initializer_may_be_repeated_exactly():
    assert len(load(with_second_initializer(floats(4, 4))).graph.initializers) == 1


def nested(levels):
    graph = model("() => (float[4] v0) { v0 = Neg(x) }").graph.SerializeToString()
    for level in range(1, levels + 1):
        branch = wire.text(1, "then_branch") + wire.field(6, graph) + wire.integer(20, 5)
        node = helper.make_node("If", ["x"], [f"v{level}"]).SerializeToString() + wire.field(5, branch)
        graph = wire.field(1, node) + wire.field(12, wire.text(1, f"v{level}"))
    graph += wire.field(11, wire.text(1, "x"))
    return wire.integer(1, 9) + wire.field(7, graph) + wire.field(8, wire.integer(2, 18))


def test_nesting_up_to_the_limit_is_readable_by_onnx_and_deeper_is_refused():
    assert to_proto(load(nested(30))).graph.node[0].op_type == "If"
    for levels in 31, 2000:
        with pytest.raises(TooComplex, match="30 deep"):
            load(nested(levels))


def test_a_huge_field_that_is_no_tensor_is_refused(monkeypatch):
    monkeypatch.setattr(wire, "MAX_UNMODELLED", 1000)

    with pytest.raises(TooComplex, match="not a tensor"):
        load(weighted() + wire.text(6, "doc" * 1000))


def varied():
    proto = model(
        """(float[n,4] x, bool c, seq(float[2]) s) => (float[n,4] y) <float[n,4] a, int64[2] to = {-1, 4}> {
            k = Constant<value_floats = [1.0]>() h = Constant<value = float16[1] {2}>()
            a = local.F<by = 2.0>(x)
            y = If(c) <then_branch = t () => (float[n,4] p) { p = Reshape(a, to) },
                       else_branch = e () => (float[n,4] q) { q = local.F(w) }> }
        <domain: "local", opset_import: ["": 18]>
        F <by: float = 1.0> (a) => (b) { k = Constant<value_float: float = @by>() b = Mul(a, k) }""",
        domains=["local"],
        w=floats(2, 4),
    )
    parts = numpy_helper.from_array(floats(1), "sparse"), helper.make_tensor("", 7, [1], [1])
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [3]))
    return proto.SerializeToString()


def use_fully(content):
    loaded = load(content)
    inline_functions(loaded)
    for node in loaded.graph.walk():
        node.dirty = True
        for value in (*node.inputs, *node.outputs, *loaded.graph.initializers):
            if value is not None and value.const is not None and value.const.size < 1000:
                assert value.const.array().shape == value.const.shape
    return to_proto(loaded)


def test_no_prefix_of_a_file_that_we_wrote_is_a_model(tmp_path):
    loaded = load(varied())
    inline_functions(loaded)
    loaded.metadata["note"] = "is not lost in silence"
    save(loaded, tmp_path / "m.onnx")
    content = (tmp_path / "m.onnx").read_bytes()

    for size in range(len(content)):
        with pytest.raises(InvalidModel):
            load(content[:size])


def mutated(content, chance):
    content = bytearray(content)
    for _ in range(chance.choice([1, 1, 2, 4])):
        at = chance.randrange(len(content))
        content[at] = chance.choice(
            [chance.randrange(256), chance.randrange(16), content[at] ^ 1 << chance.randrange(8)]
        )
    return bytes(content)


@pytest.mark.parametrize("in_parts", [False, True])
def test_damaged_files_never_crash(monkeypatch, in_parts):
    if in_parts:
        monkeypatch.setattr("shapewright.onnx_file.loading._READ_WHOLE", 0)
        monkeypatch.setattr(wire, "LARGE", 24)
    chance, content, survivors = random.Random(0), varied(), 0

    for _ in range(2500):
        with suppress(ShapewrightError):
            use_fully(mutated(content, chance))
            survivors += 1

    assert 0 < survivors < 2500


SIZES = st.sampled_from([0, 1, 127, 128, 3000, 4075, 4095, 4096, 8192, 20_000])


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.tuples(st.sampled_from([1, 2, 300, 301]), SIZES), max_size=12), st.booleans())
def test_splitting_finds_each_field_wherever_the_window_ends(layout, in_parts):
    fields = [(number, random.Random(size).randbytes(size)) for number, size in layout]
    encoded = [(n, wire.integer(9, -len(c)), wire.field(n, c)) for n, c in fields]
    message = b"".join(scalar + field for _, scalar, field in encoded)

    found, rest = wire.split(
        Span(SourceBytes(b"?" + message), 1, len(message)) if in_parts else message, (1, 300)
    )

    assert [list(map(bytes, part)) for part in found] == [[c for n, c in fields if n == m] for m in (1, 300)]
    assert rest == b"".join(scalar + field * (n in (2, 301)) for n, scalar, field in encoded)
