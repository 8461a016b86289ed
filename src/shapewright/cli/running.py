"""Runs one command, and turns its outcome into text and an exit status."""

from __future__ import annotations

import gc
import os
import sys

import shapewright as sw

from ..errors import ShapewrightError
from .arguments import parse

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace
    from collections.abc import Sequence
    from typing import Any, TextIO

_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """With no `argv`, it takes the process to be its own, and to end when it returns."""
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        arguments = parse(words)
        if argv is None and not vars(arguments).get("verify", arguments.command == "verify"):
            gc.disable()  # only runs leave garbage that is worth scanning the graph for
        try:
            text = _run(arguments)
        finally:
            _progress("")
        _write(sys.stdout, text)
    except ShapewrightError as error:
        _fail(error, as_json="--json" in words)
        return error.exit_status
    except KeyboardInterrupt:
        _write(sys.stderr, "interrupted")
        return _INTERRUPTED
    finally:
        if argv is None:
            gc.freeze()  # or Python would free the graph node by node on leaving
    return 0


def _run(arguments: Namespace) -> str:
    if arguments.command == "explain":
        return _explain(arguments)
    options = vars(arguments)
    model, output = arguments.model, options.get("output")
    extras: dict[str, Any] = {}
    if arguments.command == "verify":
        report = sw.verify(
            model, arguments.other, dims=arguments.dim, sample=arguments.sample, progress=_progress
        )
    else:
        result = _produce(arguments)
        report = result.report
        if arguments.command == "infer" and arguments.json:
            extras["shapes"] = result.shapes
        if output is not None:
            _progress("writing")
            result.save(output)
    if arguments.json:
        return _json({**report.to_dict(), **extras, "output": output})
    from ..report import printable

    return f"{report}\nwrote {printable(output)}" if output else str(report)


def _explain(arguments: Namespace) -> str:
    from ..report import printable

    page = arguments.html
    explanation = sw.explain(arguments.model, arguments.input, dims=arguments.dim, progress=_progress)
    if page is not None:
        explanation.save_html(page)
    if arguments.json:
        return _json({**explanation.to_dict(), "output": page})
    return f"{explanation}\nwrote {printable(page)}" if page else str(explanation)


def _produce(arguments: Namespace) -> sw.Result:
    if arguments.command == "infer":
        return sw.infer(arguments.model, arguments.input)
    shared = {"sample": arguments.sample, "verify": arguments.verify, "progress": _progress}
    if arguments.command == "simplify":
        return sw.simplify(arguments.model, **shared)
    return sw.reshape(
        arguments.model,
        arguments.input,
        batch=arguments.batch,
        dims=arguments.dim,
        assume=arguments.assume,
        reference=arguments.reference,
        **shared,
    )


def _json(data: object) -> str:
    import json

    return json.dumps(data, indent=2, default=str)


def _fail(error: ShapewrightError, as_json: bool) -> None:
    from ..report.text import printable

    lines = [f"error: {error.message}", *error.details, *[f"hint: {error.hint}"] * bool(error.hint)]
    _write(sys.stderr, "\n  ".join(map(printable, lines)))
    if as_json:
        fields = {
            name: getattr(error, name) for name in ("message", "node", "details", "hint", "exit_status")
        }
        _write(sys.stdout, _json({"error": {"kind": type(error).__name__, **fields}}))


def _progress(doing: str) -> None:
    """One line on a terminal, which the next call replaces."""
    if sys.stderr.isatty():
        from ..report.text import printable

        width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
        sys.stderr.write(f"\r{printable(doing and f'{doing} ...')[: width - 1]:{width - 1}}\r")
        sys.stderr.flush()


def _write(stream: TextIO, text: str) -> None:
    encoding = stream.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
    except BrokenPipeError:  # as with `| head`; Python would complain again on leaving
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
