"""An explanation as one screen of text."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import groupby

from ..dims import Shape, format_shape
from ..report.text import printable, section, shortened, table
from .findings import Findings, Port
from .fixed import FixedDim
from .formulas import Formula
from .verdict import Failure, Operand, Path, Verdict
from .wording import Rule, amount, assignments, first_few, listed

_MOST_ROWS = 6
_MOST_HOPS = 8
_MOST_SIGNS = 100


def lines_of(findings: Findings) -> list[str]:
    inputs, outputs = _alike(findings.inputs), _alike(findings.outputs)
    rows = table([*inputs, *outputs])
    lines = section("inputs", rows[: len(inputs)], _MOST_ROWS) + section("outputs", rows[len(inputs) :], 4)
    lines += section("accepts", table(map(_rule_row, findings.accepts)), _MOST_ROWS)
    lines += section("fixed dims", _fixed_lines(findings.fixed))
    if findings.verdict is not None:
        lines += _verdict_lines(findings.verdict)
    lines += _cost_lines(findings)
    lines += [f"note: {note}" for note in shortened(notes_of(findings), 4, indent="")]
    if findings.suggestions:
        lines.append("next")
    for found in findings.suggestions:
        lines += [f"  # {found.purpose}", f"  {found.command}"]
    return list(map(printable, lines))


def _clipped(text: str) -> str:
    return text if len(text) <= _MOST_SIGNS else f"{text[: _MOST_SIGNS - 3]}..."


def _alike(ports: Sequence[Port]) -> list[tuple[str, str, str]]:
    """A row for each port. Many that differ only in a number, as the layers of a cache do, share one."""
    groups: dict[object, list[Port]] = {}
    for port in ports:
        stem = re.sub(r"\d+", "", port.name) if len(ports) > 4 else port.name
        groups.setdefault((stem, port.dtype, port.shape), []).append(port)
    return [
        (first.name + f" (+{len(rest)})" * bool(rest), first.dtype, _clipped(format_shape(first.shape)))
        for first, *rest in groups.values()
    ]


def _rule_row(rule: Rule) -> tuple[str, str, str]:
    return ", ".join(rule.dims), _clipped(rule.words), rule.node and f"from {rule.node}"


def outlook(dim: FixedDim) -> tuple[str, str]:
    """Whether it can be freed, and the reason or the limit."""
    count = sum(dim.constants.values())
    baked = f"{count:,} constants bake" if count > 1 else f"{count or 'no'} constant bakes"
    baked += f" {listed(dim.together, 'or') or 'it'}"
    limit = "" if dim.accepts in ("", "any size") else f"then {_clipped(dim.accepts)}"
    able = "can be freed by itself" if dim.alone else "can be freed"
    if dim.status == "untried":
        return "not tried", "the model is large; ask for another size with --dim"
    if dim.status == "blocked":
        return "cannot be freed", dim.why
    if dim.status == "unclear":
        return "can be freed only with --reference or --assume", dim.why
    if dim.status == "confirmable":
        return f"{able} if a run confirms it; {baked}", "; ".join(filter(None, [dim.why, limit]))
    return f"{able}; {baked}", f"{limit}, from {dim.node}" if limit else ""


def _fixed_lines(dims: Sequence[FixedDim]) -> list[str]:
    rows = []
    for dim in dims:
        verdict, reason = outlook(dim)
        key, axis = dim.axes[0]
        where = f"{key}[{axis}]" + f" (+{len(dim.axes) - 1})" * (len(dim.axes) > 1)
        verdict = f"named, but baked inside; {verdict}" if dim.named else verdict
        texts = [f"{verdict}: {reason}"] if reason and len(verdict + reason) < 80 else [verdict, reason]
        rows.append((dim.name, str(dim.size), where, texts[0]))
        rows += [("", "", "", text) for text in texts[1:] if text]
    return table(rows)


def _verdict_lines(verdict: Verdict) -> list[str]:
    at = assignments(verdict.question.sizes) or "these shapes"
    if verdict.works is not False:
        title = f"works at {at}" if verdict.works else f"no node that has a rule fails at {at}"
        needs = table(map(_rule_row, verdict.remaining))
        outputs = table((name, format_shape(shape)) for name, shape in verdict.outputs.items())
        return section(f"{title}, given", needs, _MOST_ROWS) or [title, *shortened(outputs, 3)]
    lines = [f"fails at {at}", *shortened([f"  {reason}" for reason in verdict.fixed], 3)]
    if verdict.failure is not None:
        lines += _failure_lines(verdict.failure, "past that, " * bool(verdict.fixed))
    rows = [("rule", f"{', '.join(rule.dims)}: {_clipped(rule.words)}") for rule in verdict.broken[:4]]
    near = "; ".join(f"{name}={listed([*map(str, sizes)], 'or')}" for name, sizes in verdict.nearest.items())
    return lines + table(rows + [("nearest", near)] * bool(near))


def _failure_lines(failure: Failure, lead: str) -> list[str]:
    lines = [f"  {lead}{failure.node}: {failure.message}"]
    lines += shortened(table(map(_operand_row, failure.operands), indent="    "), 4, indent="    ")
    rows = []
    for name, paths in groupby(failure.paths, key=lambda path: path.dim):
        rows += [(name, text) for text in dict.fromkeys(map(route, paths))]
    return lines + shortened(table(rows), 4)


def _operand_row(operand: Operand) -> tuple[str, str, str]:
    def spelled(shape: Shape | None, values: Shape | None) -> str:
        return format_shape(shape) if values is None else f"holds {format_shape(values)}"

    numbers, general = (
        spelled(operand.shape, operand.values),
        spelled(operand.expression, operand.value_expression),
    )
    return operand.name, numbers, f"= {_clipped(general)}" if general != numbers else ""


def route(path: Path) -> str:
    """Such as `x[2] 641 -> Conv 321 -> Resize 642`."""
    hops = [f"{hop.op or f'{hop.tensor}[{hop.axis}]'} {hop.size}" for hop in path.hops]
    if len(hops) > _MOST_HOPS:
        hops[3 : 4 - _MOST_HOPS] = ["..."]
    return " -> ".join(hops)


def _cost_lines(findings: Findings) -> list[str]:
    costs = findings.costs

    def row(title: str, formula: Formula, of_bytes: bool) -> tuple[str, str, str]:
        value = formula.at(costs.sizes)
        brief = formula.brief(costs.sizes) + " bytes" * of_bytes if formula.symbols else ""
        return title, "?" if value is None else amount(value, of_bytes), brief

    rows = [
        ("parameters", amount(costs.parameters), f"{amount(costs.weight_bytes, of_bytes=True)} of constants"),
        row("multiply-adds", costs.multiply_adds, False),
        row("peak activations", costs.peak_bytes, True),
    ]
    sizes = {name: size for name, size in costs.sizes.items() if name not in costs.idle}
    title = f"costs at {_clipped(assignments(sizes))}" if sizes else "costs"
    return [title + " (the formulas hold once it is freed)" * bool(findings.freed_for_costs), *table(rows)]


def notes_of(findings: Findings) -> list[str]:
    notes, left_out = list(findings.notes), findings.costs.left_out
    if findings.aliases:
        pairs = [f"{ours} is {theirs}" for ours, theirs in findings.aliases.items()]
        notes.append(f"in the file, {listed(pairs)}")
    if findings.late:
        sources = first_few([f"{name} (from {node})" for name, node in findings.late.items()])
        notes.append(f"known only at run time: {sources}; --dim sets one for the costs")
    if left_out:
        notes.append(f"the costs leave out {first_few(left_out)}, whose sizes or work are unknown")
    return notes
