"""Files from the real converters, against their source frameworks and against LiteRT row by row."""

import io
import pickle
import zipfile

import numpy as np
import pytest
from lite_models import (
    FILES,
    MODELS,
    assert_close,
    assert_stored_shapes_are_true,
    op_names,
    parse,
    random_inputs,
    row_by_row,
    run,
)

import shapewright as sw


def sample_of(name):
    with np.load(MODELS / f"{name}.npz") as data:
        return [[data[key] for key in data if key.startswith(side)] for side in ("in:", "out:")]


def resized(name, **options):
    inputs, graph = sample_of(name)[0], parse(FILES[name].read_bytes()).subgraphs[0]
    shapes = {graph.tensors[index].name.decode(): x.shape for index, x in zip(graph.inputs, inputs)}
    return sw.reshape(FILES[name], shapes, **{"verify": False, **options})


@pytest.mark.parametrize("name", FILES)
def test_another_size_gives_what_the_source_framework_gives(name):
    inputs, outputs = sample_of(name)

    content = resized(name).to_bytes()

    assert_close(run(content, *inputs), outputs)
    assert_stored_shapes_are_true(content, *inputs)


@pytest.mark.parametrize("name", FILES)
def test_each_row_of_a_pinned_batch_is_the_original(name):
    original = FILES[name].read_bytes()
    inputs = random_inputs(original, 3)

    content = sw.reshape(original, batch=3, verify=False).to_bytes()

    assert_close(run(content, *inputs), row_by_row(original, *inputs))
    assert_stored_shapes_are_true(content, *inputs)
    assert "SHAPE" not in op_names(content)


@pytest.mark.parametrize("name", [name for name in FILES if name != "lstm-fused"])
def test_a_free_batch_takes_a_strict_resize(name):
    original = FILES[name].read_bytes()

    content = sw.reshape(original, batch=True, verify=False).to_bytes()

    for inputs in random_inputs(original, 1), random_inputs(original, 4):
        assert_close(run(content, *inputs), row_by_row(original, *inputs))
        assert_stored_shapes_are_true(content, *inputs)


@pytest.mark.parametrize("name", ["unet", "vit", "ssd-zip"])
def test_pinning_a_freed_batch_leaves_no_shape_arithmetic(name):
    original = FILES[name].read_bytes()
    inputs = random_inputs(original, 2)

    content = sw.reshape(sw.reshape(original, batch=True, verify=False), batch=2, verify=False).to_bytes()

    assert_close(run(content, *inputs), row_by_row(original, *inputs))
    assert "SHAPE" not in op_names(content)


def test_the_state_of_a_fused_lstm_cannot_follow_a_free_batch():
    with pytest.raises(sw.Refusal, match="has a state") as caught:
        sw.reshape(FILES["lstm-fused"], batch=True)

    assert caught.value.node == 'UNIDIRECTIONAL_SEQUENCE_LSTM "tfl.unidirectional_sequence_lstm"'


def test_free_lengths_are_written_where_the_format_can_hold_them():
    inputs, outputs = sample_of("mobilenet")

    content = sw.reshape(FILES["mobilenet"], "batch,height,width,3", verify=False).to_bytes()

    assert_close(run(content, *inputs), outputs)


def test_a_pool_over_a_whole_free_map_is_refused_by_name():
    with pytest.raises(sw.Refusal, match=r"AVERAGE_POOL_2D .* only as numbers"):
        sw.reshape(FILES["resnet-int8"], "1,height,width,3")


def test_a_size_that_the_model_cannot_take_is_refused_with_the_nearest_ones():
    with pytest.raises(sw.Refusal, match="608 or 640") as caught:
        sw.reshape(FILES["keywords-stft"], "1,613")

    assert caught.value.node.startswith('RESHAPE "')


def buffers(content):
    found = parse(content).buffers
    outside = [content[own.offset : own.offset + own.size] for own in found if own.offset > 1]
    return outside + [bytes(own.data) for own in found if own.data is not None]


@pytest.mark.parametrize(
    "name", ["shufflenet-outside", "ssd-zip", "stereo-signature", "unet-int8", "circle-detector"]
)
def test_all_else_comes_out_as_it_went_in(name):
    def kept(content, count):
        model = parse(content)
        tensors = model.subgraphs[0].tensors[:count]
        scales = [None if t.quantization is None else repr(vars(t.quantization)) for t in tensors]
        signatures = [
            (own.signatureKey, [vars(port) for port in (*own.inputs, *own.outputs)])
            for own in model.signatureDefs or []
        ]
        metadata = [vars(entry) for entry in model.metadata or []]
        tensors = [(t.name, t.type, t.buffer) for t in tensors]
        return content[4:8], model.version, model.description, tensors, scales, signatures, metadata

    original, content = FILES[name].read_bytes(), resized(name).to_bytes()

    count = len(parse(original).subgraphs[0].tensors)
    assert kept(content, count) == kept(original, count)
    assert set(buffers(original)) <= set(buffers(content))
    assert (len(content) - len(original)) % 64 == 0


def test_an_appended_zip_still_counts_from_the_start_of_the_file():
    original, content = FILES["ssd-zip"].read_bytes(), resized("ssd-zip").to_bytes()

    before, after = zipfile.ZipFile(io.BytesIO(original)), zipfile.ZipFile(io.BytesIO(content))

    assert [after.read(name) for name in after.namelist()] == [
        before.read(name) for name in before.namelist()
    ]
    assert int.from_bytes(content[-6:-2], "little") == content.index(b"PK\x01\x02")


def test_an_input_answers_to_its_name_in_a_signature():
    result = sw.reshape(FILES["stereo-signature"], {"left": [1, 32, 40, 3]}, verify=False)

    assert [port.after for port in result.report.inputs] == [(1, 32, 40, 3)] * 2


def test_a_batch_is_verified_with_both_sets_of_kernels():
    checked = sw.reshape(FILES["circle-detector"], batch=10).report.verification

    assert checked.verified and checked.runtime == "LiteRT"
    assert {"XNNPACK" in check.kind for check in checked.checks} == {False, True}


def test_another_size_counts_as_verified_only_with_values_at_that_size():
    (x,), (y,) = sample_of("unet")

    assert not resized("unet", verify=True).report.verification.verified
    assert resized("unet", verify=True, sample={"x": x, "out:0": y}).report.verification.verified
    with pytest.raises(sw.Mismatch):
        resized("unet", sample={"x": x, "out:0": y[:, ::-1]})


def test_a_result_runs_and_pickles():
    inputs, outputs = sample_of("gru-while")

    result = pickle.loads(pickle.dumps(resized("gru-while")))

    assert_close(result.run(x=inputs[0]), outputs)
    assert result.shapes["Identity"] == outputs[0].shape
