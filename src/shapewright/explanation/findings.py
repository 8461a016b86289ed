"""What an explanation says, as records and as plain data."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..dims import Condition, Expr, Shape
from .commands import Suggestion
from .costs import Costs
from .fixed import FixedDim
from .formulas import Formula
from .verdict import Verdict
from .wording import Rule


class Port(NamedTuple):
    name: str
    dtype: str
    shape: Shape | None


class Findings(NamedTuple):
    path: str
    nodes: int
    opset: int
    inputs: list[Port]
    outputs: list[Port]
    aliases: dict[str, str]
    """The file's own name for each dim that we call otherwise."""
    accepts: list[Rule]
    fixed: list[FixedDim]
    verdict: Verdict | None
    costs: Costs
    freed_for_costs: list[str]
    """The fixed dims that the formulas treat as free, as they are after `reshape`."""
    late: dict[str, str]
    """The node that makes each size that is known only at run time."""
    suggestions: list[Suggestion]
    notes: list[str]


def as_data(findings: Findings) -> dict[str, Any]:
    costs, verdict = findings.costs, findings.verdict

    def cost(formula: Formula) -> dict[str, Any]:
        return {
            "formula": str(formula),
            "brief": formula.brief(costs.sizes),
            "value": formula.at(costs.sizes),
        }

    data: dict[str, Any] = _plain(
        {
            "command": "explain",
            "model": findings.path,
            "nodes": findings.nodes,
            "opset": findings.opset,
            "inputs": findings.inputs,
            "outputs": findings.outputs,
            "aliases": findings.aliases,
            "accepts": findings.accepts,
            "fixed": findings.fixed,
            "size": verdict and _verdict(verdict),
            "costs": {
                "sizes": costs.sizes,
                "parameters": costs.parameters,
                "weight_bytes": costs.weight_bytes,
                "multiply_adds": cost(costs.multiply_adds),
                "peak_activation_bytes": cost(costs.peak_bytes),
                "freed": findings.freed_for_costs,
                "left_out": costs.left_out,
            },
            "run_time_sizes": findings.late,
            "next": [{**found._asdict(), "command": found.command} for found in findings.suggestions],
            "notes": findings.notes,
        }
    )
    return data


def _verdict(verdict: Verdict) -> dict[str, Any]:
    fields = verdict._asdict()
    del fields["question"]
    return {"sizes": verdict.question.sizes, "inputs": verdict.question.wanted, **fields}


def _plain(item: Any) -> Any:
    """Records become dicts, and expressions become text."""
    if isinstance(item, Condition):
        return {"condition": str(item), "node": item.node}
    if hasattr(item, "_asdict"):
        item = item._asdict()
    if isinstance(item, Mapping):
        return {key: _plain(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_plain(part) for part in item]
    return str(item) if isinstance(item, Expr) else item
