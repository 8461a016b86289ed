"""The options of each command, in the groups that `--help` shows."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _many(metavar: str, text: str, **settings: Any) -> dict[str, Any]:
    return {"action": "append", "metavar": metavar, "help": text, **settings}


def _flag(text: str) -> dict[str, Any]:
    return {"action": "store_true", "help": text}


# Each option's `dest` is the name of its argument in Python.
GROUPS: dict[str, dict[str, dict[str, Any]]] = {
    "sizes": {
        "batch": {
            "nargs": "?",
            "const": True,
            "metavar": "N|NAME",
            "help": "free the batch of every input, or set it to N",
        },
        "dim": _many("NAME=SIZE", "the size of a named dim; seq=32,128 makes two models", dest="dims"),
        "input": _many(
            "SPEC",
            "an input's shape, such as x:batch,3,h,w or 'past.*:1x3x64'; a name or ? frees a dim",
            dest="inputs",
        ),
        "traced-at": _many("NAME=SIZE", "the size at which a named dim was traced, if it is baked inside"),
    },
    "evidence for other sizes": {
        "reference": _many("OTHER.onnx", "another export of the model, at other sizes; may be repeated"),
        "sample": _many("FILE.npz", "real inputs to verify with, and outputs if any; may be repeated"),
        "assume": _flag("apply the guesses that one file cannot settle"),
        "assume-at": _many("NODE", "apply the guess at this node and its siblings alone"),
        "interpolate": {
            "metavar": "MODE",
            "help": "resample learned positions: cubic or linear, or either with -antialias or -corners",
        },
    },
    "inputs and outputs": {
        "set": _many(
            "INPUT=VALUE",
            "fix an input's value and fold it; `defaults` fixes all that have one",
            dest="values",
        ),
        "start": _many("TENSOR", "begin the model at this tensor"),
        "end": _many("TENSOR", "end the model at this tensor"),
        "layout": _many("NAME=FROM:TO", "reorder the axes of an input or an output, as in x=nchw:nhwc"),
    },
    "for a server or a device": {
        "batch-first": _flag("free the batch, and put it on axis 0 of every input and output"),
        "static": _flag("leave no dynamic shape and no control flow, or say what stands in the way"),
        "max-rank": {"type": int, "metavar": "N", "help": "leave no inner tensor with more than N axes"},
        "cache": {"metavar": "N", "help": "give a decoder a key-value cache of N slots"},
        "cache-output": {
            "choices": ["full", "new"],
            "default": "full",
            "help": "return the whole cache, or the new entries alone",
        },
        "skip": _many("REWRITE", "leave out a rewrite or a family of them, or `guards`"),
        "for": {
            "choices": ["triton", "trtexec", "openvino"],
            "dest": "target",
            "help": "print the shapes in the form that this tool takes",
        },
    },
    "output": {
        "no-verify": {"dest": "verify", "action": "store_false", "help": "do not run the result"},
        "html": {"metavar": "FILE", "help": "also write an interactive page"},
        "json": _flag("print the summary, or the error, as JSON"),
    },
}
COMMANDS = {
    "reshape": (
        "free or pin input dims, and fit the model to a server or a device",
        """batch dim input traced-at reference sample assume assume-at interpolate set start end layout
        batch-first static max-rank cache cache-output skip no-verify json""",
    ),
    "infer": ("give every tensor a shape, and list the conditions on the inputs", "input json"),
    "simplify": ("make the graph smaller, and keep it dynamic", "sample set start end skip no-verify json"),
    "explain": (
        "show the sizes that a model takes, why one fails, and what it costs",
        "input dim for html json",
    ),
    "verify": ("check that two models give the same results", "dim sample json"),
}
