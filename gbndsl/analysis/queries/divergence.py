"""How far one network is from another, and what accounts for it."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence

from gbndsl.analysis.queries.arithmetic import integrated
from gbndsl.analysis.queries.context import Context, Edited, scope
from gbndsl.core.arrays import Ints, indices
from gbndsl.core.limits import overflow
from gbndsl.core.names import and_more, spell
from gbndsl.inference import inference_for
from gbndsl.inference.protocol import Divergence, KlDecomposition, Measure
from gbndsl.model import Model, Result, Table
from gbndsl.model.alignment import aligned
from gbndsl.model.estimates import combined
from gbndsl.model.results import LazyColumn

_PARTS = ("means", "coefficients", "variances")
_NODES_SHOWN = 5
_COIN_RANGE = 1e-6, 3.0


def kl(context: Context, edited: Edited, *targets: int) -> Result:
    found = _between(context, "kl", context.model, edited.model, targets)
    return _explained(context, edited, targets, _result(context, found, "nats"))


def jeffreys(context: Context, edited: Edited, *targets: int) -> Result:
    there = _between(context, "kl", context.model, edited.model, targets)
    back = _between(context, "kl", edited.model, context.model, targets)
    both = there._replace(
        value=there.value + back.value,
        shares=None if there.shares is None or back.shares is None else there.shares + back.shares,
        notes=tuple(dict.fromkeys((*there.notes, *back.notes))),
        error=there.error + back.error,
        estimate=None,
    )
    if (there.estimate or back.estimate) and math.isfinite(both.value):
        numbers = (each.estimate or each.value for each in (there, back))
        both = both._replace(estimate=combined(operator.add, *numbers))
    direction = f"KL({context.name} ‖ {edited.name}) + KL({edited.name} ‖ {context.name})"
    sentence = f"{direction} {scope(context, targets)}, in nats"
    if not context.brief:
        sentence += f": {there.value:.6g} + {back.value:.6g}"
    return _described(_result(context, both, "nats"), direction, f"{sentence}.")


def hellinger(context: Context, edited: Edited, *targets: int) -> Result:
    return _distance(context, "hellinger", edited, targets, "from 0 (the same) to 1 (disjoint)")


def wasserstein(context: Context, edited: Edited, *targets: int) -> Result:
    return _distance(context, "wasserstein", edited, targets, "in the nodes' own units")


class NetworkKl:
    """KL(model ‖ other), with nodes and states matched by name.

    The number is computed at once. Its explanation can cost as much again, so it waits.
    """

    def __init__(self, model: Model, other: Model) -> None:
        self._model, self._other = model, aligned(other, model)
        self._found = inference_for(model).kl(self._other)
        self.value = _number(self._found)

    def bare(self) -> Result:
        return _result(Context(self._model), self._found, "nats")

    def explained(self) -> Result:
        context, edited = Context(self._model, name="original"), Edited(self._other, "edited")
        result = _explained(context, edited, (), self.bare())
        return result._replace(expression="KL(original ‖ edited)", function="kl")


def coin_reading(nats: float) -> str:
    """The KL as a coin's bias, p = (1 + sqrt(1 - exp(-2 KL))) / 2; empty if near 50% or 100%."""
    if not _COIN_RANGE[0] <= nats <= _COIN_RANGE[1]:
        return ""
    heads = 50 + 50 * math.sqrt(-math.expm1(-2 * nats))
    digits = 1 if 51 < heads < 99 else 2
    return f"As far as a fair coin is from one that lands heads {heads:.{digits}f}% of the time."


def _explained(context: Context, edited: Edited, targets: Sequence[int], result: Result) -> Result:
    direction = f"KL({context.name} ‖ {edited.name})"
    result = _described(result, direction, f"{direction} {scope(context, targets)}, in nats.")
    if context.brief:
        return result
    if not result.error and (coin := coin_reading(float(result.value or 0))):
        result = result._replace(notes=(*result.notes, coin))
    if (
        targets
        or not context.evidence.is_empty
        or context.model.is_general
        or edited.model.is_general
    ):
        return result
    found = context.inference.kl_decomposition(edited.model, float(result.value or 0))
    return result if found is None else _with_decomposition(result, found)


def _with_decomposition(result: Result, found: KlDecomposition) -> Result:
    """Adds the KL of each kind of edit alone, and which means moved and which were held."""
    names, moved, held, notes = found.names, found.moved, found.held, list(result.notes)

    def movement(node: int) -> str:
        before, after = found.means_before[node], found.means_after[node]
        if f"{before:.6g}" == f"{after:.6g}":
            return f"{spell(names[node])} by {after - before:+.3g}"
        return f"{spell(names[node])} from {before:.6g} to {after:.6g}"

    if len(moved):
        notes.append(f"Means that moved: {_listed(moved, movement)}.")
    elif result.value:
        notes.append("No mean moved.")
    if len(held):
        listed = _listed(held, lambda node: spell(names[node]))
        notes.append(f"Means held, as declared, against a parent that moved: {listed}.")
    costs = LazyColumn(len(_PARTS), lambda row: found.kl_of(_PARTS[row]))
    table = Table({"edits": _PARTS, "kl": costs}, "Each kind of edit alone, in nats")
    facts = {"means_moved": _names(names, moved), "means_held": _names(names, held)}
    return result._replace(
        tables={"separately": table} if result.value else {},
        facts={**result.facts, **facts},
        notes=tuple(notes),
    )


def _listed(nodes: Ints, describe: Callable[[int], str]) -> str:
    shown = ", ".join(map(describe, nodes[:_NODES_SHOWN].tolist()))
    return shown + and_more(len(nodes) - _NODES_SHOWN)


def _names(names: Sequence[str], nodes: Ints) -> list[str]:
    return list(map(names.__getitem__, nodes.tolist()))


def _between(
    context: Context, measure: Measure, first: Model, second: Model, targets: Sequence[int]
) -> Divergence:
    nodes = indices(targets) if targets else None
    return inference_for(first).divergence(measure, second, nodes, context.evidence)


def _number(divergence: Divergence) -> float:
    if math.isnan(divergence.value):
        raise overflow("the divergence")
    return float(divergence.value)


def _result(context: Context, divergence: Divergence, unit: str) -> Result:
    value = _number(divergence)
    by_node = None if context.brief else divergence.by_node(context.model.names)
    facts = {"error": float(divergence.error)} if divergence.error else {}
    result = Result(unit=unit, by_node=by_node, notes=divergence.all_notes, facts=facts)
    return integrated(result.with_number(divergence.estimate or value), divergence.error)


def _distance(
    context: Context, measure: Measure, edited: Edited, targets: Sequence[int], scale: str
) -> Result:
    result = _result(context, _between(context, measure, context.model, edited.model, targets), "")
    pair = f"between {context.name} and {edited.name}"
    sentence = f"{measure.title()} distance {pair}, {scope(context, targets)}, {scale}."
    return _described(result, f"{pair}, the same both ways", sentence)


def _described(result: Result, direction: str, sentence: str) -> Result:
    facts = {"direction": direction, **result.facts}
    return result._replace(notes=(sentence, *result.notes), facts=facts)
