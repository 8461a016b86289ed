"""What ops declare of themselves agrees with their schemas, and with what onnxruntime computes."""

import numpy as np
import pytest
from onnx import defs
from onnx_cases import node_cases

import shapewright as sw
from shapewright import onnx_file
from shapewright.graph import Node
from shapewright.ops import PROPERTIES, RULES, has_trait, input_holds, inputs_holding


def test_every_op_with_a_rule_is_described():
    built_in = {op for op, rule in RULES.items() if rule.__module__.startswith("shapewright.")}
    assert built_in - PROPERTIES.keys() == set()


def test_every_input_of_a_standard_op_has_a_meaning():
    short = []
    for schema in defs.get_all_schemas():
        declared = PROPERTIES.get(f"{schema.domain}.{schema.name}".removeprefix("."))
        if declared and not declared.repeats_last and len(declared.inputs) < len(schema.inputs):
            short.append(schema.name)
    assert short == []


def float_cases():
    for case in node_cases():
        nodes = onnx_file.load(case.model).graph.nodes
        arrays = [*case.feeds.values(), *case.expected[:1]]
        if len(nodes) == 1 and all(isinstance(a, np.ndarray | np.generic) for a in arrays):
            inputs = [value and case.feeds[value.name] for value in nodes[0].inputs]
            if case.expected[0].dtype == np.float32:
                yield nodes[0], inputs, case.expected[0]


def test_ops_that_move_elements_make_no_new_numbers():
    checked = set()
    for node, inputs, output in float_cases():
        if has_trait(node, "moves_elements") and node.attrs.get("reduction", "none") == "none":
            moved = [inputs[i].ravel() for i in inputs_holding(node, "data", "table", "state", "fill")]
            assert np.isin(output, np.concatenate([*moved, [0]])).all(), node
            checked.add(node.op)
        if has_trait(node, "regroups", "identity"):
            assert np.array_equal(output.ravel(), inputs[0].ravel()), node
    assert len(checked) > 15


def test_a_custom_op_can_be_described(monkeypatch):
    monkeypatch.setitem(PROPERTIES, "com.acme.Blend", None)
    sw.describe_op("com.acme.Blend", traits="elementwise", inputs="factor term...")
    node = Node("com.acme.Blend", [], [])
    assert has_trait(node, "elementwise") and not has_trait(node, "random")
    assert [input_holds(node, index) for index in range(3)] == ["factor", "term", "term"]


def test_a_wrong_word_lists_the_right_ones():
    with pytest.raises(sw.UsageError, match="elementwise"):
        sw.describe_op("com.acme.Blend", traits="pointwise")
