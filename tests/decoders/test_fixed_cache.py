"""With a fixed cache, a row's logits are those of one call of the source, in onnxruntime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from decoders.toy_decoders import POSITIONS, ROWS, assert_decodes, decoder, grouped
from support import floats, model, ops

import shapewright as sw

SLOTS = 8
NEWER_ATTENTION = pytest.mark.skipif(
    tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 23),
    reason="needs the attention ops of onnxruntime 1.23",
)


def fixed(source, mode="full", **options):
    result = sw.reshape(source, cache=SLOTS, cache_output=mode, **options)
    assert result.report.verification.checks
    assert not result.report.verification.skipped
    return result


@pytest.mark.parametrize("mode", ["full", "new"])
@pytest.mark.parametrize("positions", POSITIONS)
def test_each_way_to_count_positions_is_right_under_padding(positions, mode):
    source = decoder(positions)
    assert_decodes(fixed(source, mode), source, SLOTS, mode)


@pytest.mark.parametrize(
    "options",
    [
        {"mask": None},
        {"mask": "int32"},
        {"mask": "bool"},
        {"low": -np.inf},
        {"low": -np.inf, "mask": None},
        {"causal": "window"},
        {"causal": "first call only"},
        {"causal": "by position", "positions": "input"},
        {"causal": "cache_position", "positions": "cache_position"},
        {"dims": ("?", "?", "?", "?")},
        {"dims": (1, "seq", "past", '"past + 1"')},
    ],
    ids=str,
)
def test_each_kind_of_mask_hides_the_unused_slots(options):
    source = decoder(**options)
    assert_decodes(fixed(source, batch=2), source, SLOTS)


@NEWER_ATTENTION
@pytest.mark.parametrize("mask", ["int64", None])
def test_a_fused_attention_gets_the_mask_that_it_lacks(mask):
    attention = "o = Attention<scale=1.0>(q, present@, present@, bias)"
    source = decoder(attention=attention, mask=mask, opset=23, ir=11)
    assert_decodes(fixed(source), source, SLOTS)


def test_a_source_for_one_token_at_a_time_becomes_causal():
    result = fixed(decoder(causal="none"))
    assert_decodes(result, decoder(), SLOTS)
    assert any("no causal mask" in note for note in result.report.notes)


@pytest.mark.parametrize("batch", [1, 2])
def test_a_static_export_is_freed_first(batch):
    result = fixed(decoder("input", dims=(batch, 3, 7, 10)), batch=2)
    assert_decodes(result, decoder("input"), SLOTS)


def test_a_static_export_of_one_token_keeps_that_size():
    result = fixed(decoder("input", dims=(1, 1, 7, 8)))
    assert result.shapes["attention_mask"] == (1, SLOTS + 1)


def test_the_pinned_models_are_static_and_have_the_ports_of_the_contract():
    prefill, step = sw.reshape(decoder(mask=None), batch=1, cache=SLOTS, dims={"seq": [3, 1]})
    for result, seq in (prefill, 3), (step, 1):
        assert result.shapes["attention_mask"] == (1, SLOTS + seq)
        assert result.shapes["position_ids"] == (1, seq)
        assert result.shapes["past0"] == result.shapes["present0"] == (1, 2, SLOTS, 4)
        assert not {"Shape", "Range"} & set(ops(result))


@NEWER_ATTENTION
@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"options": ", local_window_size=3"},
        {"options": ", softcap=2.0, scale=0.1"},
        {"options": ", rotary_interleaved=1"},
        {"options": ", smooth_softmax=1"},
        {"sinks": True},
    ],
    ids=str,
)
def test_grouped_query_attention_stays_at_batch_1_and_is_spelled_out_above(options, batch):
    source = grouped(**options)
    result = fixed(source, batch=batch, dims={"kv_cache_dim": 16})
    assert_decodes(result, source, SLOTS, rows=batch, head=16)
    assert ("GroupQueryAttention" in ops(result)) == (batch == 1)


def merged(later):
    """`later` as one branch of an If, whose other branch reads an input of its own."""
    graph, make = later.graph, onnx.helper
    names = [port.name for port in graph.output]
    for node in graph.node:
        for ports in node.input, node.output:
            ports[:] = [f"later_{name}" if name in names else name for name in ports]
    untyped = make.make_empty_tensor_value_info
    then = make.make_graph(graph.node, "later", [], [untyped(f"later_{name}") for name in names])
    firsts = [make.make_node("Expand", ["start", "heads"], [f"first_{name}"]) for name in names]
    otherwise = make.make_graph(firsts, "first", [], [untyped(f"first_{name}") for name in names])
    del graph.node[:]
    graph.node.append(
        make.make_node("If", ["use_cache_branch"], names, then_branch=then, else_branch=otherwise)
    )
    graph.input.append(make.make_tensor_value_info("use_cache_branch", onnx.TensorProto.BOOL, [1]))
    graph.input.append(make.make_tensor_value_info("start", onnx.TensorProto.FLOAT, [1]))
    return later


def test_a_merged_decoder_loses_its_flag_and_what_only_the_first_step_reads():
    assert_decodes(fixed(merged(decoder())), decoder(), SLOTS)


@pytest.mark.parametrize("positions", ["input", "range", "slice", "counted mask"])
def test_more_slots_and_tokens_than_a_table_has_rows_are_refused(positions):
    source = decoder(positions)
    sw.reshape(source, batch=1, cache=ROWS - 3, dims={"seq": 3})
    for slots, seq in (ROWS - 3, 4), (ROWS, 1):
        with pytest.raises(sw.Refusal, match="beyond the limit") as caught:
            sw.reshape(source, batch=1, cache=slots, dims={"seq": seq})
        assert "placed" in caught.value.node


def test_a_switch_of_tables_at_some_length_limits_the_slots(monkeypatch):
    switch = """long = Greater(total, ten)  [switch] table = If(long) <
        then_branch = a () => (float[24,8] t) { t = Neg(places) },
        else_branch = b () => (float[24,8] u) { u = Identity(places) }>
        placed = Gather(table, position_ids)"""
    monkeypatch.setitem(POSITIONS, "switch", switch)
    source = decoder("switch", ten=SLOTS + 3)
    assert_decodes(fixed(source), source, SLOTS)
    with pytest.raises(sw.Refusal, match='If "switch"'):
        sw.reshape(source, cache=SLOTS, dims={"seq": 4})


def test_attention_by_fixed_chunks_is_refused_with_the_node_even_unverified():
    with pytest.raises(sw.Refusal, match="slot of each key") as caught:
        sw.reshape(decoder(causal="chunks"), cache=SLOTS, verify=False)
    assert caught.value.node.startswith("Div")


def test_the_law_finds_what_the_structure_does_not_show(monkeypatch):
    monkeypatch.setattr("shapewright.decoders.repairs.require_relative_slots", lambda editor: None)
    with pytest.raises(sw.Mismatch):
        sw.reshape(decoder(causal="chunks"), cache=SLOTS + 1)


def test_a_recurrent_state_is_refused_with_the_node():
    source = model(
        """(float[seq,batch,4] x, float[1,batch,3] h) => (float[1,batch,3] next) {
            [cell] all, next = GRU<hidden_size=3>(x, w, r, , , h) }""",
        w=floats(1, 9, 4),
        r=floats(1, 9, 3),
    )
    with pytest.raises(sw.Refusal, match="padding") as caught:
        sw.reshape(source, cache=SLOTS)
    assert caught.value.node == 'GRU "cell"'


def test_a_model_with_no_cache_is_refused():
    with pytest.raises(sw.Refusal, match="no key-value cache"):
        sw.reshape(model("(float[batch,4] x) => (y) { y = Relu(x) }"), cache=SLOTS)


def test_a_size_for_the_past_must_agree_with_the_cache():
    assert fixed(decoder(), dims={"past": SLOTS, "seq": 2, "total": SLOTS + 2}).shapes["past0"][2] == SLOTS
    with pytest.raises(sw.UsageError, match="makes `past` 8"):
        sw.reshape(decoder(), cache=SLOTS, dims={"past": 5})


@pytest.mark.parametrize("slots", [1, 2, 3])
def test_a_cache_of_very_few_slots_is_verified(slots):
    result = sw.reshape(decoder(), batch=2, cache=slots, dims={"seq": 2})
    assert result.shapes["attention_mask"] == (2, slots + 2)


@pytest.mark.parametrize("past", [0, 3])
def test_a_sample_of_the_source_gives_the_law_its_tokens(past):
    sample = {"input_ids": np.arange(1, 9).reshape(2, 4), "attention_mask": np.ones((2, past + 4), np.int64)}
    sample |= {"past0": floats(2, 2, past, 4), "past1": floats(2, 2, past, 4, seed=1)}
    assert any("sample" in check.kind for check in fixed(decoder(), sample=sample).report.verification.checks)


@pytest.mark.parametrize("end, presents", [("x2", ["present0", "present1"]), ("x1", ["present0"])])
def test_a_cut_keeps_the_presents_of_the_layers_that_remain(end, presents):
    result = fixed(decoder(), end=end)
    assert [port.name for port in result.to_proto().graph.output] == [end, *presents]
    assert result.shapes["present0"][2] == SLOTS
