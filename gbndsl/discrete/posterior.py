"""Posterior tables and probabilities of a network."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from gbndsl import limits
from gbndsl.arrays import Floats, Ints, offsets
from gbndsl.diagnostics import GbnError
from gbndsl.discrete.factors import Scopes
from gbndsl.discrete.network import Network
from gbndsl.discrete.problem import Impossible, Plan, log_total
from gbndsl.model import Evidence
from gbndsl.model.events import Compound, Event

_BYTES_PER_RESULT_CELL = 32
_NEARLY_CERTAIN = 0.999


def log_evidence(network: Network, evidence: Evidence) -> float:
    return Plan(network.problem(evidence).narrowed()).solve()[1]


def solved(network: Network, evidence: Evidence, scopes: Scopes) -> tuple[Floats, float]:
    """The posterior table of each scope, end to end, and the log probability of the evidence."""
    return Plan(network.problem(evidence, scopes.variables).narrowed(), scopes).solve()


def joints(network: Network, evidence: Evidence, scopes: Sequence[Sequence[int]]) -> list[Floats]:
    """The posterior table of each scope, with an axis for each of its variables."""
    probes = Scopes.of(scopes)
    cells = probes.cells(network.sizes)
    widest = int(probes.lengths.max(initial=0))
    if widest > limits.TABLE_AXES:
        raise GbnError(
            f"a joint table over {widest} nodes would have {cells.max():.3g} entries; "
            f"the limit is {limits.TABLE_AXES} nodes",
            hint="ask about fewer nodes",
        )
    largest = cells.max(initial=0)
    limits.require_memory(_BYTES_PER_RESULT_CELL * largest, f"a table of {largest:,.0f} entries")
    found, starts = solved(network, evidence, probes)[0], offsets(cells).tolist()
    return [
        found[start:end].reshape(network.sizes[list(scope)])
        for scope, start, end in zip(scopes, starts, starts[1:], strict=False)
    ]


def marginals(network: Network, evidence: Evidence, nodes: Ints) -> Floats:
    return solved(network, evidence, Scopes.singles(nodes))[0]


def probability(network: Network, evidence: Evidence, event: Event) -> float:
    if not isinstance(event, Compound):
        return float(marginals(network, evidence, np.array([event.node]))[int(event[-1])])
    extended, outcome = network.with_event(event)

    def log_mass(holds: bool) -> float:
        observed = {**evidence.observed, outcome: int(holds)}
        return log_total(extended.problem(evidence._replace(observed=observed)))

    # A true `and`, or a false `or`, fixes all its parts, so that they need no clique together.
    easy = _fixing_outcome(event)
    log_easy = log_mass(easy)
    share = math.exp(log_easy - log_evidence(network, evidence))
    if share < _NEARLY_CERTAIN:
        return share if easy else 1 - share
    odds = math.exp(log_mass(not easy) - log_easy)
    return (1 if easy else odds) / (1 + odds)


def _fixing_outcome(event: Event) -> bool:
    if isinstance(event, Compound) and event.connective == "not":
        return not _fixing_outcome(event.parts[0])
    return not isinstance(event, Compound) or event.connective == "and"


def is_possible(network: Network, evidence: Evidence) -> bool:
    try:
        log_evidence(network, evidence)
    except Impossible:
        return False
    return True
