"""Only `trace` needs NumPy 2."""

import numpy as np
import pytest

import shapewright as sw


def test_trace_says_that_it_needs_numpy_2(monkeypatch):
    monkeypatch.setattr(np, "__version__", "1.26.4")
    with pytest.raises(sw.UsageError, match=r"needs NumPy 2.*1\.26\.4"):
        sw.trace(abs, np.ones(2))
