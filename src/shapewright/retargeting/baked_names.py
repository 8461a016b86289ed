"""Decides which of the dims that a file names must be freed, since it bakes them inside."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from ..dims import Dim, Expr, symbol
from ..errors import Refusal, UsageError
from ..graph import Model, Node
from ..inference import Inference, NodeError, Shapes, allowed_sizes, infer, names_in, substituted
from ..inference.input_roles import is_batch_name
from ..inference.specs import unknown_name
from .batch import baked_batch, folding_node, leading_size
from .traced import ask_for_sizes, declared_sizes, fixed_products, require_no_hidden_size, traced_sizes


class _Asked(NamedTuple):
    """What a request asks of one of the file's named dims."""

    new: Dim
    is_batch: bool
    by_batch_option: bool


class BakedNames:
    """`sizes` collects the baked size of each such name. `fresh` gives a copy of the model, for trials."""

    def __init__(self, model: Model, fresh: Callable[[], Model], current: Shapes, wanted: Shapes) -> None:
        self._model, self._fresh, self._current, self._wanted = model, fresh, current, wanted
        self.sizes: dict[str, int] = {}
        self.notes: list[str] = []
        self._inferred: tuple[int, Inference] | None = None

    def accept(self, traced_at: Mapping[str, int]) -> None:
        """Takes the user's word. A dim may go by the file's name for it or by the request's."""
        pairs = [
            pair for key, old in self._current.items() for pair in zip(old or (), self._wanted[key] or ())
        ]
        for name, size in traced_at.items():
            if isinstance(size, bool) or not isinstance(size, int) or size < 1:
                raise UsageError(f"{size!r} is no traced size for `{name}`", hint="give a number from 1 up")
            olds: list[Dim] = [old for old, _ in pairs if old == symbol(name)]
            olds = olds or [old for old, new in pairs if new == symbol(name)]
            if not olds:
                raise unknown_name(
                    "dim", name, dict.fromkeys(names_in(self._current) + names_in(self._wanted))
                )
            for old in olds:
                if isinstance(old, int) and old != size:
                    message = f"the file has `{name}` at {old}, so it was not traced at {size}"
                    raise UsageError(message, hint="a dim that is a number in the file needs no --traced-at")
                if isinstance(old, Expr) and old.name:
                    self.sizes[old.name] = size

    def search(self, listed: Collection[str], marked: Mapping[str, int], pin_failed: bool) -> None:
        """Looks at the dims that stay free, and at pinned ones if the model cannot run at the pin.

        `listed` are the inputs whose shapes were given, and `marked` has the axes that `--batch` took.
        """
        asked = self._asked(listed, marked)
        free = [name for name, ask in asked.items() if isinstance(ask.new, Expr) or pin_failed]
        for name in free:
            allowed = allowed_sizes(self._inference(), name)
            if allowed.high == allowed.low and not allowed.extras:
                self.sizes[name] = allowed.low
        lengths = [name for name in free if not asked[name].is_batch]
        self._trace(lengths)
        for name, ask in asked.items():
            if ask.is_batch and name not in self.sizes and ask.new != 1:
                if name in free:
                    self._find_batch(name, sure=isinstance(ask.new, Expr))
                elif node := folding_node(self._model):
                    self._check_pinned_batch(name, ask, node)
        self._trace(lengths)
        if open_names := [name for name in lengths if name not in self.sizes]:
            require_no_hidden_size(self._inference(), open_names)
            if self.sizes:
                names = " or ".join(f"`{name}`" for name in open_names)
                self.notes.append(f"nothing shows that {names} is baked too; if it is, give --traced-at")

    def _asked(self, listed: Collection[str], marked: Mapping[str, int]) -> dict[str, _Asked]:
        asked: dict[str, _Asked] = {}
        for key, shape in self._current.items():
            for axis, (old, new) in enumerate(zip(shape or (), self._wanted[key] or ())):
                is_marked = marked.get(key) == axis
                is_open = isinstance(old, Expr) and old.name and old.name not in self.sizes
                if is_open and (key in listed or is_marked or new != old):
                    is_batch = is_marked or is_batch_name(str(old)) or is_batch_name(str(new))
                    asked.setdefault(str(old), _Asked(new, is_batch, is_marked))
        return asked

    def _shapes(self) -> Shapes:
        shapes = {key: self._wanted[key] if old is None else old for key, old in self._current.items()}
        return substituted(shapes, self.sizes)

    def _inference(self) -> Inference:
        """Returns the model's inference at the sizes found so far."""
        if self._inferred is None or self._inferred[0] != len(self.sizes):
            self._inferred = len(self.sizes), infer(self._model, self._shapes())
        return self._inferred[1]

    def _trace(self, names: list[str]) -> None:
        """One size may settle the next, as a height does the width."""
        while open_names := [name for name in names if name not in self.sizes]:
            found = traced_sizes(self._inference(), open_names)
            if not found:
                return
            self.sizes |= found

    def _find_batch(self, name: str, sure: bool) -> None:
        size = baked_batch(self._inference(), self._fresh, self._shapes(), name, sure)
        if size is None and sure:
            lost = [sign for sign in declared_sizes(self._inference()) if sign.is_lost]
            size = next((sign.size for sign in lost if sign.dim == symbol(name)), None)
        if size is None:
            return
        # A product of 20 may be 1 by 20 or 2 by 10, unless a target spells out its rows.
        if products := fixed_products(self._inference(), name):
            nodes = {condition.node for condition in products}
            if not any(
                str(node) in nodes and leading_size(node) == size for node in self._model.graph.walk()
            ):
                raise ask_for_sizes(products[0], sorted(products[0].symbols))
        self.sizes[name] = size

    def _check_pinned_batch(self, name: str, ask: _Asked, node: Node) -> None:
        """A pin keeps the meaning of a model that runs at that size and gives its declared shapes."""
        size = baked_batch(self._inference(), self._fresh, self._shapes(), name, sure=False)
        if size is None or size == ask.new or not isinstance(ask.new, int):
            return
        stated = [sign.condition for sign in declared_sizes(self._inference())]
        contradicts = any(c.symbols == {name} and not c.holds({name: ask.new}) for c in stated)
        if contradicts or not self._runs():
            self.sizes[name] = size
            return
        why = f"{node} puts all rows of `{name}` into one, as an export at batch {size} would"
        apart = f"--traced-at {name}={size} keeps the rows apart"
        if ask.by_batch_option:
            hint = f"{apart}; --dim {name}={ask.new} pins the model as it is"
            raise Refusal(f"cannot tell what a batch of {ask.new} means: {why}", node=str(node), hint=hint)
        self.notes.append(f"{why}; the pin keeps that, and {apart}")

    def _runs(self) -> bool:
        try:
            infer(self._fresh(), self._wanted)
        except NodeError:
            return False
        return True
