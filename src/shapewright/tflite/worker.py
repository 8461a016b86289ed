"""Runs models in LiteRT for another process, which a damaged model thus cannot crash.

It is started as a script, and so imports nothing of ours. Requests and answers are pickled.
"""

from __future__ import annotations

import faulthandler
import os
import pickle
import sys
from typing import Any

import numpy as np


def run(
    path: str, xnnpack: bool, inputs: list[Any], calls: int
) -> tuple[list[Any], dict[tuple[int, int], tuple[int, ...]]]:
    """Returns the outputs of the last of `calls` calls from a fresh state, and each tensor's shape."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    kernels = OpResolverType.AUTO if xnnpack else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    runtime: Any = Interpreter(model_path=path, experimental_op_resolver_type=kernels)  # type: ignore[no-untyped-call]
    for port, x in zip(runtime.get_input_details(), inputs, strict=True):
        if tuple(port["shape"]) != x.shape:
            runtime.resize_tensor_input(port["index"], x.shape, strict=True)
    runtime.allocate_tensors()
    for call in reversed(range(calls)):
        for port, x in zip(runtime.get_input_details(), inputs):
            runtime.set_tensor(port["index"], np.roll(x, call, -1) if call and x.ndim > 1 else x)
        runtime.invoke()
    shapes = {
        (graph, tensor["index"]): tuple(tensor["shape"].tolist())
        for graph in range(0 if xnnpack else runtime.num_subgraphs())
        for tensor in runtime.get_tensor_details(graph)
    }
    return [runtime.get_tensor(port["index"]) for port in runtime.get_output_details()], shapes


def serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # kernels may print
    while True:
        try:
            seconds, path, xnnpack, inputs, calls = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        faulthandler.dump_traceback_later(seconds, exit=True)
        answer: object
        try:
            answer = run(path, xnnpack, inputs, calls)
        except Exception as error:  # LiteRT raises several kinds, and its text is all that matters
            answer = " ".join(str(error).split()) or type(error).__name__
        faulthandler.cancel_dump_traceback_later()
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    serve()
