"""Saying which observations make evidence impossible."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from gbndsl.diagnostics import ImpossibleEvidence
from gbndsl.discrete.network import network_of, under
from gbndsl.discrete.posterior import is_possible
from gbndsl.discrete.problem import Impossible
from gbndsl.discrete.tree import TooLarge
from gbndsl.model import Evidence
from gbndsl.model.discrete import DiscreteModel
from gbndsl.names import and_more, spell, spell_conditions

_MOST_NAMED = 8


@contextmanager
def given(evidence: Evidence, *models: DiscreteModel) -> Iterator[DiscreteModel]:
    """The first model under the evidence's `do`; impossible evidence becomes a clear error."""
    try:
        yield under(models[0], evidence)
    except Impossible:
        first = under(models[0], evidence)
        if len(models) > 1 and is_possible(network_of(first), evidence):
            raise _error(under(models[1], evidence), evidence, "the other network") from None
        raise _error(first, evidence, "the network") from None


def describe(model: DiscreteModel, nodes: Sequence[int], states: Sequence[int]) -> str:
    return spell_conditions(
        (model.names[node], model.states[node][state])
        for node, state in zip(nodes, states, strict=True)
    )


def _error(model: DiscreteModel, evidence: Evidence, network: str) -> ImpossibleEvidence:
    nodes = list(dict.fromkeys([*evidence.observed, *evidence.likelihoods]))
    with suppress(TooLarge):  # fewer observations can make a harder problem
        nodes = _culprits(model, evidence, nodes.copy())
    parts = [
        describe(model, [node], [int(evidence.observed[node])])
        for node in nodes
        if node in evidence.observed
    ]
    parts += [
        f"the likelihood of {spell(model.names[n])}" for n in nodes if n in evidence.likelihoods
    ]
    listed = ", ".join(parts[:_MOST_NAMED]) + and_more(len(parts) - _MOST_NAMED)
    if evidence.forced:
        forced = list(evidence.forced)[:_MOST_NAMED]
        listed += " under do " + describe(model, forced, [int(evidence.forced[n]) for n in forced])
    return ImpossibleEvidence(
        f"{listed} is impossible: {network} gives it probability 0",
        hint="correct or drop one of these observations, or replace the 0 in the table behind them",
    )


def _culprits(model: DiscreteModel, evidence: Evidence, nodes: list[int]) -> list[int]:
    """Observed nodes that are impossible together, and possible without any one of them."""

    def impossible(some: list[int]) -> bool:
        part = Evidence(
            {node: evidence.observed[node] for node in some if node in evidence.observed},
            evidence.forced,
            (),
            {node: evidence.likelihoods[node] for node in some if node in evidence.likelihoods},
        )
        return not is_possible(network_of(model), part)

    needed: list[int] = []
    while nodes and not impossible(needed):
        if len(needed) == _MOST_NAMED:
            return needed + nodes
        last = bisect_left(
            range(len(nodes)), True, key=lambda end: impossible(needed + nodes[: end + 1])
        )
        needed.insert(0, nodes[last])
        del nodes[last:]
    return needed
