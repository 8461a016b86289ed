"""The interactive page: one file, which loads nothing else."""

from __future__ import annotations

import errno
import json
import os
from base64 import b64encode
from hashlib import sha256
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template

from ..errors import UsageError
from ..graph import Model
from ..graph.spans import readers_of
from ..onnx_file.atomic import draft, publish, reporting_failures
from ..report.text import printable

_SCRIPTS = ("dagre.min", "dims", "sizes", "state", "elements", "summary", "diagram", "tensors", "main")
_MODEL_SUFFIXES = {".onnx", ".tflite", ".circle"}
_NAME_IT = "give the page a name that ends in .html"


def as_json(data: object) -> str:
    """Returns JSON that can stand inside a script element."""
    return json.dumps(data, separators=(",", ":"), check_circular=False).replace("<", "\\u003c")


def page_of(path: str, data: str) -> str:
    """Returns the page for the model at `path`, with its scripts, its style and `data` inside."""
    parts = [f"/*\n{_asset('dagre.LICENSE')}*/", *[_asset(f"{name}.js") for name in _SCRIPTS]]
    script, style = "\n".join(parts), _asset("page.css")
    return Template(_asset("page.html")).substitute(
        title=escape(printable(Path(path).name)),
        # The browser then runs these two and nothing else, whatever a name in the model holds.
        policy=f"default-src 'none'; img-src data:; script-src {_digest(script)}; style-src {_digest(style)}",
        style=style,
        data=data,
        script=script,
    )


def write_page(page: str, path: str | os.PathLike[str], model: Model, source: str) -> None:
    """Writes the page, unless `path` is a model: the one at `source`, its data or any other."""
    named, origin = Path(path), model.origin
    with reporting_failures(named):
        target = Path(os.path.realpath(named))
        own = [origin.file, *origin.data_files] if origin else []
        is_own = any(file and file.path.resolve() == target for file in own) or readers_of(target)
        if (
            is_own
            or Path(os.path.realpath(source)) == target
            or _MODEL_SUFFIXES & {named.suffix.lower(), target.suffix.lower()}
        ):
            raise UsageError(f"the page must not replace the model file {named}", hint=_NAME_IT)
        if named.exists() and not named.is_file():
            raise UsageError(f"{named} is not a regular file", hint=_NAME_IT)
        if named.exists() and not os.access(named, os.W_OK):
            raise OSError(errno.EACCES, "it is read-only")
        with draft([page.encode()], target) as finished:
            publish(finished, target)


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"
