"""Several sizes in one call: which models are asked for, and the name of each."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .. import onnx_file
from ..errors import UsageError
from ..inference import Dims, size_variants

_CACHE = "cache"


class Variant(NamedTuple):
    sizes: dict[str, Any]
    slots: int | None
    """The size of its key-value cache, if one is asked for."""

    @property
    def named(self) -> dict[str, Any]:
        """What each `{name}` in the output's name stands for."""
        return self.sizes if self.slots is None else {_CACHE: self.slots, **self.sizes}


def asked_variants(
    dims: Dims | None, cache: int | str | Sequence[int] | None, cache_output: str
) -> list[Variant]:
    variants = size_variants(dims)
    if cache is None:
        if cache_output != "full":
            raise UsageError(
                "--cache-output needs a fixed cache", hint="give --cache and its number of slots"
            )
        return [Variant(sizes, None) for sizes in variants]
    spelled = [f"{_CACHE}={cache}"] if isinstance(cache, str) else {_CACHE: cache}
    slots = [one[_CACHE] for one in size_variants(spelled)]
    if not all(str(count).isdecimal() for count in slots):
        raise UsageError(f"{cache!r} is no number of slots", hint="write it as --cache 256")
    if len(slots) == 1:
        return [Variant(sizes, int(slots[0])) for sizes in variants]
    if cache_output != "new" or len(variants) not in (1, len(slots)):
        raise UsageError(
            f"--cache cannot have {len(slots)} sizes here",
            hint="a list needs --cache-output new, and as many sizes as the lists of --dim",
        )
    return [Variant(variants[index % len(variants)], int(count)) for index, count in enumerate(slots)]


def paths_for(pattern: str | os.PathLike[str], sizes: Sequence[Mapping[str, Any]]) -> list[str]:
    """Returns `pattern` with each model's sizes filled in. No two models may get one name."""
    paths = []
    for one in sizes:
        text = os.fspath(pattern)
        for name, size in one.items():
            text = text.replace(f"{{{name}}}", str(size))
        paths.append(text)
    if len(set(paths)) < len(paths):
        varied = [name for name in sizes[0] if len({str(one[name]) for one in sizes}) > 1]
        if len({str(one) for one in sizes}) < len(sizes):
            raise UsageError("the same sizes are asked for twice", hint="give each once")
        suffix = os.path.splitext(pattern)[1]
        example = "-".join(["model", *[f"{{{name}}}" for name in varied]])
        raise UsageError(
            f"{os.fspath(pattern)} is one name for several models",
            hint=f"put the sizes in it, as in '{example}{suffix}'",
        )
    with onnx_file.reporting_failures(pattern):
        for text in paths:
            onnx_file.output_path(text)
    return paths
