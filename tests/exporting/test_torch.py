"""`export` of real torch modules. The module itself is the oracle."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import run

import shapewright as sw

torch = pytest.importorskip("torch")
nn = torch.nn

SEQ = {"x": ["batch", "n", 8]}


class Applied(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.linear, self.function = nn.Linear(8, 8), function

    def forward(self, x):
        return self.function(self.linear(x))


def assert_same(result, module, *shapes):
    for shape in shapes:
        x = torch.randn(shape)
        with torch.no_grad():
            assert_allclose(run(result, x=x.numpy())[0], module(x).numpy(), rtol=1e-3, atol=1e-5)


def padded_if_odd(x):
    if x.shape[1] % 2:
        x = nn.functional.pad(x, (0, 0, 0, x.shape[1] % 2))
    return x.reshape(x.shape[0], -1, 16)


FUNCTIONS = {
    "nothing baked": lambda x: x.softmax(1),
    "a length as an int": lambda x: x.sum(1) / int(x.shape[1]),
    "a root of the length": lambda x: x * int(x.shape[1]) ** -0.5,
    "the first half": lambda x: x[:, : int(x.shape[1]) // 2],
    "a batch as an int": lambda x: x.reshape(int(x.shape[0]), -1),
    "a pad in a Python branch": padded_if_odd,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_module_is_right_at_new_sizes(name):
    module = Applied(FUNCTIONS[name])
    result = sw.export(module, torch.randn(2, 24, 8), inputs=SEQ, sizes={"n": (4, 128)})
    assert_same(result, module, (1, 4, 8), (5, 77, 8), (2, 128, 8))


class Cached(nn.Module):
    """Keeps a table for the last length, and counts its calls."""

    def __init__(self):
        super().__init__()
        self.drop, self.norm = nn.Dropout(0.5), nn.LayerNorm(8)
        self.table, self.seen = None, {}
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, x):
        if self.table is None or len(self.table) != x.shape[1]:
            self.table = torch.arange(x.shape[1])[:, None].float().sin()
        self.seen[int(x.shape[1])] = True
        self.calls.add_(1)
        return self.norm(self.drop(x) + self.table)


def test_the_module_comes_back_as_it_was():
    module = Cached().train()
    module.norm.eval()
    module(torch.randn(1, 5, 8))
    table = module.table
    result = sw.export(module, torch.randn(2, 24, 8), inputs=SEQ)
    assert (module.training, module.drop.training, module.norm.training) == (True, True, False)
    assert module.table is table
    assert (module.seen, module.calls.item()) == ({5: True}, 1)
    assert_same(result, module.eval(), (3, 50, 8))


class Nested(nn.Module):
    def forward(self, pair, *, mask, double=False):
        total = (pair[0] + pair[1]) * mask[..., None] * (2 if double else 1)
        return {"total": total, "nothing": None, "parts": [total.amax(1), {"low": total.amin(1)}]}


def test_examples_may_be_keywords_and_both_sides_nested():
    shape = ["batch", "n", 8]
    result = sw.export(
        Nested(),
        (torch.randn(1, 12, 8), torch.randn(1, 12, 8)),
        kwargs={"mask": torch.ones(1, 12), "double": True},
        inputs={"a": shape, "b": shape, "mask": shape[:2]},
    )
    assert [port.name for port in result.to_proto().graph.output] == ["total", "parts_0", "parts_1_low"]
    a, mask = np.ones((4, 7, 8), np.float32), np.tri(4, 7, dtype=np.float32)
    assert_allclose(run(result, a=a, b=2 * a, mask=mask)[0], 6 * a * mask[..., None])


def test_the_dynamo_exporter_takes_over_an_op_that_torchscript_lacks():
    pytest.importorskip("onnxscript")
    module = Applied(lambda x: torch.fft.rfft(x).abs())
    result = sw.export(module, torch.randn(2, 24, 8), inputs=SEQ)
    assert "dynamo" in result.report.notes[0]
    assert_same(result, module, (3, 31, 8))


def test_a_python_loop_over_a_few_lengths_is_exported_for_each():
    module = Applied(lambda x: torch.stack([x[:, :i].sum(1) * i for i in range(1, int(x.shape[1]))], 1))
    result = sw.export(module, torch.randn(1, 6, 8), inputs=SEQ, sizes={"n": (5, 8)})
    assert_same(result, module, (1, 7, 8), (3, 5, 8), (2, 8, 8))
