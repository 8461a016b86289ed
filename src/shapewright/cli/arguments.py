"""The commands and their options."""

from __future__ import annotations

import argparse
import re

from .. import __version__
from ..errors import UsageError
from .options import COMMANDS, GROUPS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

_USAGES = {"infer": "MODEL [-o OUT]", "explain": "MODEL", "verify": "A B"}
_EXAMPLES = """examples:
  shapewright reshape model.onnx --batch -o batched.onnx
  shapewright reshape model.onnx --input x:1x3x480x640 -o pinned.onnx
  shapewright reshape model.onnx --input x:batch,3,height,width -o free.onnx
  shapewright reshape model.onnx --batch 1 --static --max-rank 4 -o npu.onnx

exit status: 0 done; 1 refused, or the models differ; 2 a wrong call or a bad file"""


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
    for name, (purpose, options) in COMMANDS.items():
        usage = f"shapewright {name} {_USAGES.get(name, 'MODEL -o OUT')} [options]"
        command = commands.add_parser(
            name,
            help=purpose,
            description=f"{purpose.capitalize()}.",
            usage=usage,
            prog=f"shapewright {name}",
        )
        command.add_argument(
            "model", metavar="A" if name == "verify" else "MODEL", help="an .onnx, .tflite or .circle file"
        )
        if name == "verify":
            command.add_argument("other", metavar="B", help="the model that should agree with it")
        elif name != "explain":
            command.add_argument(
                "-o", "--output", metavar="OUT", required=name != "infer", help="the file to write"
            )
        for title, known in GROUPS.items():
            group = command.add_argument_group(title)
            for option in known:
                if option in options.split():
                    group.add_argument(f"--{option}", **known[option])
    return parser.parse_args(_joined(words) or ["--help"])


def _joined(words: list[str]) -> list[str]:
    """`-1,3,224,224` is no option, `--input a:1 b:2` is two shapes, and a model is no name for the batch."""
    joined: list[str] = []
    for word in words:
        if joined[-1:] == ["--input"] and word.startswith("-1"):
            joined[-1] += f"={word}"
        elif joined[-2:-1] == ["--input"] and re.fullmatch(r"[^-].*[:=\[][^/\\.]+", word):
            joined += ["--input", word]
        elif joined[-1:] == ["--batch"] and word.lower().endswith((".onnx", ".tflite", ".circle")):
            joined.insert(-1, word)
        else:
            joined.append(word)
    return joined
