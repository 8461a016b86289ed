"""The commands and their options."""

from __future__ import annotations

import argparse
import re

from .. import __version__
from ..errors import UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

_SPEC = "an input's shape: x:batch,3,h,w or x:1x3x480x640; a name or ? frees a dim, a number pins it"
_EXAMPLES = """examples:
  shapewright reshape model.onnx --batch -o batched.onnx
  shapewright reshape model.onnx --input x:1x3x480x640 -o pinned.onnx
  shapewright reshape model.onnx --input x:batch,3,height,width -o free.onnx

exit status: 0 done; 1 refused, or the models differ; 2 a wrong call or a bad file"""

_OPTIONS: dict[str, tuple[tuple[str, ...], dict[str, Any]]] = {
    "input": (("--input",), {"action": "append", "metavar": "SPEC", "help": _SPEC}),
    "dim": (("--dim",), {"action": "append", "metavar": "NAME=SIZE", "help": "the size of a named dim"}),
    "batch": (
        ("--batch",),
        {
            "nargs": "?",
            "const": True,
            "metavar": "N|NAME",
            "help": "free the batch of every input, or set it to N",
        },
    ),
    "assume": (
        ("--assume",),
        {"action": "store_true", "help": "apply the guesses that one file cannot settle"},
    ),
    "reference": (
        ("--reference",),
        {"metavar": "OTHER.onnx", "help": "a second export of the model at other sizes, to settle guesses"},
    ),
    "sample": (
        ("--sample",),
        {"metavar": "FILE.npz", "help": "real inputs to verify with, and outputs if any"},
    ),
    "no-verify": (
        ("--no-verify",),
        {"dest": "verify", "action": "store_false", "help": "do not run the result"},
    ),
    "html": (("--html",), {"metavar": "FILE", "help": "also write an interactive page"}),
    "json": (("--json",), {"action": "store_true", "help": "print the summary, or the error, as JSON"}),
}
_COMMANDS = {
    "reshape": ("free or pin input dims", "batch dim input assume reference sample no-verify"),
    "infer": ("give every tensor a shape, and list the conditions on the inputs", "input"),
    "simplify": ("make the graph smaller, and keep it dynamic", "sample no-verify"),
    "explain": ("show the sizes that a model takes, why one fails, and what it costs", "input dim html"),
    "verify": ("check that two models give the same results", "dim sample"),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message, hint=f"see `{self.prog} --help`")


def parse(words: list[str]) -> argparse.Namespace:
    parser = _Parser(
        prog="shapewright",
        description="Gives an ONNX model the input shapes that you need, and checks the result.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"shapewright {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (purpose, options) in _COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=f"{purpose.capitalize()}.")
        command.add_argument("model", metavar="A" if name == "verify" else "MODEL", help="an .onnx file")
        if name == "verify":
            command.add_argument("other", metavar="B", help="the model that should agree with it")
        elif name != "explain":
            command.add_argument(
                "-o", "--output", metavar="OUT", required=name != "infer", help="the file to write"
            )
        for option in (*options.split(), "json"):
            flags, settings = _OPTIONS[option]
            command.add_argument(*flags, **settings)
    return parser.parse_args(_joined(words) or ["--help"])


def _joined(words: list[str]) -> list[str]:
    """`-1,3,224,224` is no option, `--input a:1 b:2` is two shapes, and a model is no name for the batch."""
    joined: list[str] = []
    for word in words:
        if joined[-1:] == ["--input"] and word.startswith("-1"):
            joined[-1] += f"={word}"
        elif joined[-2:-1] == ["--input"] and re.fullmatch(r"[^-].*[:=\[][^/\\.]+", word):
            joined += ["--input", word]
        elif joined[-1:] == ["--batch"] and word.lower().endswith(".onnx"):
            joined.insert(-1, word)
        else:
            joined.append(word)
    return joined
