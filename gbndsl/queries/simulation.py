"""Approximate marginals, for networks out of reach of exact inference."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

import numpy as np

from gbndsl.diagnostics import GbnError
from gbndsl.engines import rows_for
from gbndsl.engines.planner import single
from gbndsl.model import Result, Table
from gbndsl.model.results import Column
from gbndsl.queries.context import Context

if TYPE_CHECKING:
    from gbndsl.engines.discrete_rows import DiscreteRows

_SEED = 0
_FEW_DRAWS = 100


def simulate(context: Context, draws: int, *nodes: int) -> Result:
    model, wanted = context.model, context.named_or_unsettled(nodes)
    wanted = wanted[model.cardinalities[wanted] > 0]
    asked = wanted if len(wanted) else np.flatnonzero(model.cardinalities)
    part = single(model, asked, context.evidence)
    if part.model.kind != "discrete":
        raise GbnError(
            "simulate cannot weigh evidence on a Gaussian node that discrete ones switch",
            hint="use posterior",
        )
    marginals, errors, effective = cast("DiscreteRows", rows_for(part.model)).weighted_marginals(
        part.position[wanted], part.evidence, draws, np.random.default_rng(_SEED)
    )
    notes = [
        f"Approximate: likelihood weighting with {draws:,} draws, worth {effective:,.0f} "
        "independent ones. The seed is fixed."
    ]
    if effective < _FEW_DRAWS:
        notes.append("With so few effective draws, the standard errors themselves are unreliable.")
    columns: dict[str, Column] = {
        "node": context.names(np.repeat(wanted, model.cardinalities[wanted])),
        "state": [state for node in wanted.tolist() for state in model.states_of(node)],
        "estimate": marginals.probabilities,
        "standard_error": errors,
    }
    facts = {"approximate": True, "draws": draws, "effective_draws": float(effective)}
    return Result(rows=Table(columns), facts=facts, notes=tuple(notes))
