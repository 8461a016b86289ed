"""Every run ends, fits in memory, and answers to Ctrl-C."""

import _thread
import signal
import sys
import threading
import warnings

import numpy as np
import pytest
from support import floats, model, subject

import shapewright as sw
from shapewright.errors import Mismatch
from shapewright.verification import Runner, check_equal, limits, sessions, trials, verdict

f32 = np.float32


def doubling(factor=2):
    """It multiplies x until all of it is above 100, which a negative entry never is."""
    return subject(
        """(float[1,16] x) => (float[1,16] y) {
            y = Loop("", yes, x) <body = b (int64 i, bool c, float[1,16] v) => (bool more, float[1,16] w) {
                w = Mul(v, factor) least = ReduceMin<keepdims=0>(w) more = Less(least, limit) }> }""",
        yes=True,
        limit=f32(100),
        factor=f32(factor),
    )


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(limits, "_SHORT", 0.1)


def test_a_loop_that_made_up_inputs_never_end_gets_tamer_ones(impatient):
    assert check_equal(doubling(), doubling()).verified


def test_a_loop_that_no_inputs_end_is_not_compared(impatient):
    found = check_equal(doubling(1), doubling(1))
    assert (
        not found.verified and "did not end" in found.not_compared[0] and "--sample" in found.not_compared[0]
    )


def test_a_result_that_never_ends_is_a_mismatch(impatient):
    with pytest.raises(Mismatch, match="did not end"):
        check_equal(doubling(), doubling(1))


def test_python_code_is_bounded_too():
    def endless(feeds):
        while feeds["x"].min() < 100:
            pass

    with pytest.raises(limits.OverLimit):
        sessions.Session.of_function(endless)({"x": floats(3)}, seconds=0.05)
    assert sys.getprofile() is None


def test_a_run_that_takes_too_much_memory_is_stopped(monkeypatch):
    growing = iter(range(0, 1 << 60, 1 << 40))
    monkeypatch.setattr(limits, "_memory_in_use", lambda: next(growing))
    assert "half of the machine's memory" in check_equal(doubling(1), doubling(1)).skipped[0]


def test_ctrl_c_stops_a_run(request):
    # A process that is started in the background ignores Ctrl-C.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    runner = Runner(doubling())
    runner({"x": np.ones((1, 16))})
    threading.Timer(0.1, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        runner({"x": -np.ones((1, 16))})
    for thread in threading.enumerate():
        if thread.name == "shapewright run":
            thread.join(20)
            assert not thread.is_alive()


def test_an_original_that_always_fails_is_not_tried_at_huge_sizes():
    body = "wide = MatMul(x, up) i = Cast<to=7>(wide) j = Add(i, far) y = Gather(up, j)"
    failing = subject(f"(float[b, seq, 2] x) => (float[] y) {{ {body} }}", up=floats(2, 3), far=99)
    big = subject(
        "(float[b, seq, 2] x) => (float[] y) { w = MatMul(x, up) m = ReduceMax(w) i = Cast<to=7>(m) "
        "j = Add(i, far) y = Gather(up, j) }",
        up=floats(2, 15000),
        far=99,
    )
    for tried, reached in (failing, True), (big, False):
        steps = []
        assert check_equal(tried, tried, progress=steps.append).skipped
        assert any("seq=16000" in step for step in steps) == reached


def test_a_thousand_dims_are_no_problem():
    inputs, outputs = (", ".join(f"float[n{i}] {side}{i}" for i in range(1050)) for side in "xy")
    many = subject(f"({inputs}) => ({outputs}) {{ {' '.join(f'y{i} = Relu(x{i})' for i in range(1050))} }}")
    assert check_equal(many, many).verified


@pytest.mark.parametrize("without_onnxruntime", [False, True])
def test_runs_in_threads_leave_the_warning_filters_alone(without_onnxruntime, monkeypatch):
    if without_onnxruntime:
        monkeypatch.setitem(sys.modules, "onnxruntime", None)
    result, x = sw.infer(model("(float[n,n] x) => (float[n,n] y) { y = MatMul(x, x) }")), floats(200, 200)
    result.run(x=x)
    before = list(warnings.filters)
    threads = [threading.Thread(target=lambda: [result.run(x=x) for _ in range(20)]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert warnings.filters == before


def test_a_slow_model_is_spared_its_optional_runs(monkeypatch):
    monkeypatch.setattr(trials, "_SPARE_SECONDS", -1)
    monkeypatch.setattr(verdict, "_NOISE_SECONDS", -1)
    text = "(float[1, 8] x, int64[1, 8] mask) => (float[] y) { m = Cast<to = 1>(mask) y = %s(x, m) }"
    found = check_equal(subject(text % "Mul"), subject(text % "Mul"))
    assert found.verified and len(found.checks) == 1 and "slow" in found.notes[0]
    with pytest.raises(Mismatch, match="smaller sizes"):
        check_equal(subject(text % "Mul"), subject(text % "Add"))
