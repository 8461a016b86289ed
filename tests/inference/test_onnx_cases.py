"""Inference against the expected outputs of onnx's own node tests."""

import numpy as np
import onnx
import pytest
from onnx_cases import node_cases, with_constants
from op_cases import extra_cases

from shapewright import ShapewrightError, inference, onnx_file
from shapewright.dims import evaluate, symbol, symbols_of
from shapewright.ops import MAX_DATA, RULES


def verdict(info, expected, sizes):
    """Gives "exact", "partial", or what is wrong."""
    if expected is None:
        return "exact" if info.container.startswith("optional") else "not an optional"
    if isinstance(expected, list):
        is_stated = info.length is not None and symbols_of(info.length) <= sizes.keys()
        if is_stated and evaluate(info.length, sizes) != len(expected):
            return f"length {info.length}, not {len(expected)}"
        items = info.items or [info._replace(container="")] * len(expected)
        return worst(verdict(item, np.asarray(tensor), sizes) for item, tensor in zip(items, expected))
    dtype = onnx.helper.np_dtype_to_tensor_dtype(expected.dtype)
    if info.dtype not in (0, dtype):
        return f"type {info.dtype}, not {dtype}"
    if info.shape is None:
        return "partial"
    claimed = [evaluate(dim, sizes) if symbols_of(dim) <= sizes.keys() else None for dim in info.shape]
    if len(claimed) != expected.ndim or any(a not in (None, b) for a, b in zip(claimed, expected.shape)):
        return f"shape {info.shape}, not {expected.shape}"
    for value, true in zip(info.data or (), expected.flat):
        if isinstance(value, int | float) and not np.isclose(value, true, equal_nan=True):
            return f"values {info.data}, not {expected}"
    return "partial" if None in claimed or not info.dtype else "exact"


def worst(verdicts):
    return max(verdicts, key=lambda text: (text != "exact", text != "partial"), default="exact")


def judged(case, is_constant, symbolic):
    model = onnx_file.load(with_constants(case, is_constant))
    shapes, sizes = {}, {}
    for value in model.graph.feeds:
        array = case.feeds[value.name]
        if isinstance(array, np.ndarray):
            own = {f"d{len(sizes) + axis}": size for axis, size in enumerate(array.shape)} if symbolic else {}
            shapes[value.name] = tuple(map(symbol, own)) if symbolic else array.shape
            sizes |= own
    try:
        inferred = inference.infer(model, shapes)
    except ShapewrightError as error:
        return f"refused: {error}"
    for condition in inferred.facts.conditions.values():
        if condition.symbols <= sizes.keys() and not condition.holds(sizes):
            return f"{condition.node} asks for {condition} at {sizes}"
    return worst(
        verdict(value.info, array, sizes) for value, array in zip(model.graph.outputs, case.expected)
    )


def check(is_constant, symbolic, least_exact):
    verdicts = {case.name: judged(case, is_constant, symbolic) for case in node_cases()}
    exact = list(verdicts.values()).count("exact")
    print(f"{exact} of {len(verdicts)} exact")
    wrong = [f"{name}: {text}" for name, text in verdicts.items() if text not in ("exact", "partial")]
    assert not wrong, "\n".join(wrong)
    assert exact >= least_exact * len(verdicts)


def is_setting(_, array):
    return array.ndim < 2 and array.size <= 10


def test_shapes_are_exact_with_small_inputs_as_constants():
    check(lambda _, array: array.size <= MAX_DATA, symbolic=False, least_exact=0.98)


def test_symbolic_shapes_are_exact_by_substitution():
    check(is_setting, symbolic=True, least_exact=0.9)


def test_no_shape_is_wrong_when_no_value_is_known():
    check(lambda *_: False, symbolic=True, least_exact=0.6)


def test_every_common_operator_has_a_rule_of_its_own():
    names = {
        f"{schema.domain}.{schema.name}".lstrip(".")
        for schema in onnx.defs.get_all_schemas()
        if schema.domain in ("", "ai.onnx.ml") and schema.since_version <= 28
    }
    assert names - RULES.keys() == {"Constant", "If", "Loop", "Scan", "SequenceMap"}


@pytest.mark.parametrize("symbolic", [False, True])
def test_onnxruntimes_own_ops_and_old_forms_are_exact(symbolic):
    verdicts = {case.name: judged(case, is_setting, symbolic) for case in extra_cases()}
    inexact = [f"{name}: {text}" for name, text in verdicts.items() if text != "exact"]
    assert not inexact, "\n".join(inexact)
