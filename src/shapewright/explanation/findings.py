"""What an explanation says, as records and as plain data."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..dims import Condition, Dim, Expr, Shape
from ..report.words import Rule
from .costs import Costs
from .fixed_dims import FixedDim
from .formulas import Formula
from .suggestions import Suggestion
from .verdict import Verdict


class Port(NamedTuple):
    name: str
    dtype: str
    shape: Shape | None


class KeyValueCache(NamedTuple):
    """What a decoder keeps from one call to the next."""

    inputs: list[str]
    bytes_per_token: int | None
    """In one row of the batch, over all layers."""


class Findings(NamedTuple):
    path: str
    nodes: int
    opset: int | None
    """None for a file that is not ONNX."""
    inputs: list[Port]
    outputs: list[Port]
    aliases: dict[str, str]
    """The file's own name for each dim that we call otherwise."""
    follows: dict[str, Dim]
    """The file's dims that are taken to be given by others."""
    accepts: list[Rule]
    fixed: list[FixedDim]
    decoder: KeyValueCache | None
    verdict: Verdict | None
    costs: Costs
    freed_for_costs: list[str]
    """The fixed dims that the formulas treat as free, as they are after `reshape`."""
    late: dict[str, str]
    """The node that makes each size that is known only at run time."""
    suggestions: list[Suggestion]
    notes: list[str]
    target: str | None = None
    """The settings for a server or a compiler, if one was named."""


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
            "follows": findings.follows,
            "accepts": findings.accepts,
            "fixed": findings.fixed,
            "decoder": findings.decoder,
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
            "target": findings.target,
        }
    )
    return data


def _verdict(verdict: Verdict) -> dict[str, Any]:
    fields = verdict._asdict()
    del fields["question"]
    fields["after_reshape"] = verdict.after_reshape and _verdict(verdict.after_reshape)
    return {"sizes": verdict.question.sizes, "inputs": verdict.question.wanted, **fields}


def _plain(item: Any) -> Any:
    """Returns the item with dicts for its records, and text for its expressions."""
    if isinstance(item, Condition):
        return {"condition": str(item), "node": item.node}
    if hasattr(item, "_asdict"):
        item = item._asdict()
    if isinstance(item, Mapping):
        return {key: _plain(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_plain(part) for part in item]
    return str(item) if isinstance(item, Expr) else item
