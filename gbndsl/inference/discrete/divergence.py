"""The KL and the Hellinger distance of two discrete networks, at a cost that follows their changes.

KL = sum_i E[ln p(x_i | parents) - ln q(x_i | parents) | e] + ln q(e) - ln p(e), where the mean is
under p, and only nodes that differ have a term.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from gbndsl.core import limits
from gbndsl.core.arrays import Floats, Ints, alike, offsets, stacked, unless_cancelled
from gbndsl.core.dag import same_arcs
from gbndsl.core.diagnostics import GbnError
from gbndsl.core.names import spell
from gbndsl.inference.discrete.factor_graph import after_do, factor_graph_of, family_of
from gbndsl.inference.discrete.factors import Factors, Restriction, Scopes
from gbndsl.inference.discrete.junction_tree import TooLarge, junction_tree
from gbndsl.inference.discrete.noisy_max import ERROR, expected_log, is_wide
from gbndsl.inference.discrete.posterior import describe, given, joints, log_evidence, marginals
from gbndsl.inference.discrete.sum_product import SumProduct, TreePlan
from gbndsl.inference.distances import aligned, conditional, hellinger_terms, kl_terms, weighted
from gbndsl.inference.protocol import Divergence, Measure
from gbndsl.model import NO_EVIDENCE, Evidence
from gbndsl.model.discrete import Compact, Conditional, DiscreteBlock, NoisyMax, When

_CANCELLED = 1e-6
_ROUNDING = 4e-15
_BYTES_PER_CLIQUE_CELL = 100
_NODES_WITH_NOTES = 3


class KlShare(NamedTuple):
    """A changed node's part of the KL, for each combination of its parents in either network."""

    node: int
    parents: list[int]
    rows: Floats
    total: float


def joint_kl(model: DiscreteBlock, other: DiscreteBlock) -> Divergence:
    """With a share for each node, and notes on the worst rows."""
    found, parts = kl(model, other)
    by_node = np.zeros(len(model))
    if found.value:
        by_node[[part.node for part in parts]] = [part.total for part in parts]
    return found._replace(shares=by_node, notes=_notes(model, parts))


def divergence(
    measure: Measure,
    first: DiscreteBlock,
    second: DiscreteBlock,
    targets: Ints | None,
    evidence: Evidence,
) -> Divergence:
    """The divergence between the posteriors of the targets, or of all nodes."""
    if measure == "wasserstein":
        raise GbnError(
            "the Wasserstein distance needs Gaussian nodes: states lie on no scale",
            hint="use hellinger, kl or jeffreys",
        )
    with given(evidence, first, second) as model:
        other = after_do(second, evidence)
        if targets is not None and len({*targets.tolist(), *evidence.settled}) < len(model):
            return _between_targets(measure, model, other, targets.tolist(), evidence)
        if measure == "hellinger":
            return Divergence(math.sqrt(_squared_hellinger(model, other, evidence)))
        found, parts = kl(model, other, evidence)
    return found._replace(notes=_notes(first, parts)) if math.isinf(found.value) else found


def _between_targets(
    measure: Measure,
    model: DiscreteBlock,
    other: DiscreteBlock,
    targets: list[int],
    evidence: Evidence,
) -> Divergence:
    p, q = (joints(factor_graph_of(each), evidence, [targets])[0] for each in (model, other))
    if measure == "hellinger":
        return Divergence(math.sqrt(min(hellinger_terms(p, q).sum(), 1.0)))
    terms = kl_terms(p, q)
    if np.isfinite(terms).all():
        return Divergence(float(terms.sum()))
    states = [int(state) for state in np.unravel_index(terms.argmax(), terms.shape)]
    note = f"KL is infinite: {describe(model, targets, states)} could occur, and now cannot."
    return Divergence(math.inf, notes=(note,))


def _notes(model: DiscreteBlock, parts: list[KlShare]) -> tuple[str, ...]:
    """The rows that make the KL infinite, or else the worst row of the most changed nodes."""
    ranked = sorted(parts, key=lambda part: -part.total)[:_NODES_WITH_NOTES]
    notes = []
    for node, parents, rows, _ in ranked:
        worst = float(rows.max())
        states = [int(state) for state in np.unravel_index(rows.argmax(), rows.shape)]
        name, row = spell(model.names[node]), describe(model, parents, states)
        if math.isinf(worst):
            place = f"the row of {name} for {row}" if parents else f"the table of {name}"
            notes.append(f"KL is infinite: {place} now gives 0 to a state that could occur.")
        elif worst > 0 and parents and math.isfinite(ranked[0].rows.max()):
            notes.append(f"The worst row of {name} is {row}, with {worst:.4g} nats.")
    return tuple(notes)


def changed_nodes(model: DiscreteBlock, other: DiscreteBlock) -> list[int]:
    """The nodes whose parents or numbers differ."""
    same_graph = same_arcs(model.dag, other.dag)
    ours, theirs = model.conditionals, other.conditionals
    nodes: Iterable[int] = range(len(model))
    if same_graph and not any(map(operator.is_, ours, theirs)):  # else most are shared
        nodes = np.flatnonzero(~model.equal_tables(other)).tolist()
    return [
        node
        for node in nodes
        if not (ours[node] is theirs[node] or _equal(ours[node], theirs[node]))
        or not (
            same_graph or np.array_equal(model.dag.parents_of(node), other.dag.parents_of(node))
        )
    ]


def _equal(one: Conditional, two: Conditional) -> bool:
    if isinstance(one, NoisyMax) and isinstance(two, NoisyMax):
        pairs = zip((one.leak, *one.links), (two.leak, *two.links), strict=False)
        alike = one.ranking == two.ranking and one.shape == two.shape
        return alike and all(np.array_equal(*pair) for pair in pairs)
    if isinstance(one, When) and isinstance(two, When):
        return one == two
    return isinstance(one, np.ndarray) and isinstance(two, np.ndarray) and one.data == two.data


def shares(
    model: DiscreteBlock, other: DiscreteBlock, nodes: list[int], evidence: Evidence = NO_EVIDENCE
) -> list[KlShare]:
    """The expectation of ln(p / q) for each of these nodes, given the evidence."""
    wide = _wide_among(model, other, nodes)
    found = _row_shares(model, other, sorted(set(nodes) - set(wide)), evidence)
    for node in wide:
        own, others = (expected_log(model, each, node, evidence) for each in (model, other))
        found.append(KlShare(node, [], np.array(own - others), float(own - others)))
    return found


def _wide_among(model: DiscreteBlock, other: DiscreteBlock, nodes: list[int]) -> list[int]:
    """The nodes whose share is summed as a series, and not row by row."""
    return [node for node in nodes if is_wide(model, node) or is_wide(other, node)]


def _row_shares(
    model: DiscreteBlock, other: DiscreteBlock, nodes: list[int], evidence: Evidence
) -> list[KlShare]:
    """For each row u: Pr(u | e) sum_x Pr(x | u, e) ln(p(x | u) / q(x | u)).

    The sum is a difference of two KLs from Pr(x | u, e). The second is 0 where that is p's own row.
    """
    ours, theirs = ([each.table(node) for node in nodes] for each in (model, other))
    families = [(family_of(model, node), family_of(other, node)) for node in nodes]
    scopes = [
        own if own == others else [*dict.fromkeys([*own[:-1], *others[:-1]]), own[-1]]
        for own, others in families
    ]
    chances, found = joints(factor_graph_of(model), evidence, scopes), {}
    for group in alike(chances, [own != others and own[-1] + 1 for own, others in families]):
        p, q, joint = (stacked([each[at] for at in group]) for each in (ours, theirs, chances))
        scope, (own, others) = scopes[group[0]], families[group[0]]
        p, q = aligned(p, [-1, *own], [-1, *scope]), aligned(q, [-1, *others], [-1, *scope])
        if evidence.is_empty and len(own) == len(scope):
            rows = kl_terms(p, q).sum(axis=-1)
        else:
            # `actual` is itself rounded, so it cannot tell apart entries that are this close.
            actual, q = conditional(joint), np.where(np.abs(q - p) <= _ROUNDING * p, p, q)
            rows = kl_terms(actual, q).sum(axis=-1) - kl_terms(actual, p).sum(axis=-1)
        rows = weighted(joint.sum(axis=-1), rows)
        totals = rows.reshape(len(group), -1).sum(axis=1).tolist()
        for position, (at, total) in enumerate(zip(group, totals, strict=True)):
            found[at] = KlShare(nodes[at], scopes[at][:-1], rows[position, ...], total)
    return [found[at] for at in range(len(nodes))]


def kl(
    model: DiscreteBlock, other: DiscreteBlock, evidence: Evidence = NO_EVIDENCE
) -> tuple[Divergence, list[KlShare]]:
    """The KL between the posteriors of all nodes, and the shares that it is made of."""
    changed = changed_nodes(model, other)
    parts = shares(model, other, changed, evidence)
    terms = [part.total for part in parts]
    scale = sum(map(abs, terms))
    if not evidence.is_empty and changed:
        own, others = (log_evidence(factor_graph_of(each), evidence) for each in (model, other))
        terms += [others, -own]
        scale += abs(others) + abs(own) + 1
    value, wide = math.fsum(terms), _wide_among(model, other, changed)
    if value < _CANCELLED * scale and not wide:
        with suppress(TooLarge):
            value = CliquePosteriors(model, other, changed, evidence).kl()
    return Divergence(max(value, 0.0), error=2 * ERROR * len(wide)), parts


def _squared_hellinger(model: DiscreteBlock, other: DiscreteBlock, evidence: Evidence) -> float:
    """1 - sum sqrt(p q), between the posteriors of all nodes."""
    changed = changed_nodes(model, other)
    one, two = _problems(model, other, changed, evidence)
    roots = [each.factors._replace(values=np.sqrt(each.factors.values)) for each in (one, two)]
    overlap = SumProduct(roots[0].joined(roots[1]), one.allowed).log_total()
    own, others = (log_evidence(factor_graph_of(each), evidence) for each in (model, other))
    if not changed:
        return 0.0
    value = -math.expm1(overlap - (own + others) / 2)
    if value < _CANCELLED * (1 + abs(own)):
        with suppress(TooLarge):
            value = CliquePosteriors(model, other, changed, evidence).squared_hellinger()
    return max(value, 0.0)


def _problems(
    model: DiscreteBlock, other: DiscreteBlock, changed: list[int], evidence: Evidence
) -> tuple[SumProduct, SumProduct]:
    """Both posteriors over the same variables: all that can tell the networks apart.

    An unchanged compact node keeps its helper variables, which follow the same law in both.
    """
    first, second = (factor_graph_of(with_tables(each, changed)) for each in (model, other))
    asked = [each for node in changed for each in family_of(model, node) + family_of(other, node)]
    return first.problem(evidence, asked), second.problem(evidence, asked)


def with_tables(model: DiscreteBlock, nodes: list[int]) -> DiscreteBlock:
    """The same network, with any compact conditional among these nodes written out."""
    compact = [node for node in nodes if isinstance(model.conditionals[node], Compact)]
    families = {node: (family_of(model, node)[:-1], model.table(node)) for node in compact}
    return model.with_families(families) if compact else model


class CliquePosteriors:
    """Both posteriors as products of the same conditionals: a variable given its separator.

    A divergence is then a sum of terms that are never negative, so nothing cancels.
    """

    def __init__(
        self, model: DiscreteBlock, other: DiscreteBlock, changed: list[int], evidence: Evidence
    ) -> None:
        one, two = (each.narrowed() for each in _problems(model, other, changed, evidence))
        shared = Restriction(one.factors.sizes, one.allowed | two.allowed)
        self.tree = tree = junction_tree(shared.sizes, one.factors.scopes + two.factors.scopes)
        if _BYTES_PER_CLIQUE_CELL * tree.cells > limits.memory_budget():
            raise TooLarge(f"needs tables of {tree.cells:.3g} entries")
        self.scopes = [
            [*tree.separators[step].tolist(), variable]
            for step, variable in enumerate(tree.order.tolist())
        ]
        self.joints = [self._tables(shared.cut(each.factors)) for each in (one, two)]

    def _tables(self, factors: Factors) -> list[Floats]:
        queries, sizes = Scopes.of(self.scopes), factors.sizes
        problem = SumProduct(factors, np.ones(sizes.sum(), dtype=np.bool_))
        flat = TreePlan(problem, queries).solve()[0]
        pieces = np.split(flat, queries.cells(sizes).cumsum().astype(np.int64))
        return [
            piece.reshape(sizes[scope]) for piece, scope in zip(pieces, self.scopes, strict=False)
        ]

    def kl(self) -> float:
        """sum over cliques of E KL(p(x | separator), q(x | separator))."""
        return math.fsum(
            weighted(p.sum(axis=-1, keepdims=True), kl_terms(conditional(p), conditional(q))).sum()
            for p, q in zip(*self.joints, strict=True)
        )

    def squared_hellinger(self) -> float:
        """From the leaves up: each subtree's squared distance H, given its separator.

        H = sum_x (sqrt p - sqrt q)^2 / 2 + sqrt(p q) H_below, and 1 - H_below = prod (1 - H_child).
        """
        below: dict[int, Floats] = {}  # by the variable of the clique; -1 is the root
        scope_of = {scope[-1]: scope for scope in self.scopes}
        for scope, p, q in zip(self.scopes, *self.joints, strict=True):
            p, q = conditional(p), conditional(q)
            terms = hellinger_terms(p, q) + np.sqrt(p * q) * below.pop(scope[-1], 0.0)
            distance = np.asarray(terms.sum(axis=-1))
            parent = scope[-2] if len(scope) > 1 else -1
            sent = aligned(distance, scope[:-1], scope_of.get(parent, []))
            so_far = below.get(parent, np.zeros(()))
            below[parent] = so_far + sent * (1 - so_far)
        return float(below.get(-1, 0.0))


def kl_terms_beyond_rounding(p: Floats, q: Floats) -> Floats:
    """`kl_terms`, but what has no influence scores 0, and not the square of a rounding error."""
    return np.where(unless_cancelled(p - q, p + q) == 0, 0.0, kl_terms(p, q))


def information(model: DiscreteBlock, evidence: Evidence, targets: Sequence[int]) -> Floats:
    """I(X; T | e) = sum_t Pr(t | e) KL(Pr(X | t, e), Pr(X | e)), for each node X; T the targets."""
    network, nodes = factor_graph_of(model), np.arange(len(model))
    chances = joints(network, evidence, [targets])[0]
    overall = marginals(network, evidence, nodes)
    terms = np.zeros(len(overall))
    for states in np.argwhere(chances).tolist():
        observed = {**evidence.observed, **dict(zip(targets, states, strict=True))}
        knowing = marginals(network, evidence._replace(observed=observed), nodes)
        chance = chances[tuple(states)]
        terms += kl_terms_beyond_rounding(chance * knowing, chance * overall)
    return np.add.reduceat(terms, offsets(model.cardinalities)[:-1])
