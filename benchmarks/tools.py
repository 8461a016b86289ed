"""One job by one tool, in a process of its own: `python tools.py TASK_AS_JSON`.

Each tool imports what it needs and returns the call to time. For a peer, this script is also the whole
command, so it imports nothing else of weight.
"""

from __future__ import annotations

import gc
import json
import os
import sys
import time
from collections.abc import Callable
from types import SimpleNamespace as Task

Call = Callable[[], object]
PATIENCE = 2.0
"""Repeats stop once they have taken this many seconds together."""


def shapewright(task: Task) -> Call:
    import shapewright as sw

    if task.job == "explain":
        explain = sw.explain
        return lambda: explain(task.source).save_html(task.target) if task.page else str(explain(task.source))
    options = {} if task.job == "infer" else {"verify": task.verify, **(task.options or {})}
    if task.job == "batch":
        options["batch"] = True
    elif task.shapes:
        options["inputs"] = task.shapes
    function = getattr(sw, task.job if task.job in ("infer", "simplify") else "reshape")
    return lambda: function(task.source, **options).save(task.target)


def _data_name(task: Task) -> str | None:
    """A model with a data file gets one of its own, since the output is in another folder."""
    return "weights.data" if os.path.exists(os.path.splitext(task.source)[0] + ".data") else None


def _variants(task: Task) -> list[tuple[dict[str, list[int]] | None, str]]:
    """Returns the input shapes and the name of each model to write."""
    if task.job != "sizes":
        return [(task.shapes, task.target)]
    return [
        (
            {name: [n if dim == "seq" else dim for dim in shape] for name, shape in task.shapes.items()},
            task.target.format(seq=n),
        )
        for n in task.options["dims"]["seq"]
    ]


def _on_protos(task: Task, change: Callable[[object, object], object]) -> Call:
    import onnx

    def call() -> None:
        for index, (shapes, target) in enumerate(_variants(task)):
            data = _data_name(task)
            options = {"save_as_external_data": True, "location": f"{index}.{data}"} if data else {}
            onnx.save(change(onnx.load(task.source), shapes), target, **options)

    return call


def _on_ir(task: Task, change: Callable[[object], object]) -> Call:
    import onnx_ir

    data = _data_name(task)
    return lambda: onnx_ir.save(change(onnx_ir.load(task.source)), task.target, external_data=data)


def onnxsim(task: Task) -> Call:
    from onnxsim import simplify

    return _on_protos(task, lambda model, shapes: simplify(model, overwrite_input_shapes=shapes)[0])


def onnxslim(task: Task) -> Call:
    from onnxslim import slim

    def change(model: object, shapes: dict[str, list[int]] | None) -> object:
        spelled = [f"{name}:{','.join(map(str, shape))}" for name, shape in (shapes or {}).items()]
        return slim(
            model, input_shapes=spelled or None, outputs=task.options["end"] if task.job == "cut" else None
        )

    return _on_protos(task, change)


def extract_model(task: Task) -> Call:
    import onnx

    return lambda: onnx.utils.extract_model(
        task.source, task.target, task.input_names, task.options["end"], check_model=False
    )


def symbolic_shape_infer(task: Task) -> Call:
    from onnxruntime.tools.symbolic_shape_infer import SymbolicShapeInference

    return _on_protos(task, lambda model, _: SymbolicShapeInference.infer_shapes(model, auto_merge=True))


def onnx_shape_inference(task: Task) -> Call:
    from onnx_shape_inference import infer_symbolic_shapes

    return _on_ir(task, infer_symbolic_shapes)


def onnxscript(task: Task) -> Call:
    from onnxscript.optimizer import optimize

    return _on_ir(task, optimize)


def library(task: Task) -> Call:
    import numpy_jobs

    return getattr(numpy_jobs, task.job)(task.target)


TOOLS = {
    "shapewright": shapewright,
    "library": library,
    "onnxsim": onnxsim,
    "onnxslim": onnxslim,
    "extract_model": extract_model,
    "onnxscript": onnxscript,
    "symbolic_shape_infer": symbolic_shape_infer,
    "onnx-shape-inference": onnx_shape_inference,
}


def _clock_onnxruntime(spent: list[float]) -> None:
    """Notes the time of each load, run and release, which no verification could do without."""
    from onnxruntime import InferenceSession

    def clocked(method: Callable[..., object]) -> Callable[..., object]:
        def call(*arguments: object, **options: object) -> object:
            start = time.perf_counter()
            try:
                return method(*arguments, **options)
            finally:
                spent.append(time.perf_counter() - start)

        return call

    InferenceSession.__init__ = clocked(InferenceSession.__init__)
    InferenceSession.run = clocked(InferenceSession.run)
    InferenceSession.__del__ = clocked(lambda session: vars(session).clear())


def wants_more(times: list[float], least: int, most: int) -> bool:
    return len(times) < most and (len(times) < least or sum(times) < PATIENCE)


def main(task: Task) -> None:
    call, runs, in_runtime = TOOLS[task.tool](task), [], []
    if task.verify:
        _clock_onnxruntime(in_runtime)
    open(task.record, "w").close()  # its date tells how long a call that is stopped had run
    while wants_more([seconds for seconds, _ in runs], task.least_runs, task.repeats):
        if runs:
            for entry in os.scandir(os.path.dirname(task.target)):
                if entry.is_file():
                    os.remove(entry)
            in_runtime.clear()
            gc.collect()
        start = time.perf_counter()
        call()
        runs.append((time.perf_counter() - start, sum(in_runtime)))
    with open(task.record, "w") as stream:
        json.dump(min(runs), stream)


if __name__ == "__main__":
    main(Task(**json.loads(sys.argv[1])))
