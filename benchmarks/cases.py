"""The inputs, and the sizes that each job asks of them."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import NamedTuple

Shapes = dict[str, list[int | str]]


class Case(NamedTuple):
    title: str
    kind: str
    """tiny, published, graph, weights, decoder or tflite."""
    free: Shapes
    pinned: Shapes
    is_baked: bool = True
    """Whether its pinned copy is freed again. A speech model's sizes depend on its data."""
    is_verified: bool = True
    references: tuple[Shapes, ...] = ()
    """The shapes of the other pinned copies that serve as references."""


def _at(free: Shapes, sizes: dict[str, int]) -> Shapes:
    return {name: [sizes.get(dim, dim) for dim in shape] for name, shape in free.items()}


def _case(title: str, kind: str, free: Shapes, *sizes: dict[str, int], **flags: bool) -> Case:
    pinned, *others = (_at(free, sizes[0] | one) for one in sizes)
    return Case(title, kind, free, pinned, references=tuple(others), **flags)


def _rows(title: str, kind: str, width: int, **flags: bool) -> Case:
    return _case(title, kind, {"x": ["batch", "seq", width]}, {"batch": 1, "seq": 7}, **flags)


def decoder_inputs(layers: int) -> Shapes:
    tokens: Shapes = {
        "input_ids": ["batch", "seq"],
        "attention_mask": ["batch", "total"],
        "position_ids": ["batch", "seq"],
    }
    pasts = [f"past.{layer}.{kind}" for layer in range(layers) for kind in ("key", "value")]
    return tokens | {name: ["batch", CACHED_HEADS, "past", HEAD_SIZE] for name in pasts}


WORK = Path(tempfile.gettempdir(), "shapewright-benchmarks")
DECODER_LAYERS, DECODER_HEADS, CACHED_HEADS, HEAD_SIZE = 12, 9, 3, 64
_IMAGE = ["batch", 3, "height", "width"]
_TOKENS = {name: ["batch", "seq"] for name in ("input_ids", "attention_mask", "token_type_ids")}
GRAPH_WIDTH, WEIGHTS_WIDTH = 16, 4096
RESHAPES = 100_000
"""How many reshapes of an array are timed together."""

CASES = {
    "tiny": _case(
        "Tiny U-Net",
        "tiny",
        {"input": _IMAGE},
        {"batch": 1, "height": 64, "width": 96},
        {"height": 96, "width": 160},
        {"height": 128, "width": 64},
    ),
    "ppocr": _case("PP-OCRv4 det", "published", {"x": _IMAGE}, {"batch": 1, "height": 96, "width": 160}),
    "minilm": _case("MiniLM", "published", _TOKENS, {"batch": 1, "seq": 40}, {"seq": 23}, {"seq": 57}),
    "piper": _case(
        "Piper",
        "published",
        {"input": ["batch", "phonemes"], "input_lengths": ["batch"], "scales": [3]},
        {"batch": 1, "phonemes": 9},
        is_baked=False,
    ),
    "kokoro": _case(
        "Kokoro",
        "published",
        {"input_ids": [1, "seq"], "style": [1, 256], "speed": [1]},
        {"seq": 9},
        is_baked=False,
    ),
    "decoder": _case(
        "Decoder, 1,024 past tokens",
        "decoder",
        decoder_inputs(DECODER_LAYERS),
        {"batch": 1, "seq": 1, "past": 1024, "total": 1025},
        is_baked=False,
    ),
    "lite": _case("YOLO neck in int8", "tflite", {"x": [1, 32, 48, 3]}, {}, is_baked=False),
    "5k": _rows("5,000 nodes", "graph", GRAPH_WIDTH),
    "50k": _rows("50,000 nodes", "graph", GRAPH_WIDTH, is_verified=False),
    "1gib": _rows("1 GiB inline", "weights", WEIGHTS_WIDTH),
    "3gib": _rows("3 GiB external", "weights", WEIGHTS_WIDTH),
}


def dynamic_file(work: Path, name: str) -> Path:
    return work / "inputs" / name / ("model.tflite" if CASES[name].kind == "tflite" else "dynamic.onnx")


def baked_file(work: Path, name: str) -> Path:
    return work / "inputs" / name / "baked.onnx"


def reference_file(work: Path, name: str, index: int) -> Path:
    return work / "inputs" / name / f"reference{index}.onnx"


def specs(shapes: Shapes) -> list[str]:
    return [f"{name}:{','.join(map(str, shape))}" for name, shape in shapes.items()]
