"""What a command did, as a record that prints as text and converts to JSON."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from ..dims import Condition, format_shape
from ..graph import Declared, Graph, dtypes
from .text import printable, section, shortened, table

if TYPE_CHECKING:
    from ..inference import Rows
    from ..retargeting import Decision
    from ..verification import Check, Verification

Spelled = tuple[int | str, ...] | None

_MOST_NOTES = 12
_MOST_WORDED = 100
_LONGEST_FORMULA = 48
_GRADES = {
    "guess": "assumed",
    "confirmed": "confirmed by another export or a run",
    "bounded": "bounded",
    "forced": "forced by shapes",
    "idiom": "read as a known idiom",
}


class Port(NamedTuple):
    name: str
    dtype: str
    before: Spelled
    after: Spelled
    batch_axes: Mapping[str, int]


def _spelled(declared: Declared | None) -> Spelled:
    dims = declared.dims if declared else None
    return None if dims is None else tuple(["?" if dim is None or dim == -1 else dim for dim in dims])


def signature(graph: Graph) -> tuple[dict[str, Spelled], dict[str, Spelled]]:
    """The shapes that a graph states for its inputs, and for its outputs."""
    return {v.name: _spelled(v.declared) for v in graph.feeds}, {
        v.name: _spelled(v.declared) for v in graph.ports
    }


def ports(
    graph: Graph,
    before: tuple[dict[str, Spelled], dict[str, Spelled]] | None = None,
    rows: Sequence[Rows] = (),
) -> tuple[list[Port], list[Port]]:
    """The inputs and the outputs, beside the `signature` that they had `before`."""
    axes = [
        {batch.name: batch.inputs for batch in rows},
        {batch.name: {key: max(place.axis, 0) for key, place in batch.outputs.items()} for batch in rows},
    ]
    inputs, outputs = (
        [
            Port(
                value.name,
                dtypes.name_of(value.declared.dtype if value.declared else 0),
                old.get(value.name),
                _spelled(value.declared),
                {name: where[value.name] for name, where in batches.items() if value.name in where},
            )
            for value in values
        ]
        for values, old, batches in zip((graph.feeds, graph.ports), before or signature(graph), axes)
    )
    return inputs, outputs


@dataclass
class Report:
    command: str
    inputs: list[Port] = field(default_factory=list)
    outputs: list[Port] = field(default_factory=list)
    conditions: Sequence[Condition] = ()
    rewritten: Mapping[str, int] = field(default_factory=dict)
    decisions: Sequence[Decision] = ()
    ops: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """How many nodes of each op there were before and after."""
    tensors: Mapping[str, int] = field(default_factory=dict)
    """How many have an exact shape, and how many there are in all."""
    notes: Sequence[str] = ()
    verification: Verification | None = None
    """None if none was asked for."""

    def to_dict(self) -> dict[str, Any]:
        """Plain data, as `--json` prints it."""
        checked = self.verification
        return {
            "command": self.command,
            "inputs": [port._asdict() for port in self.inputs],
            "outputs": [port._asdict() for port in self.outputs],
            "conditions": [{"condition": str(c), "node": c.node} for c in self.conditions],
            "rewritten": dict(self.rewritten),
            "decisions": [
                {
                    "grade": d.grade,
                    "node": d.node,
                    "what": d.what,
                    "unclear": d.unclear,
                    "dims": sorted(d.dims),
                    "evidence": d.choice.evidence if d.choice else "shapes",
                }
                for d in self.decisions
            ],
            "ops": {op: {"before": before, "after": after} for op, (before, after) in self.ops.items()},
            "tensors": dict(self.tensors),
            "notes": list(self.notes),
            "verification": checked
            and {
                "verified": checked.verified,
                "not_compared": checked.not_compared,
                "runtime": checked.runtime,
                "largest_difference": checked.difference,
                "checks": [check._asdict() for check in checked.checks],
                "skipped": list(checked.skipped),
                "notes": list(checked.notes),
            },
        }

    def __str__(self) -> str:
        rows = table(map(_port_row, (*self.inputs, *self.outputs)))
        lines = self._not_static()
        lines += section("inputs", rows[: len(self.inputs)]) + section("outputs", rows[len(self.inputs) :])
        if self.tensors:
            lines.append(f"exact shapes for {self.tensors['exact']:,} of {self.tensors['all']:,} tensors")
        if self.rewritten:
            counts = sorted(self.rewritten.items(), key=lambda item: (-item[1], item[0]))
            lines.append(printable("rewrote " + ", ".join(f"{count:,} {what}" for what, count in counts)))
        lines += self._ops() + self._decisions()
        lines += section(
            "conditions", table((text, node and f"from {node}") for text, node in self._conditions())
        )
        notes = [*(self.verification.notes if self.verification else ()), *self.notes]
        lines += shortened([f"note: {printable(note)}" for note in dict.fromkeys(notes)], _MOST_NOTES, "")
        return "\n".join(lines + self._checks())

    def _repr_html_(self) -> str:
        from html import escape

        return f"<pre>{escape(str(self))}</pre>"

    def _conditions(self) -> list[tuple[str, str]]:
        """Returns each condition and its node: in words, but for `infer`, whose subject is the formulas."""
        count = 0 if self.command == "infer" else _MOST_WORDED
        worded = [condition for condition in self.conditions[:count] if condition.symbols]
        rows = []
        if worded:
            from .words import rules

            names = dict.fromkeys(name for condition in worded for name in sorted(condition.symbols))
            found = [rule for rule in rules(names, worded) if rule.conditions]
            rows = [(f"{', '.join(rule.dims)}: {rule.words}", rule.node) for rule in found]
        return rows + [(str(c), c.node) for k, c in enumerate(self.conditions) if k >= count or not c.symbols]

    def _ops(self) -> list[str]:
        if not self.ops:
            return []
        changed = [(op, *counts) for op, counts in self.ops.items() if counts[0] != counts[1]]
        changed.sort(key=lambda row: (-abs(row[1] - row[2]), row[0]))
        total = ("all", *map(sum, zip(*self.ops.values())))
        head, *rows = table([("nodes", "before", "after"), total, *changed], indent="  ")
        return section(head[2:7] + "  " + head[7:], rows, most=10)

    def _decisions(self) -> list[str]:
        lines = []
        for grade, title in _GRADES.items():
            alike: dict[str, list[str]] = {}
            for decision in self.decisions:
                if decision.grade == grade:
                    alike.setdefault(decision.what, []).append(decision.node)
            rows = [
                (f"{nodes[0]} and {len(nodes) - 1} more:" if len(nodes) > 1 else f"{nodes[0]}:", what)
                for what, nodes in alike.items()
            ]
            lines += section(title, table(rows), most=50 if grade == "guess" else 4)
        return lines

    def _checks(self) -> list[str]:
        checked = self.verification
        if checked is None:
            return [] if self.command == "infer" else ["not verified"]
        title = f"{'verified' if checked.verified else 'partly checked'} with {checked.runtime}"
        worst: dict[str, Check] = {}
        for check in checked.checks:  # of those that differ only in their outcome, one is shown
            key = str(check._replace(difference=None))
            worst[key] = max(worst.get(key, check), check, key=lambda own: own.difference or 0)
        lines = section(title, table([check] for check in map(str, worst.values())), most=30)
        return lines + [f"not compared: {printable(gap)}" for gap in checked.not_compared]

    def _not_static(self) -> list[str]:
        """Returns the line with which a pin begins, if it leaves a size of an input or an output open."""
        ports = [*self.inputs, *self.outputs] if self.command == "reshape" and self.ops else []
        left = [p.name for p in ports if p.after is None or not all(isinstance(dim, int) for dim in p.after)]
        if not left or not (
            any(map(_is_pinned, self.inputs)) or {p.name for p in self.inputs}.isdisjoint(left)
        ):
            return []
        more = f" and {len(left) - 3:,} more" if len(left) > 3 else ""
        return [printable(f"not static: sizes stay open in {', '.join(left[:3])}{more}")]


def _is_pinned(port: Port) -> bool:
    """Returns whether the port has fewer open sizes than it had."""
    before, after = (
        [dim for dim in dims or () if not isinstance(dim, int)] for dims in (port.before, port.after)
    )
    return port.before is None or len(after) < len(before)


def _shape_text(dims: Spelled) -> str:
    """A formula that is too long to read is left to `--json`."""

    def is_long(dim: int | str) -> bool:
        return isinstance(dim, str) and len(dim) > _LONGEST_FORMULA and "(" in dim

    return format_shape(dims and ["?" if is_long(dim) else dim for dim in dims])


def _port_row(port: Port) -> tuple[str, ...]:
    after = _shape_text(port.after)
    shapes = (after, "") if port.before == port.after else (_shape_text(port.before), f"-> {after}")
    axes = ", ".join(f"{name} on axis {axis}" for name, axis in port.batch_axes.items())
    return port.name, port.dtype, *shapes, axes
