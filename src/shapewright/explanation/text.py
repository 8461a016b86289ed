"""An explanation as one screen of text."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import groupby

from ..dims import Shape
from ..report.text import printable, section, shortened, table
from ..report.words import Rule, amount, assignments, first_few, listed, shape_text
from .failure import Failure, Operand, Path
from .findings import Findings, KeyValueCache, Port
from .fixed_dims import FixedDim
from .formulas import Formula
from .verdict import Verdict

_MOST_ROWS = 6
_MOST_HOPS = 8
_MOST_SIGNS = 120


def lines_of(findings: Findings) -> list[str]:
    inputs, outputs = _port_rows(findings.inputs), _port_rows(findings.outputs)
    rows = table([*inputs, *outputs])
    lines = section("inputs", rows[: len(inputs)], _MOST_ROWS) + section("outputs", rows[len(inputs) :], 4)
    lines += section("accepts", table(map(_rule_row, findings.accepts)), _MOST_ROWS)
    lines += section("fixed dims", _fixed_lines(findings.fixed))
    if findings.decoder is not None:
        lines += ["decoder", f"  {cache_words(findings.decoder)}"]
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


def _and_others(first: str, count: int) -> str:
    return f"{first} (+{count})" if count else first


def _port_rows(ports: Sequence[Port]) -> list[tuple[str, str, str]]:
    """Returns a row for each port. Many that differ only in a number, as a cache's layers do, share one."""
    groups: dict[object, list[Port]] = {}
    for port in ports:
        stem = re.sub(r"\d+", "", port.name) if len(ports) > 4 else port.name
        groups.setdefault((stem, port.dtype, port.shape), []).append(port)
    return [
        (_and_others(first.name, len(rest)), first.dtype, _clipped(shape_text(first.shape)))
        for first, *rest in groups.values()
    ]


def _rule_row(rule: Rule) -> tuple[str, str, str]:
    source = f"in {rule.branch}" if rule.branch else rule.node and f"from {rule.node}"
    return first_few(rule.dims, 4), _clipped(rule.words), source


def cache_words(decoder: KeyValueCache) -> str:
    inputs = f"{len(decoder.inputs)} inputs" if len(decoder.inputs) > 1 else "1 input"
    if decoder.bytes_per_token is None:
        return f"a key-value cache in {inputs}"
    size = amount(decoder.bytes_per_token, of_bytes=True)
    return f"a key-value cache in {inputs}, of {size} for each token of each row"


def outlook(dim: FixedDim) -> tuple[str, str]:
    """Returns whether the dim can be freed, and the reason or the limit."""
    count = sum(dim.constants.values())
    baked = f"{count:,} constants bake" if count > 1 else f"{count or 'no'} constant bakes"
    baked += f" {listed(dim.together, 'or') or 'it'}"
    limit = "" if dim.accepts in ("", "any size") else f"then {_clipped(dim.accepts)}"
    able = "can be freed by itself" if dim.alone else "can be freed"
    if dim.status == "untried":
        return "not tried", "ask for another size with --dim"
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
        verdict = f"named, but baked inside; {verdict}" if dim.named else verdict
        texts = [f"{verdict}: {reason}"] if reason and len(verdict + reason) < 80 else [verdict, reason]
        rows.append((dim.name, str(dim.size), _and_others(f"{key}[{axis}]", len(dim.axes) - 1), texts[0]))
        rows += [("", "", "", text) for text in texts[1:] if text]
    return table(rows)


def _verdict_lines(verdict: Verdict) -> list[str]:
    at, freed = assignments(verdict.question.sizes) or "these shapes", verdict.after_reshape
    if verdict.works is not False:
        title = f"works at {at}" if verdict.works else f"no node that has a rule fails at {at}"
        needs = table(map(_rule_row, verdict.remaining))
        outputs = table((name, shape_text(shape)) for name, shape in verdict.outputs.items())
        lines = section(f"{title}, given", needs, _MOST_ROWS) or [title, *shortened(outputs, 3)]
        return lines + _trouble_lines(verdict, "")
    lines = [f"fails at {at}", *shortened([f"  {reason}" for reason in verdict.fixed], 3)]
    if freed is not None and freed.works is False:
        return lines + _trouble_lines(freed, "even after reshape, ")
    lines += _trouble_lines(verdict, "past that, " if verdict.fixed else "")
    if freed is not None:
        lines += ["  reshape can give it these sizes", *_trouble_lines(freed, "")]
    return lines


def _trouble_lines(verdict: Verdict, lead: str) -> list[str]:
    """Returns the failure or the branches that cannot run, and the sizes that would mend them."""
    lines = _failure_lines(verdict.failure, lead) if verdict.failure else []
    for branch, failure in verdict.branches[:2]:
        lines += [f"  but {branch} cannot run:", *_failure_lines(failure, "")]
    rows = [("rule", f"{first_few(rule.dims, 4)}: {_clipped(rule.words)}") for rule in verdict.broken[:4]]
    near = [f"{name}={listed([*map(str, sizes)], 'or')}" for name, sizes in verdict.nearest.items()]
    if near or verdict.closest:
        rows.append(("nearest", "; ".join(near) or assignments(verdict.closest or {})))
    return lines + table(rows)


def _failure_lines(failure: Failure, lead: str) -> list[str]:
    lines = [f"  {lead}{failure.node}: {failure.message}"]
    lines += shortened(table(map(_operand_row, failure.operands), indent="    "), 4, indent="    ")
    rows = []
    for name, paths in groupby(failure.paths, key=lambda path: path.dim):
        rows += [(name, text) for text in dict.fromkeys(map(route, paths))]
    return lines + shortened(table(rows), 4)


def _operand_row(operand: Operand) -> tuple[str, str, str]:
    def spelled(shape: Shape | None, values: Shape | None) -> str:
        return shape_text(shape) if values is None else f"holds {shape_text(values)}"

    numbers = spelled(operand.shape, operand.values)
    general = spelled(operand.expression, operand.value_expression)
    return operand.name, numbers, f"= {_clipped(general)}" if general != numbers else ""


def route(path: Path) -> str:
    """Returns a path such as `x[2] 641 -> Conv 321 -> Resize 642`."""
    hops = [f"{hop.op or f'{hop.tensor}[{hop.axis}]'} {hop.size}" for hop in path.hops]
    if len(hops) > _MOST_HOPS:
        hops[3 : 4 - _MOST_HOPS] = ["..."]
    return " -> ".join(hops)


def _cost_lines(findings: Findings) -> list[str]:
    costs = findings.costs

    def row(title: str, formula: Formula, of_bytes: bool) -> tuple[str, str, str]:
        value, brief = formula.at(costs.sizes), formula.brief(costs.sizes) if formula.symbols else ""
        number = "?" if value is None else amount(value, of_bytes)
        return title, number, f"{brief} bytes" if brief and of_bytes else brief

    rows = [
        ("parameters", amount(costs.parameters), f"{amount(costs.weight_bytes, of_bytes=True)} of constants"),
        row("multiply-adds", costs.multiply_adds, False),
        row("peak activations", costs.peak_bytes, True),
    ]
    sizes = {name: size for name, size in costs.sizes.items() if name not in costs.idle}
    title = f"costs at {_clipped(assignments(sizes))}" if sizes else "costs"
    if findings.freed_for_costs:
        title += " (the formulas hold once it is freed)"
    return [title, *table(rows)]


def notes_of(findings: Findings) -> list[str]:
    notes, left_out = list(findings.notes), findings.costs.left_out
    if findings.aliases:
        pairs = [f"{ours} is {theirs}" for ours, theirs in findings.aliases.items()]
        notes.append(f"in the file, {first_few(pairs, 5)}")
    if findings.follows:
        pairs = [f'"{theirs}" as {ours}' for theirs, ours in findings.follows.items()]
        notes.append(f"from the graph, this reads {first_few(pairs)}")
    if findings.late:
        sources = first_few([f"{name} (from {node})" for name, node in findings.late.items()])
        notes.append(f"known only at run time: {sources}; --dim sets one for the costs")
    if left_out:
        notes.append(f"the costs leave out {first_few(left_out)}, whose sizes or work are unknown")
    return notes
