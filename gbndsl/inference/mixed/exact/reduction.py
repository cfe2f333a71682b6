"""A question's network with as few general nodes and correlations as its evidence allows.

Once its continuous parents are known, a general node with states is a table, and an observed one
is a constant and a weight. One that is normal, and linear in the rest of them, is an equation.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from gbndsl.core.arrays import Bools, Ints, offsets
from gbndsl.core.dag import Dag, component_labels
from gbndsl.core.diagnostics import ImpossibleEvidence
from gbndsl.core.names import spell
from gbndsl.inference.mixed.configurations import switch_of
from gbndsl.inference.mixed.discrete_posterior import WIDEST_RANGE, Potential, with_children
from gbndsl.inference.mixed.exact.correlations import by_intercepts, uncorrelated
from gbndsl.inference.mixed.exact.polynomials import (
    Algebra,
    Conditional,
    Inapplicable,
    Polynomial,
    add_to,
    by_monomial,
    is_normal,
)
from gbndsl.model import Evidence, Model
from gbndsl.model.evidence import evidence_within, nodes_in
from gbndsl.model.families import Equation, Family, Probabilities, with_families
from gbndsl.model.formulas import Indicator, NodeValue
from gbndsl.model.general import reader
from gbndsl.model.laws import Categorical, PointMass

_MOST_ROWS = 256


class Reduced(NamedTuple):
    """The nodes keep their indices. ln p(e) is that of this evidence, plus `log_weight`.

    Only the targets' posterior is kept: a general node that has no bearing on it is a placeholder.
    """

    model: Model
    evidence: Evidence
    log_weight: float = 0.0


def reduced(
    model: Model, targets: Ints | None, evidence: Evidence, keep_correlations: bool = False
) -> Reduced:
    """With no targets, for the probability of the evidence."""
    if not model.is_general:
        return Reduced(model, evidence)
    model, log_weight = model.intervened(evidence.forced), 0.0
    if model.general:
        model, evidence = _relevant(model, targets, evidence)
        model, evidence, log_weight = _given_parents(model, evidence)
    return Reduced(model if keep_correlations else uncorrelated(model), evidence, log_weight)


def replaced(model: Model, families: Mapping[int, Family]) -> Model:
    """With tables and equations in place of general nodes."""
    if not families:
        return model
    plain = with_families(by_intercepts(model), families)
    general = {node: each for node, each in model.general.items() if node not in families}
    return Model(
        model.names, plain.discrete, plain.gaussian, plain.switches, general, model.correlations
    )


def without(model: Model, nodes: Sequence[int]) -> Model:
    """With placeholders for these nodes."""
    return model.intervened(dict.fromkeys(nodes, 0))


def cut_at(dag: Dag, known: Sequence[int]) -> Dag:
    """The graph without the arcs out of these nodes."""
    kept = ~np.isin(dag.parents, known)
    return Dag(offsets(kept)[dag.starts], dag.parents[kept])


def _relevant(model: Model, targets: Ints | None, evidence: Evidence) -> tuple[Model, Evidence]:
    """Findings that cannot reach a target are dropped, unless an engine can check them."""
    asked = [] if targets is None else np.setdiff1d(targets, evidence.settled).tolist()
    dag = cut_at(model.dag, evidence.settled)
    inside = dag.ancestors([*asked, *nodes_in(evidence)])
    kept = {node: node for node in np.flatnonzero(inside).tolist()}
    groups = [group.among(kept) for group in model.correlations]
    model = without(model.with_general({}, groups), [n for n in model.general if n not in kept])
    if targets is None or not model.general or evidence._replace(forced={}).is_empty:
        return model, evidence
    links = [(group.nodes[0], node) for group in groups for node in group.nodes[1:]]
    tails, heads = np.array(links, dtype=np.int64).reshape(-1, 2).T
    joined = Dag.from_arcs(
        len(model), np.append(dag.parents, tails), np.append(dag.children, heads)
    )
    labels = component_labels(joined[0], inside)
    idle = np.setdiff1d(labels[list(model.general)], labels[asked])
    dropped: Bools = inside & np.isin(labels, idle)
    values = {node: x for node, x in evidence.observed.items() if dropped[node]}
    for node in values.keys() & model.general.keys():
        _require_supported(model, node, evidence)
    fewer = evidence_within(evidence, ~dropped, np.arange(len(model)))
    forced = {**evidence.forced, **values}
    placeholders = {node: 0 for node in model.general if dropped[node]}
    return model.intervened(placeholders | forced), fewer._replace(forced=forced)


def _require_supported(model: Model, node: int, evidence: Evidence) -> None:
    """Whatever the unknown parents are."""
    known, own = {**evidence.observed, **evidence.forced}, model.general[node]
    read = reader(model.index, known)

    def value(leaf: NodeValue | Indicator) -> float:
        with suppress(KeyError):
            return float(read(leaf))
        return math.nan

    values = own.values(value)
    if own.distribution.invalid(values, allow_unknown=True):
        return
    law, seen = own.distribution.law(*values), known[node]
    if isinstance(law, PointMass):
        return  # its value is compared within rounding, which takes an engine
    if np.isnan(values).any():
        low, high = law.support()
        is_impossible = seen < low or seen > high
    else:
        is_impossible = law.log_density(np.float64(seen)) == -math.inf
    if is_impossible:
        raise _impossible(model, node, seen)


def _impossible(model: Model, node: int, value: float) -> ImpossibleEvidence:
    shown = spell(model.states_of(node)[int(value)]) if model.is_discrete[node] else f"{value:g}"
    return ImpossibleEvidence(
        f"{spell(model.names[node])} = {shown} is impossible: its distribution never gives that",
        hint="correct or drop the observation, or widen the distribution",
    )


def _given_parents(model: Model, evidence: Evidence) -> Reduced:
    known = {**evidence.observed, **evidence.forced}
    states = {int(model.local[n]): int(x) for n, x in known.items() if model.is_discrete[n]}
    algebra = Algebra(model, states)
    correlated = {node for group in model.correlations for node in group.nodes}
    fixed = {node: algebra.term(x) for node, x in known.items() if not model.is_discrete[node]}
    families: dict[int, Family] = {}
    weights: dict[int, Potential] = {}

    def value_of(node: int) -> Polynomial:
        return fixed.get(node, {((node,), ()): 1.0})

    is_above, order = model.dag.ancestors(list(model.general)) & ~model.is_discrete, model.dag.order
    is_above[list(model.general)] = True
    for node in order[is_above[order]].tolist():
        with suppress(Inapplicable):
            if (own := model.general.get(node)) is None:
                if node not in fixed:
                    fixed[node] = _fixed_value(algebra, node, fixed)
            elif own.distribution.has_states:
                families[node] = _table(algebra, algebra.conditional(own, value_of))
            elif own.distribution.family in ("=", "normal"):
                given = algebra.conditional(own, value_of)
                families[node] = _equation(algebra, given)
                if node not in fixed and own.distribution.is_definition:
                    algebra.tables([given.offset])
                    fixed[node] = given.offset
            elif node in known and node not in correlated:
                scope, law = (given := algebra.conditional(own, value_of)).scope, given.law
                logs = np.asarray(law.log_density(np.float64(known[node])))
                weights[node] = _weight(model, node, known[node], Potential(scope, logs))
    return _weighted(replaced(model, families), evidence, weights)


def _fixed_value(algebra: Algebra, node: int, fixed: Mapping[int, Polynomial]) -> Polynomial:
    """Of a linear node with no noise, whose parents are fixed by the discrete nodes."""
    model = algebra.model
    local = int(model.local[node])
    switching, intercepts, coefficients, spreads = switch_of(model, local)
    if np.any(spreads):
        raise Inapplicable
    parents = model.gaussian_nodes[model.gaussian.dag.parents_of(local)].tolist()
    if not all(parent in fixed for parent in parents):
        raise Inapplicable
    found = algebra.term(intercepts, switching)
    for at, parent in enumerate(parents):
        slope = algebra.term(coefficients[..., at], switching)
        add_to(found, algebra.product(slope, fixed[parent]))
    algebra.tables([found])
    return found


def _table(algebra: Algebra, given: Conditional) -> Probabilities:
    assert isinstance(given.law, Categorical)
    return Probabilities(
        algebra.model.discrete_nodes[list(given.scope)].tolist(), given.law.probabilities
    )


def _equation(algebra: Algebra, given: Conditional) -> Equation:
    terms = by_monomial(given.offset)
    if not is_normal(given.law) or any(len(monomial) > 1 for monomial in terms):
        raise Inapplicable
    scope = algebra.union([given.scope, *(own for _, own in given.offset)], _MOST_ROWS)
    mean, variance = (
        algebra.table({given.scope: np.broadcast_to(x, algebra.shape(given.scope))}, scope)
        for x in given.law.moments()
    )
    location = mean + algebra.table(terms.pop((), {}), scope)
    arcs = {parent: algebra.table(tables, scope) for (parent,), tables in terms.items()}
    if not all(np.isfinite(each).all() for each in (location, variance, *arcs.values())):
        raise Inapplicable
    switching = tuple(algebra.model.discrete_nodes[list(scope)].tolist())
    return Equation(location, variance, arcs, False, False, switching)


def _weight(model: Model, node: int, value: float, weight: Potential) -> Potential:
    if (peak := weight.logs.max()) == -math.inf:
        raise _impossible(model, node, value)
    if not peak < math.inf or peak - weight.logs[weight.logs > -math.inf].min() > WIDEST_RANGE:
        raise Inapplicable
    return weight


def _weighted(model: Model, evidence: Evidence, weights: Mapping[int, Potential]) -> Reduced:
    """These observed nodes are forced. A weight that varies is an observed child, numbered last."""
    if not weights:
        return Reduced(model, evidence)
    values = {node: evidence.observed[node] for node in weights}
    model = model.intervened(values)
    relative = [(scope, logs - logs.max()) for scope, logs in weights.values() if scope]
    children = [(scope, np.exp(logs), 0.0 - np.expm1(logs)) for scope, logs in relative]
    discrete = with_children(model.discrete, children)
    names = [*model.names, *discrete.names[len(model.discrete) :]]
    observed = {node: x for node, x in evidence.observed.items() if node not in values}
    observed |= dict.fromkeys(range(len(model), len(names)), 0)
    return Reduced(
        Model(names, discrete, model.gaussian, model.switches, model.general, model.correlations),
        evidence._replace(observed=observed, forced={**evidence.forced, **values}),
        math.fsum(float(each.logs.max()) for each in weights.values()),
    )
