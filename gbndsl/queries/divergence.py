"""How far one network is from another, and what accounts for it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from gbndsl.arrays import indices
from gbndsl.engines import inference_for
from gbndsl.limits import overflow
from gbndsl.model import GaussianModel, Model, Result
from gbndsl.queries.alignment import aligned
from gbndsl.queries.context import Context, Edited, scope
from gbndsl.queries.gaussian_edits import explain_edits

if TYPE_CHECKING:
    from gbndsl.engines.protocol import Divergence, Measure

_COIN_RANGE = 1e-6, 3.0


def kl(context: Context, edited: Edited, *targets: int) -> Result:
    found = _between(context, "kl", context.model, edited.model, targets)
    return _explained(context, edited, targets, _result(context, found, "nats"))


def _explained(context: Context, edited: Edited, targets: Sequence[int], result: Result) -> Result:
    first, second = context.model, edited.model
    direction = f"KL({context.name} ‖ {edited.name})"
    result = _described(result, direction, f"{direction} {scope(context, targets)}, in nats.")
    if context.brief:
        return result
    if coin := coin_reading(float(result.value or 0)):
        result = result._replace(notes=(*result.notes, coin))
    if targets or not context.evidence.is_empty:
        return result
    if first.kind == "mixed":
        from gbndsl.engines.planner import plan

        if len(parts := plan([first, second], None, context.evidence)) == 1:
            first, second = parts[0].models
    if isinstance(first, GaussianModel) and isinstance(second, GaussianModel):
        return explain_edits(result, first, second)
    return result


def jeffreys(context: Context, edited: Edited, *targets: int) -> Result:
    there = _between(context, "kl", context.model, edited.model, targets)
    back = _between(context, "kl", edited.model, context.model, targets)
    both = there._replace(
        value=there.value + back.value,
        shares=None if there.shares is None or back.shares is None else there.shares + back.shares,
        notes=tuple(dict.fromkeys((*there.notes, *back.notes))),
        error=there.error + back.error,
    )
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
    """The KL as a bias of a coin; empty where that would read as 50% or as 100%."""
    if not _COIN_RANGE[0] <= nats <= _COIN_RANGE[1]:
        return ""
    heads = 50 + 50 * math.sqrt(-math.expm1(-2 * nats))
    digits = 1 if 51 < heads < 99 else 2
    return f"As far as a fair coin is from one that lands heads {heads:.{digits}f}% of the time."


def _between(
    context: Context, measure: Measure, first: Model, second: Model, targets: Sequence[int]
) -> Divergence:
    engine = inference_for(first)
    if measure == "kl" and not targets and context.evidence.is_empty:
        return engine.kl(second)
    return engine.divergence(
        measure, second, indices(targets) if targets else None, context.evidence
    )


def _number(divergence: Divergence) -> float:
    if math.isnan(divergence.value):
        raise overflow("the divergence")
    return float(divergence.value)


def _result(context: Context, divergence: Divergence, unit: str) -> Result:
    value = _number(divergence)
    by_node = None if context.brief else divergence.by_node(context.model.names)
    facts = {"error": float(divergence.error)} if divergence.error else {}
    return Result(value=value, unit=unit, by_node=by_node, notes=divergence.all_notes, facts=facts)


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
