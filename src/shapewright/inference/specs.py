"""Reads the input shapes that a user asks for, in the spellings that other tools have taught."""

from __future__ import annotations

import operator
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, TypeAlias

from ..dims import Dim, Expr, Shape, format_shape, parse_dim, symbol, symbols_of
from ..errors import UsageError

Inputs: TypeAlias = "Mapping[str, Sequence[Any] | str] | Sequence[str] | str"
"""Shapes by input name, or one or more specs such as `x:batch,3,h,w`."""
Dims: TypeAlias = "Mapping[str, Any] | Sequence[str]"
"""Sizes by the name of a dim, or texts such as `seq=128`."""
Asked: TypeAlias = "tuple[Dim | None, ...]"
"""None is a free dim with no name."""

MAX_SIZE = (1 << 63) - 1
MAX_SPEC_LENGTH = 10_000

_UNNAMED = frozenset(["-1", "?", "None", "none", "null", "*"])
_BRACKETS = {
    "[": "]",
    "(": ")",
    "{": "}",
    "<": ">",
    '"': '"',
    "'": "'",
    "\u201c": "\u201d",
    "\u2018": "\u2019",
}
_SIGNS = str.maketrans({"\u00d7": ",", "\u2212": "-", "\u2013": "-", "\u200b": None, "\ufeff": None})
_SEPARATORS = [r"(?<=[\d?)])\s*[xX]\s*|\s*[xX]\s*(?=[\d?(-])", r"\s+x\s+", r"\s+", r"\*"]
_GLOB = r"""[^\s,;:="'*?]*[*?][^\s,;:="']*(?::\d+(?=:))?(?=["']?[:=])"""
_EXAMPLE = "write it as NAME:DIM,DIM,... such as x:batch,3,224,224"


def asked_shapes(inputs: Inputs | None, current: Mapping[str, Shape | None]) -> dict[str, Asked]:
    """The shapes in `inputs`, checked against the names and ranks of the `current` ones."""
    pairs: Iterable[tuple[str, Any]]
    if inputs is None or isinstance(inputs, Mapping):
        pairs = (inputs or {}).items()
    else:
        specs = [inputs] if isinstance(inputs, str) else inputs
        if not isinstance(specs, Iterable) or not all(isinstance(spec, str) for spec in specs):
            raise UsageError("cannot read `inputs`", hint='give a dict such as {"x": ["batch", 3, 224, 224]}')
        pairs = [pair for spec in specs for pair in _named_parts(spec, current)]
    names = symbols_of(*[dim for shape in current.values() for dim in shape or ()])
    asked: dict[str, Asked] = {}
    pairs = list(pairs)
    spelled_out = {name for name, _ in pairs if name in current}
    for label, spelled in pairs:
        for name in _matching(label, current):
            if name != label and name in spelled_out:
                continue
            shape = _shape(name, spelled, current[name], names)
            if asked.setdefault(name, shape) != shape:
                raise UsageError(f'the input "{name}" is given two different shapes', hint="give it once")
    return asked


def _matching(label: str, names: Collection[str]) -> list[str]:
    """Returns the input that `label` names, or those that it matches as a glob."""
    if label in names:
        return [label]
    matches = [name for name in names if isinstance(label, str) and fnmatchcase(name, label)]
    if not matches:
        raise unknown_name("input", label, names)
    return matches


def size_variants(dims: Dims | None) -> list[dict[str, Any]]:
    """Returns one dict of sizes for each model that is asked for. Lists of sizes pair up by position."""
    lists: dict[str, list[Any]] = {}
    for name, sizes in _size_lists(dims):
        if lists.setdefault(name, sizes) != sizes:
            raise UsageError(f'the dim "{name}" is given two different sizes', hint="give it once")
    count = max(map(len, lists.values()), default=1)
    for name, sizes in lists.items():
        if len(sizes) not in (1, count) or not sizes:
            raise UsageError(
                f'"{name}" has {len(sizes)} sizes, and another list has {count}',
                hint="lists pair up by position, so give each the same number of sizes, or one size",
            )
    return [{name: sizes[index % len(sizes)] for name, sizes in lists.items()} for index in range(count)]


def _size_lists(dims: Dims | None) -> list[tuple[str, list[Any]]]:
    if isinstance(dims, Mapping):
        return [(name, list(size) if _is_list(size) else [size]) for name, size in dims.items()]
    pairs: list[tuple[str, list[Any]]] = []
    for text in [dims] if isinstance(dims, str) else dims or ():
        parts = [part for part in _split(re.sub(r"[\[\]{}]", "", _plain(text))) if part]
        for index, part in enumerate(parts):
            if index and not re.search("[=:]", part):
                pairs[-1][1].append(part)
            else:
                name, size = _assignment(part)
                pairs.append((name, [size]))
    return pairs


def _is_list(size: Any) -> bool:
    return isinstance(size, list | tuple | range) or getattr(size, "ndim", 0) == 1


def asked_dims(dims: Dims | None, names: Collection[str]) -> dict[str, Dim]:
    """Sizes or new names for the dims called `names`, from a dict or from texts such as `seq=128`."""
    first, *others = size_variants(dims)
    if others:
        raise UsageError("only `reshape` takes several sizes for one dim", hint="give each dim one size")
    asked: dict[str, Dim] = {}
    for name, spelled in first.items():
        if name not in names:
            raise unknown_name("dim", name, names, "name a fixed dim with --input first")
        size = read_dim(spelled, names)
        asked[name] = symbol(name) if size is None else size
    return asked


def asked_sizes(dims: Dims | None, names: Collection[str]) -> dict[str, int]:
    """Returns `asked_dims`, each of which must be a number."""
    asked = asked_dims(dims, names)
    sizes = {name: size for name, size in asked.items() if isinstance(size, int)}
    if len(sizes) < len(asked):
        raise UsageError("each dim needs a number here", hint="write it as seq=128")
    return sizes


def _assignment(text: str) -> tuple[str, str]:
    match = re.fullmatch(r"(.+?)\s*[=:]\s*([^=:]+)", text.strip())
    if match is None:
        raise UsageError(f"cannot read {text!r} as a dim and its size", hint="write it as seq=128")
    return match[1], match[2]


def unknown_name(kind: str, name: object, known: Collection[str], otherwise: str = "") -> UsageError:
    from difflib import get_close_matches

    close = get_close_matches(str(name), known, 1)
    listed = ", ".join(f'"{other}"' for other in list(known)[:12]) + ", ..." * (len(known) > 12)
    hint = f'did you mean "{close[0]}"? ' if close else ""
    hint += f"its {kind}s are {listed}" if known else otherwise or f"it has no {kind}s"
    return UsageError(f'the model has no {kind} named "{name}"', hint=hint)


def _named_parts(spec: str, current: Collection[str]) -> list[tuple[str, str]]:
    """Names may hold any sign, so they are found by looking for the model's own."""
    if len(spec) > MAX_SPEC_LENGTH:
        raise UsageError(f"a shape is longer than {MAX_SPEC_LENGTH} characters")
    text = _unwrapped(spec.strip().lstrip("\ufeff"), "\"'\u201c\u2018")
    names = "|".join(map(re.escape, sorted(current, key=len, reverse=True))) or "(?!)"
    names += rf"|{_GLOB}"
    label = rf"""["']?({names})["']?\s*(?:[:=\uff1a\uff1d]|(?=[\[(]))"""
    first, *parts = re.split(rf"(?:^|[,;\s]\s*){label}", text)
    if parts and not first:
        return list(zip(parts[::2], parts[1::2]))
    if named := re.fullmatch(r"(.+)[:=].*|([^\[(,]+)\[.*\]", text):
        raise unknown_name("input", (named[1] or named[2]).strip(), current)
    if text in current:
        raise UsageError(f'the input "{text}" is given no shape', hint=_EXAMPLE)
    if len(current) != 1:
        listed = ", ".join(current)
        raise UsageError(f"{text!r} does not say which input it is for ({listed})", hint=_EXAMPLE)
    return [(next(iter(current)), text)]


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).translate(_SIGNS).strip()


def _unwrapped(text: str, openers: Iterable[str] = _BRACKETS) -> str:
    while len(text) > 1 and text[0] in openers and text[-1] == _BRACKETS[text[0]]:
        inner = text[1:-1]
        if text[0] == "(" and re.match(r"[^(]*\)", inner):  # as in (a)*(b)
            break
        text = inner.strip()
    return text


def _split(text: str) -> list[str]:
    """At the commas outside brackets."""
    parts, depth = [""], 0
    for sign in text:
        depth += (sign == "(") - (sign == ")")
        if sign in ",;" and depth <= 0:
            parts.append("")
        else:
            parts[-1] += sign
    return [part.strip() for part in parts]


def _shape(name: str, spelled: Any, current: Shape | None, names: Collection[str]) -> Asked:
    if isinstance(spelled, str):
        text = _unwrapped(_plain(spelled).rstrip(",; ")).rstrip(",; ")
        ways = [_split(text) if text else []]
        if len(ways[0]) == 1:
            ways += [re.split(separator, text) for separator in _SEPARATORS]
            if _splits_at_every_x(text, names):
                ways.append(text.split("x"))
        guess = ways[1] if len(ways) > 1 and re.search(r"[\d?][xX]|[xX][\d?]", text) else ways[0]
        spelled = next((way for way in (guess, *ways) if current and len(way) == len(current)), guess)
    elif not isinstance(spelled, Iterable):
        raise UsageError(
            f'the shape of "{name}" is no list of dims', hint='write it as ["batch", 3, 224, 224]'
        )
    shape = tuple([read_dim(entry, names) for entry in spelled])
    if current is not None and len(shape) != len(current):
        raise UsageError(
            f'the input "{name}" has {len(current)} dims, {format_shape(current)}, not {len(shape)}',
            hint="give every dim; a number fixes it, a name or ? frees it",
        )
    return shape


def _splits_at_every_x(text: str, names: Collection[str]) -> bool:
    """Returns whether no x is part of a name, as in `1x3xHxW` and unlike `context`."""
    parts = [part.strip() for part in text.split("x")]
    words = [part for part in parts if not part.isdecimal() and part not in names]
    if all(len(word) == 1 for word in words):
        return True
    return len(words) < len(parts) and all(len(word) > 1 and word == word.strip("_") for word in words)


def read_dim(entry: Any, names: Collection[str] = ()) -> Dim | None:
    """`names` are taken whole, whatever signs they hold."""
    if isinstance(entry, str):
        text = entry if entry in names else _unwrapped(_plain(entry), "\"'\u201c\u2018")
        if text in _UNNAMED:
            return None
        if text.lower() in ("true", "false") and text not in names:
            raise UsageError(f"{text!r} is no dim", hint="give a number or a name, or leave the option out")
        entry = symbol(text) if text in names else parse_dim(text)
    if entry is None or isinstance(entry, Expr):
        return entry
    if isinstance(entry, bool) or not hasattr(entry, "__index__"):
        raise UsageError(f"{entry!r} is no dim", hint="a dim is a whole number, a name, or None")
    size = operator.index(entry)
    if not -1 <= size <= MAX_SIZE:
        raise UsageError(f"{size} is no size", hint="a size is from 0 to 2**63 - 1; -1 or ? frees the dim")
    return None if size == -1 else size
