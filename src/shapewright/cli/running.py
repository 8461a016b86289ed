"""Runs one command, and turns its outcome into text and an exit status."""

from __future__ import annotations

import gc
import os
import signal
import sys
from contextlib import suppress

import shapewright as sw

from ..errors import ShapewrightError
from .arguments import parse
from .terminal import is_standard_output, progress, say

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

_INTERRUPTED = 130
_TERMINATED = 143


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command in `argv`. With none, it takes the process to be its own, which then ends."""
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        options = vars(parse(words))
        if argv is None:
            # Leaving by an exception removes the temporary files.
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(_TERMINATED))
            # We hardly use BLAS, and importing NumPy would start a busy thread for each core.
            os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
            gc.disable()  # little garbage has cycles, and the collector would scan the graph again and again
        written = options.get("output") or options.get("html")
        stream = sys.stderr if written and is_standard_output(written) else sys.stdout
        try:
            text = _run(**options)
        finally:
            progress("")
        say(text, stream)
    except ShapewrightError as error:
        _fail(error, as_json="--json" in words)
        return error.exit_status
    except KeyboardInterrupt:
        say("interrupted", sys.stderr)
        return _INTERRUPTED
    finally:
        if argv is None:
            gc.freeze()  # or Python would free the graph node by node on leaving
    return 0


def _run(command: str, model: str, json: bool, output: str | None = None, **options: Any) -> str:
    """Returns the text to print. `options` are the function's own arguments."""
    if command == "explain":
        return _explain(model, json, **options)
    if command == "verify":
        report = sw.verify(model, options.pop("other"), progress=progress, **options)
        return _json({**report.to_dict(), "output": None}) if json else str(report)
    if command != "infer":
        options["progress"] = progress
    paths = [None] if output is None else _output_paths(output, options)
    made = getattr(sw, command)(model, **options)
    results = list(made) if isinstance(made, sw.Results) else [made]
    reports = [result.report for result in results]
    if output is not None:
        progress("writing")
        made.save(output if len(results) > 1 else paths[0])
    if not json:
        return "\n\n".join(map(_summary, reports, paths))
    extras = {"shapes": made.shapes} if command == "infer" else {}
    records = [{**report.to_dict(), **extras, "output": path} for report, path in zip(reports, paths)]
    return _json(records[0] if len(records) == 1 else {"results": records})


def _output_paths(output: str, options: dict[str, Any]) -> list[Any]:
    """Returns the files that will be written. A name that cannot be is refused before the work begins."""
    from ..api.variants import asked_variants, paths_for

    variants = asked_variants(options.get("dims"), options.get("cache"), options.get("cache_output", "full"))
    return paths_for(output, [variant.named for variant in variants])


def _explain(model: str, json: bool, html: str | None, **options: Any) -> str:
    options = {name: value for name, value in options.items() if value is not None}
    explanation = sw.explain(model, progress=progress, **options)
    if html is not None:
        explanation.save_html(html)
    return _json({**explanation.to_dict(), "output": html}) if json else _summary(explanation, html)


def _summary(report: object, written: str | None) -> str:
    from ..report.text import printable

    return f"{report}\nwrote {printable(written)}" if written else str(report)


def _json(data: object) -> str:
    import json

    return json.dumps(data, indent=2, default=str)


def _fail(error: ShapewrightError, as_json: bool) -> None:
    from ..report.text import printable

    lines = [f"error: {error.message}", *error.details]
    if error.hint:
        lines.append(f"hint: {error.hint}")
    say("\n  ".join(map(printable, lines)), sys.stderr)
    if as_json:
        fields = {
            name: getattr(error, name) for name in ("message", "node", "details", "hint", "exit_status")
        }
        with suppress(ShapewrightError):
            say(_json({"error": {"kind": error.kind.__name__, **fields}}), sys.stdout)
