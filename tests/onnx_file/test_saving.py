"""Saving never loses a model, and external data stays external."""

import errno
import os
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from support import floats, model, run

from shapewright.errors import InvalidModel, UsageError
from shapewright.graph import Tensor, dtypes, wire
from shapewright.onnx_file import load, runnable, save, source_path, to_proto

X = floats(64, 64)
A, B, C = (floats(64, 64, seed=seed) for seed in (1, 2, 3))
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs links and modes")


@pytest.fixture(autouse=True)
def small_files_are_read_in_parts(monkeypatch):
    monkeypatch.setattr("shapewright.onnx_file.loading._READ_WHOLE", 0)


def write(path, data=None):
    """A model for (x + A) * B + C, where C is in a Constant node."""
    proto = model(
        "(float[64,64] x) => (float[64,64] y) { s = Add(x, a) p = Mul(s, b) y = Add(p, c) }", a=A, b=B
    )
    proto.graph.node.insert(
        0, onnx.helper.make_node("Constant", [], ["c"], value=onnx.numpy_helper.from_array(C))
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(proto, path, save_as_external_data=bool(data), location=data, convert_attribute=True)
    return path


def edited(path):
    """With A doubled, and the weights in another order."""
    loaded = load(path)
    a = loaded.graph.initializers[0]
    old = a.const
    a.const = Tensor(dtypes.FLOAT, old.shape, lambda: 2 * old.array())
    loaded.graph.initializers.reverse()
    return loaded


def factor(source):
    """1 for the original, 2 for the edited model; anything else fails."""
    (y,) = run(source, x=X)
    return next(n for n in (1, 2) if np.array_equal(y, (X + n * A) * B + C))


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_external_data_moves_with_the_output(tmp_path):
    loaded = edited(write(tmp_path / "in" / "m.onnx", "weights.bin"))
    (out := tmp_path / "out").mkdir()

    save(loaded, out / "n.onnx")
    assert factor(to_proto(loaded)) == 2
    shutil.rmtree(tmp_path / "in")

    assert names(out) == ["n.onnx", "n.onnx.data"] and (out / "n.onnx").stat().st_size < 1000
    assert factor(out / "n.onnx") == factor(onnx.load(out / "n.onnx")) == 2


def test_a_model_over_the_limit_goes_external(tmp_path, monkeypatch):
    monkeypatch.setattr(wire, "MAX_MESSAGE", 10_000)

    save(edited(write(tmp_path / "m.onnx")), tmp_path / "n.onnx")

    assert names(tmp_path) == ["m.onnx", "n.onnx", "n.onnx.data"] and factor(tmp_path / "n.onnx") == 2


@pytest.mark.parametrize("data", [None, "m.onnx.data", "weights.bin"])
def test_saving_over_the_source_leaves_every_loaded_model_usable(tmp_path, data):
    path = write(tmp_path / "m.onnx", data)
    other, loaded = load(path), edited(path)
    copy = loaded.copy()
    assert source_path(loaded) == path

    save(loaded, path)
    first = path.read_bytes()
    save(loaded, path)

    assert factor(path) == 2 and path.read_bytes() == first and source_path(loaded) is None
    assert names(tmp_path) == sorted({"m.onnx", *(["m.onnx.data", data] if data else [])})
    for kept, expected in (copy, 2), (other, 1):
        save(kept, tmp_path / "again.onnx")
        assert factor(tmp_path / "again.onnx") == expected
        with runnable(kept) as source:
            assert factor(onnx.load_from_string(source) if isinstance(source, bytes) else source) == expected


@pytest.mark.parametrize("source", ["original", "m.onnx"])
def test_a_data_file_that_another_model_uses_is_not_replaced(tmp_path, source):
    path = write(tmp_path / "m.onnx", "m.onnx.data")
    kept = shutil.copy(path, tmp_path / ("backup.onnx" if source == "m.onnx" else source))

    save(edited(tmp_path / source), path)

    assert (factor(kept), factor(path)) == (1, 2)


def test_the_sources_data_file_is_no_output(tmp_path):
    with pytest.raises(UsageError, match="holds the weights"):
        save(load(write(tmp_path / "m.onnx", "w.bin")), tmp_path / "w.bin")


def test_without_hard_links_the_data_keeps_another_name(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.EPERM, "no links here")

    path = write(tmp_path / "m.onnx", "m.onnx.data")
    monkeypatch.setattr(os, "link", unsupported)

    save(edited(path), path)

    assert factor(path) == 2


@pytest.mark.parametrize("data", [None, "m.onnx.data"])
@pytest.mark.parametrize(
    "failure, seen",
    [(OSError(errno.ENOSPC, "No space"), UsageError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failure_in_mid_write_changes_nothing(tmp_path, data, failure, seen):
    def fail():
        raise failure

    path = write(tmp_path / "m.onnx", data)
    before, loaded = names(tmp_path), load(path)
    loaded.graph.initializers[1].const = Tensor(dtypes.FLOAT, B.shape, fail)

    with pytest.raises(seen):
        save(loaded, path)

    assert names(tmp_path) == before and factor(path) == 1


@pytest.mark.parametrize("data", [None, "m.onnx.data"])
def test_a_file_whose_space_is_reserved_has_the_same_bytes(tmp_path, monkeypatch, data):
    loaded = edited(write(tmp_path / "m.onnx", data))

    def saved(folder):
        folder.mkdir()
        save(loaded, folder / "m.onnx")
        return {path.name: path.read_bytes() for path in folder.iterdir()}

    plain = saved(tmp_path / "plain")
    monkeypatch.setattr("shapewright.onnx_file.atomic._LARGE_FILE", 1)
    assert saved(tmp_path / "reserved") == plain


DIES = """
import os, sys
from shapewright.onnx_file import load, save
model, steps, replace = load(sys.argv[1]), iter(range(int(sys.argv[2]))), os.replace
os.replace = lambda *paths: os._exit(9) if next(steps, None) is None else replace(*paths)
model.graph.initializers.reverse()
save(model, sys.argv[1])
"""


@pytest.mark.parametrize("steps", range(4))
def test_a_kill_between_any_two_steps_leaves_a_whole_model(tmp_path, steps):
    path = write(tmp_path / "m.onnx", "m.onnx.data")

    assert subprocess.run([sys.executable, "-c", DIES, path, str(steps)]).returncode == 9
    assert factor(path) == 1


@pytest.mark.parametrize("changed", ["m.onnx", "w.bin"])
def test_a_changed_source_is_noticed(tmp_path, changed):
    loaded = load(write(tmp_path / "m.onnx", "w.bin"))
    with open(tmp_path / changed, "ab") as stream:
        stream.write(b"more")

    with pytest.raises(InvalidModel, match=f"{changed} was changed"):
        save(loaded, tmp_path / "out.onnx")

    assert names(tmp_path) == ["m.onnx", "w.bin"] and source_path(loaded) is None


@pytest.mark.parametrize("name, cause", [("none/out.onnx", "create the folder"), ("", "is a folder")])
def test_an_output_that_cannot_be_written(tmp_path, name, cause):
    with pytest.raises(UsageError, match=cause):
        save(load(write(tmp_path / "m.onnx")), tmp_path / name)


@posix_only
def test_modes_follow_the_umask_or_the_old_file_and_links_are_followed(tmp_path):
    path = write(tmp_path / "real" / "m.onnx")
    usual = path.stat().st_mode
    path.chmod(0o640)
    (link := tmp_path / "link.onnx").symlink_to(path)

    save(edited(path), link)
    save(load(path), tmp_path / "new.onnx")

    assert link.is_symlink() and factor(path) == 2
    assert (path.stat().st_mode & 0o777, (tmp_path / "new.onnx").stat().st_mode) == (0o640, usual)


@posix_only
def test_a_link_into_another_folder_cannot_take_a_data_file(tmp_path):
    path = write(tmp_path / "real" / "m.onnx", "m.onnx.data")
    (link := tmp_path / "link.onnx").symlink_to(path)

    with pytest.raises(UsageError, match="needs a data file"):
        save(load(link), link)


@posix_only
def test_a_link_to_itself_is_no_output(tmp_path):
    (link := tmp_path / "link.onnx").symlink_to("link.onnx")

    with pytest.raises(UsageError, match="cannot write"):
        save(load(write(tmp_path / "m.onnx")), link)


@posix_only
def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    proto = model("(float[2] x) => (float[2] y) { y = Relu(x) }")

    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        save(load(proto), pipe)
        assert onnx.load_from_string(reader.read()) == proto


@pytest.mark.parametrize("data, limit", [("w.bin", 1 << 20), (None, 100)])
def test_a_runnable_file_has_the_edits_and_is_removed(tmp_path, monkeypatch, data, limit):
    monkeypatch.setattr("shapewright.onnx_file.saving._RUN_FROM_MEMORY", limit)
    loaded = edited(write(tmp_path / "m.onnx", data))
    before = names(tmp_path)

    with runnable(loaded) as path:
        assert factor(path) == 2

    assert not os.path.exists(path) and names(tmp_path) == before


def pointing(path, **entries):
    proto = onnx.load(write(path, "w.bin"), load_external_data=False)
    for entry in proto.graph.initializer[0].external_data:
        entry.value = entries.get(entry.key, entry.value)
    path.write_bytes(proto.SerializeToString())
    return path


@pytest.mark.parametrize(
    "key, value, cause",
    [
        ("location", "../other.bin", "outside"),
        ("location", "sub\\..\\..\\other.bin", "outside"),
        ("location", "{root}/other.bin", "outside"),
        ("location", "gone.bin", "missing"),
        ("location", "", "no file"),
        ("offset", "40000", "too short"),
        ("offset", "-1", "offset or length"),
        ("offset", "ten", "offset or length"),
        ("length", "8", "offset or length"),
    ],
)
def test_bad_references_to_data(tmp_path, key, value, cause):
    (tmp_path / "other.bin").write_bytes(A.tobytes())

    with pytest.raises(InvalidModel, match=cause):
        load(pointing(tmp_path / "in" / "m.onnx", **{key: value.format(root=tmp_path)}))


@posix_only
def test_a_data_link_may_not_leave_the_folder(tmp_path):
    path = pointing(tmp_path / "in" / "m.onnx", location="link.bin")
    (tmp_path / "other.bin").write_bytes(A.tobytes())
    (path.parent / "link.bin").symlink_to(tmp_path / "other.bin")

    with pytest.raises(InvalidModel, match="leads outside"):
        load(path)


@posix_only
@pytest.mark.parametrize("store", ["models--org--name/blobs", "blobs/ab"])
def test_a_hugging_face_cache_opens(tmp_path, store):
    path = write(tmp_path / "models--org--name/snapshots/0123/onnx/m.onnx", "m.onnx_data")
    for file, blob in (
        (path, "models--org--name/blobs/aaaa"),
        (path.with_name("m.onnx_data"), f"{store}/bbbb"),
    ):
        (tmp_path / blob).parent.mkdir(parents=True, exist_ok=True)
        file.symlink_to(file.rename(tmp_path / blob))
    loaded = load(path)

    assert_array_equal(loaded.graph.initializers[1].const.array(), B)
    with runnable(loaded) as source:
        assert factor(source) == 1


def test_a_proto_without_its_external_data_is_refused(tmp_path):
    with pytest.raises(InvalidModel, match="pass the model's path"):
        load(onnx.load(write(tmp_path / "m.onnx", "w.bin"), load_external_data=False))


@pytest.mark.parametrize("kernel", ["copies", "stops halfway", "refuses"])
def test_large_weights_are_copied_whole_whatever_the_kernel_does(tmp_path, monkeypatch, kernel):
    weights = {"a": floats(512, 1024, seed=1), "b": floats(512, 1024, seed=2)}
    proto = model("(float[1024] x) => (float[512,1024] y) { s = Add(x, a) y = Mul(s, b) }", **weights)
    onnx.save(proto, tmp_path / "in.onnx", save_as_external_data=True, location="in.data")
    calls = []

    def copy(source, target, count, offset):
        calls.append(offset)
        if kernel == "refuses" or len(calls) > 1:
            raise OSError(errno.EXDEV, "another device")
        return os.write(target, os.pread(source, count // 2, offset))

    if kernel != "copies":
        if not hasattr(os, "copy_file_range"):
            pytest.skip("needs copy_file_range")
        monkeypatch.setattr(os, "copy_file_range", copy)

    save(load(tmp_path / "in.onnx"), tmp_path / "out.onnx")

    for tensor in onnx.load(tmp_path / "out.onnx").graph.initializer:
        assert_array_equal(onnx.numpy_helper.to_array(tensor), weights[tensor.name])
    assert calls or kernel == "copies"
