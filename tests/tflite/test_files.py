"""The commands on .tflite files, and files that are not as they should be."""

import json
import random
import subprocess
import sys

import pytest
from lite_models import FILES, assert_close, flatbuffers, pack, parse, random_inputs, row_by_row, run, schema

import shapewright as sw
from shapewright.cli import main


def test_the_format_is_known_by_its_identifier_and_a_file_may_replace_its_source(tmp_path):
    original, path = FILES["vit"].read_bytes(), tmp_path / "model.bin"
    path.write_bytes(original)

    assert main(["reshape", str(path), "--batch", "2", "--no-verify", "-o", str(path)]) == 0

    inputs = random_inputs(original, 2)
    assert_close(run(path.read_bytes(), *inputs), row_by_row(original, *inputs))
    assert list(tmp_path.iterdir()) == [path]


def test_several_sizes_in_one_call(tmp_path):
    pattern = str(tmp_path / "model-{batch}.tflite")

    assert main(["reshape", str(FILES["unet"]), "--dim", "batch=2,4", "--no-verify", "-o", pattern]) == 0

    for batch in 2, 4:
        graph = parse((tmp_path / f"model-{batch}.tflite").read_bytes()).subgraphs[0]
        assert list(graph.tensors[graph.outputs[0]].shape) == [batch, 32, 32, 2]


def test_infer_gives_the_files_own_tensors_and_leaves_a_true_file_as_it_is(capsys):
    original = FILES["resnet-int8"].read_bytes()

    assert main(["infer", str(FILES["resnet-int8"]), "--json"]) == 0

    stored = {tensor.name.decode(): list(tensor.shape) for tensor in parse(original).subgraphs[0].tensors}
    assert json.loads(capsys.readouterr().out)["shapes"] == stored
    assert sw.infer(original).to_bytes() == original


def test_infer_names_the_operator_that_holds_a_size():
    with pytest.raises(sw.Refusal, match=r'CONCATENATION "|RESHAPE "'):
        sw.infer(FILES["unet"], "1,48,48,3")


def test_explain_names_operators_as_the_file_does():
    explanation = sw.explain(FILES["ssd-zip"])

    assert "CONV_2D" in explanation.to_html()
    assert 'CONV_2D "functional/conv2d/' in str(explanation)
    assert "ssd-zip.dynamic.tflite" in str(explanation)


def test_explain_does_not_offer_to_free_what_the_format_can_only_pin():
    text = str(sw.explain(FILES["gru-while"]))

    assert "only as numbers" in text
    assert "x:batch,seq" not in text


def test_verify_compares_a_batch_by_rows_and_finds_other_weights():
    original = FILES["espcn-dynamic-range"].read_bytes()
    model = parse(original)
    largest = max(model.buffers, key=lambda buffer: 0 if buffer.data is None else buffer.data.size)
    largest.data = largest.data[::-1].copy()

    assert sw.verify(original, sw.reshape(original, batch=3, verify=False)).verification.complete
    with pytest.raises(sw.Mismatch):
        sw.verify(original, pack(model))


@pytest.mark.parametrize(
    "words",
    [
        ["--static"],
        ["--max-rank", "4"],
        ["--end", "x"],
        ["--set", "x=1"],
        ["--cache", "8"],
        ["--batch-first"],
    ],
)
def test_an_option_for_onnx_alone_is_refused_by_name(words, tmp_path, capsys):
    assert main(["reshape", str(FILES["unet"]), "--batch", "2", *words, "-o", str(tmp_path / "out")]) == 2

    assert f"{words[0]} is for ONNX" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_simplify_says_that_it_needs_onnx():
    with pytest.raises(sw.UsageError, match="needs an ONNX"):
        sw.simplify(FILES["unet"])


def test_without_the_extra_the_error_gives_the_pip_command():
    code = (
        "import sys; sys.modules['ai_edge_litert'] = None; from shapewright.cli import main; sys.exit(main())"
    )

    done = subprocess.run(
        [sys.executable, "-c", code, "infer", FILES["unet"]], capture_output=True, text=True
    )

    assert done.returncode == 2
    assert "pip install 'shapewright[tflite]'" in done.stderr


def test_weights_in_other_files_are_refused():
    model = parse(FILES["unet"].read_bytes())
    if not hasattr(schema, "ExternalBufferT"):
        pytest.skip("this LiteRT has no external buffers")
    model.externalBuffers = [schema.ExternalBufferT()]

    with pytest.raises(sw.Refusal, match="external_buffers"):
        sw.reshape(pack(model), batch=2)


def test_the_slot_that_circle_uses_for_something_else_is_kept(monkeypatch):
    def with_data_format(builder):
        builder.PrependInt8Slot(5, 1, 0)
        return builder.EndObject()

    monkeypatch.setattr(schema, "SubGraphEnd", with_data_format)
    original = pack(parse(FILES["circle-detector"].read_bytes()), b"CIR0")

    content = sw.reshape(original, batch=2).to_bytes()

    table = schema.Model.GetRootAs(content).Subgraphs(0)._tab
    assert table.GetSlot(4 + 2 * 5, 0, flatbuffers.number_types.Int8Flags) == 1


@pytest.mark.parametrize("name", ["gru-while", "shufflenet-outside", "ssd-zip", "circle-classifier"])
def test_a_truncated_file_gets_its_cause(name, tmp_path, capsys):
    content, path = FILES[name].read_bytes(), tmp_path / "cut.tflite"
    for size in 8, 100, len(content) // 2, len(content) - 200:
        path.write_bytes(content[:size])

        assert main(["reshape", str(path), "--batch", "2", "-o", str(tmp_path / "out.tflite")]) == 2

        assert "damaged or cut short" in capsys.readouterr().err
        assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["gru-while", "atrous", "lstm-fused", "circle-detector", "unet-int8"])
def test_damage_anywhere_gives_a_result_or_one_of_our_errors(name, tmp_path):
    content, chance, path = FILES[name].read_bytes(), random.Random(name), tmp_path / "damaged"
    statuses = set()
    for _ in range(40):
        damaged = bytearray(content)
        for _ in range(chance.choice([1, 3, 10])):
            damaged[chance.randrange(8, len(content))] = chance.choice([0, 1, 255, chance.randrange(256)])
        path.write_bytes(damaged)
        try:
            sw.reshape(path, batch=2, verify=False).to_bytes()
            statuses.add(0)
        except sw.ShapewrightError as error:
            statuses.add(error.exit_status)

    assert {0, 2} <= statuses
