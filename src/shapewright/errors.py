"""Every expected failure. The class decides the command line's exit status."""

from __future__ import annotations

from collections.abc import Sequence


class ShapewrightError(Exception):
    """What failed (`message`), where (`node`), the evidence (`details`) and what to try (`hint`)."""

    exit_status = 1

    def __init__(self, message: str, *, hint: str = "", node: str = "", details: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.node = node
        self.details = list(details)

    @property
    def kind(self) -> type[ShapewrightError]:
        """The public class that it belongs to."""
        return next(kind for kind in type(self).__mro__ if kind.__module__ == __name__)

    def __reduce__(self) -> tuple[object, ...]:
        """Pickles it as its public class, since inner subclasses hold parts of a graph."""
        return self.kind, (self.message,), {"hint": self.hint, "node": self.node, "details": self.details}

    def __str__(self) -> str:
        lines = [self.message, *self.details]
        if self.hint:
            lines.append(f"hint: {self.hint}")
        return "\n  ".join(lines)


class Refusal(ShapewrightError):
    """The request is understood, but no result that is known to be right exists."""


class ShapeError(Refusal):
    """No sizes can satisfy an operator or a pattern."""


class Mismatch(Refusal):
    """Two models that should agree give different results."""


class UsageError(ShapewrightError):
    """A wrong call: a bad shape, an unknown name, a path that cannot be written."""

    exit_status = 2


class InvalidModel(ShapewrightError):
    """A file that cannot be read or is no valid ONNX model."""

    exit_status = 2


class TooComplex(ShapewrightError):
    """Input past a stated limit of size or nesting."""

    exit_status = 2
