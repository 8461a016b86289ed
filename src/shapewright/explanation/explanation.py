"""What `explain` returns."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

from .findings import Findings, as_data
from .lines import lines_of
from .scene import Scene


class Explanation:
    """It prints as a summary, and shows the same in a notebook."""

    def __init__(self, findings: Findings, scene: Scene, edited: Mapping[str, Sequence[str]]) -> None:
        self._findings, self._scene, self._edited = findings, scene, edited

    @property
    def works(self) -> bool | None:
        """Whether the model runs at the sizes given. None if none were, or if an op has no rule."""
        verdict = self._findings.verdict
        return None if verdict is None else verdict.works

    def to_dict(self) -> dict[str, Any]:
        """Plain data, as `--json` prints it."""
        return as_data(self._findings)

    def to_html(self) -> str:
        """The interactive page, which needs no other file."""
        from .page import page_of

        return page_of(self._findings, self._scene, self._edited)

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Writes the page. The file is replaced whole or not at all, and a model never is."""
        from .page import write_page

        write_page(self.to_html(), path, self._scene.own.inference.model)

    def __repr__(self) -> str:
        return "\n".join(lines_of(self._findings))

    def _repr_html_(self) -> str:
        return f"<pre>{escape(str(self))}</pre>"
