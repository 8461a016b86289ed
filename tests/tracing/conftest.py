import copy

import numpy as np
import onnx
import pytest
from support import run

import shapewright as sw

collect_ignore_glob = ["*"] if np.__version__.startswith("1.") else []


def _same(got, wanted):
    wanted = np.asarray(wanted)
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
    if wanted.dtype.kind == "f":
        tolerance = {2: 2e-2, 4: 1e-4, 8: 1e-6}[wanted.itemsize]
        np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance / 10)
    else:
        np.testing.assert_array_equal(got, wanted)


def _agrees(fn, examples, *others, **settings):
    result = sw.trace(fn, *copy.deepcopy(examples), verify=False, **settings)
    proto = result.to_proto()
    onnx.checker.check_model(proto)
    for arrays in (examples, *others):
        with np.errstate(all="ignore"):
            wanted = fn(*copy.deepcopy(arrays))
        outputs = run(proto, **{port.name: np.asarray(x) for port, x in zip(proto.graph.input, arrays)})
        for pair in zip(outputs, wanted if isinstance(wanted, tuple | list) else [wanted], strict=True):
            _same(*pair)
    return result


@pytest.fixture(scope="session")
def agrees():
    """Traces `fn` on one list of arrays, and compares onnxruntime with NumPy on that and on the others."""
    return _agrees
