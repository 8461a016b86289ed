"""The options beyond freeing and pinning, each on a small input and a large one."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from cases import CASES, baked_file, dynamic_file, reference_file
from timing import Task

_MIDDLES = {"minilm": "/encoder/layer.2/output/LayerNorm/Add_1_output_0", "1gib": "Tanh_16_out"}
_LENGTHS = [16, 32, 64]
PEERS = {"cut": ("extract_model", "onnxslim"), "sizes": ("onnxsim", "onnxslim")}
TITLES = {
    "references": "`--reference`, twice",
    "cut": "`--end`",
    "rank": "`--max-rank 4`",
    "sizes": "Three sizes",
    "cache": "`--cache`, two sizes",
    "tflite": "Resizing a .tflite file",
}


def tasks(work: Path, name: str) -> Iterator[tuple[str, Task]]:
    """Yields the features that are timed on one input."""
    case, dynamic = CASES[name], str(dynamic_file(work, name))
    if case.references:
        others = [str(reference_file(work, name, index)) for index in range(len(case.references))]
        yield "references", Task("references", str(baked_file(work, name)), case.free, {"reference": others})
    if name in _MIDDLES:
        yield "cut", Task("cut", dynamic, options={"end": [_MIDDLES[name]]}, input_names=tuple(case.free))
        shapes = {key: [1 if dim == "batch" else dim for dim in shape] for key, shape in case.free.items()}
        yield "sizes", Task("sizes", dynamic, shapes, {"dims": {"seq": _LENGTHS}})
    if case.kind == "tflite":
        yield "tflite", Task("tflite", dynamic, {"x": [2, 64, 96, 3]})
    if case.kind == "decoder":
        yield "rank", Task("rank", dynamic, case.pinned, {"max_rank": 4})
        yield "cache", Task("cache", dynamic, options={"batch": 1, "cache": 256, "dims": {"seq": [32, 1]}})
