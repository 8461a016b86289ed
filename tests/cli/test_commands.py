"""The command line: exit statuses, output, and what is left on disk."""

import json
import subprocess
import sys

import onnx
import pytest
from numpy.testing import assert_array_equal
from support import floats, model, run

from shapewright.cli import main

BAKED = "(float[1,2,3] x) => (float[1,6] y) <int64[2] to = {1,6}> { y = Reshape(x, to) }"
HALVES = """(float[1,1,h] x) => (y) <float[3] twice = {1,1,2}> {
    p = MaxPool<kernel_shape=[2], strides=[2]>(x)  u = Resize(p, , twice)
    [join] y = Concat<axis=1>(u, x) }"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(model(BAKED), "baked.onnx")
    onnx.save(model(HALVES), "halves.onnx")
    return tmp_path


@pytest.mark.parametrize(
    "words",
    [
        "baked.onnx --batch",
        "--batch baked.onnx",
        "baked.onnx --batch rows",
        "baked.onnx --batch 4",
        "baked.onnx --input -1,2,3",
        "baked.onnx --input x:n,2,3 --dim n=4",
    ],
)
def test_ways_to_ask_for_a_batch(words):
    assert main(["reshape", *words.split(), "-o", "out.onnx"]) == 0
    assert_array_equal(run("out.onnx", x=floats(4, 2, 3))[0], floats(4, 2, 3).reshape(4, 6))


def test_one_option_may_be_followed_by_several_shapes():
    onnx.save(model("(float[a] x, float[b] z) => (y) { y = Concat<axis=0>(x, z) }"), "two.onnx")
    assert main(["reshape", "--input", "x:2", "z:3", "two.onnx", "-o", "out.onnx"]) == 0
    assert onnx.load("out.onnx").graph.output[0].type.tensor_type.shape.dim[0].dim_value == 5


def test_the_summary_shows_shapes_axes_and_checks(capsys):
    main(["reshape", "baked.onnx", "--batch", "-o", "out.onnx"])
    text = capsys.readouterr().out
    for part in (
        "[1, 2, 3]",
        "-> [batch, 6]",
        "batch on axis 0",
        "rewrote 1 Reshape",
        "row by row",
        "wrote out.onnx",
    ):
        assert part in text


def test_the_source_may_be_overwritten():
    assert main(["reshape", "baked.onnx", "--batch", "-o", "baked.onnx"]) == 0
    assert run("baked.onnx", x=floats(2, 2, 3))[0].shape == (2, 6)


@pytest.mark.parametrize(
    "words",
    [
        "reshape halves.onnx --dim h=8 -o o.onnx",
        "infer halves.onnx",
        "simplify halves.onnx -o o.onnx",
        "verify halves.onnx halves.onnx",
    ],
)
def test_every_command_speaks_json(words, capsys):
    assert main([*words.split(), "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert facts["command"] == words.split()[0]
    assert facts["inputs"][0]["name"] == "x"


def test_a_size_that_cannot_run_names_the_node_and_the_nearest_sizes(folder, capsys):
    assert main(["reshape", "halves.onnx", "--dim", "h=9", "-o", "out.onnx", "--json"]) == 1
    printed = capsys.readouterr()
    for part in 'Concat "join"', "[1, 1, 8]", "[1, 1, 9]", "h=8 or 10":
        assert part in printed.err
    assert json.loads(printed.out)["error"]["node"] == 'Concat "join"'
    assert not (folder / "out.onnx").exists()


@pytest.mark.parametrize(
    "words, cause",
    [
        ("reshape baked.onnx -o out.onnx", "no shape is asked for"),
        ("reshape baked.onnx --batch", "-o/--output"),
        ("reshape baked.onnx --batch 0 -o out.onnx", "no batch"),
        ("reshape baked.onnx --dim steps=3 -o out.onnx", 'no dim named "steps"'),
        ("reshape baked.onnx --input y:1,6 -o out.onnx", 'its inputs are "x"'),
        ("reshape baked.onnx --input x:n,n,3 -o out.onnx", "need different names"),
        ("reshape baked.onnx --batch --sample none.npz -o out.onnx", "none.npz"),
        ("reshape none.onnx --batch -o out.onnx", "none.onnx"),
        ("reshape baked.onnx --batch -o no/out.onnx", "no/out.onnx"),
        ("simplify invalid.onnx -o out.onnx", "not valid"),
        ("reshape invalid.onnx --batch -o out.onnx", "not valid"),
        ("shrink baked.onnx", "invalid choice"),
    ],
)
def test_a_wrong_call_or_a_bad_file_exits_with_2(words, cause, folder, capsys):
    onnx.save(model(BAKED.replace("{1,6}", "{1,5}")), "invalid.onnx")
    assert main(words.split()) == 2
    assert cause in capsys.readouterr().err
    assert not (folder / "out.onnx").exists()


def test_models_that_differ_exit_with_1(capsys):
    onnx.save(model(BAKED.replace("y = Reshape(x, to)", "n = Neg(x) y = Reshape(n, to)")), "other.onnx")
    assert main(["verify", "baked.onnx", "other.onnx"]) == 1
    assert "largest difference" in capsys.readouterr().err


def test_a_custom_op_is_compared_around(capsys):
    onnx.save(
        model(
            BAKED.replace("y = Reshape(x, to)", "m = acme.Mystery(x) y = Reshape(m, to)"), domains=["acme"]
        ),
        "m.onnx",
    )
    assert main(["reshape", "m.onnx", "--batch", "-o", "out.onnx"]) == 0
    assert "no runtime here has acme.Mystery" in capsys.readouterr().out


def test_a_name_cannot_steer_the_terminal(capsys):
    proto = model(BAKED)
    proto.graph.input[0].name = proto.graph.node[0].input[0] = "x\x1b[2J\nwrote evil"
    onnx.save(proto, "odd.onnx")
    main(["infer", "odd.onnx"])
    main(["infer", "odd.onnx", "--input", "y:1"])
    text = "".join(capsys.readouterr())
    assert "\x1b" not in text
    assert "\nwrote evil" not in text


def imported_by(*words):
    code = """import sys; from shapewright.cli import main
try: main(sys.argv[1:])
finally: print(*sys.modules, file=sys.stderr)"""
    return subprocess.run(
        [sys.executable, "-c", code, *words], capture_output=True, text=True, check=True
    ).stderr.split()


def test_slow_imports_stay_off_the_common_paths():
    assert "numpy" not in imported_by("--help")
    assert not {"shapewright.simplifier", "shapewright.verification"} & set(
        imported_by("infer", "baked.onnx")
    )
    assert not {"onnx", "onnxruntime"} & set(
        imported_by("reshape", "baked.onnx", "--batch", "--no-verify", "-o", "o.onnx")
    )


def test_no_command_opens_a_socket():
    code = """import sys; from shapewright.cli import main
sys.addaudithook(lambda event, _: event.startswith("socket.") and print("NETWORK", event))
main(["reshape", "baked.onnx", "--batch", "-o", "o.onnx"]); main(["explain", "o.onnx", "--html", "o.html"])"""
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "wrote o.onnx" in printed
    assert "NETWORK" not in printed
