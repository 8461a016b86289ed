"""LiteRT's generated schema, and the layout of the few tables that are copied field by field."""

from __future__ import annotations

from typing import Any

from ..errors import UsageError

try:
    import flatbuffers as _flatbuffers
    from ai_edge_litert import schema_py_generated
except ImportError:
    raise UsageError(
        "reading .tflite and .circle files needs the package ai-edge-litert",
        hint="pip install 'shapewright[tflite]'",
    ) from None

flatbuffers: Any = _flatbuffers
generated: Any = schema_py_generated

TFLITE, CIRCLE = b"TFL3", b"CIR0"
OFFSET = "offset"

Layout = dict[str, str]
"""A table's fields in the order of their slots. Each is `OFFSET`, or the `struct` code of a number."""


def _layout(fields: str) -> Layout:
    pairs = [field.partition(":") for field in fields.split()]
    return {name: code or OFFSET for name, _, code in pairs}


_TENSOR = "shape type:b buffer:I name quantization is_variable:B sparsity signature has_rank:B variants"
_SUBGRAPH = "tensors inputs outputs operators name"

MODEL = _layout(
    "version:I codes subgraphs description buffers metadata_buffer metadata signatures "
    "external_groups external_buffers"
)
CODE = _layout("short_code:b custom_code version:i code:i")
BUFFER = _layout("data offset:Q size:Q")
METADATA = _layout("name buffer:I")
SIGNATURE = _layout("inputs outputs key tag subgraph:I")
SIGNATURE_PORT = _layout("name tensor:I")
QUANTIZATION = _layout("min max scale zero_point details_type:B details axis:i")
OPERATOR = _layout(
    "code:I inputs outputs options_type:B options custom_options custom_format:b mutating intermediates "
    "large_offset:Q large_size:Q options2_type:B options2 debug_index:i"
)
# The two formats use the last slot of these for different things.
TENSOR = {TFLITE: _layout(f"{_TENSOR} external:I"), CIRCLE: _layout(f"{_TENSOR} compression:b")}
SUBGRAPH = {TFLITE: _layout(f"{_SUBGRAPH} debug_index:i"), CIRCLE: _layout(f"{_SUBGRAPH} data_format:b")}

OP_CODES: dict[str, int] = {k: v for k, v in vars(generated.BuiltinOperator).items() if k.isupper()}
OP_NAMES = {code: name for name, code in OP_CODES.items()}
TYPE_CODES: dict[str, int] = {k.lower(): v for k, v in vars(generated.TensorType).items() if k.isupper()}
TYPE_NAMES = {code: name for name, code in TYPE_CODES.items()}
