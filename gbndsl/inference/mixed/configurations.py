"""Configurations of discrete nodes, and the Gaussian networks that they select.

Nodes are indices within their own block. A scope is a sorted tuple of discrete nodes, and its
configurations are numbered with the last node varying fastest.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from gbndsl.core import limits
from gbndsl.core.arrays import AnyArray, Floats, Ints, offsets, runs, unless_cancelled
from gbndsl.core.dag import Dag
from gbndsl.core.diagnostics import Intractable
from gbndsl.core.names import spell_list
from gbndsl.inference.distances import aligned
from gbndsl.inference.gaussian.batches import GaussianBatch
from gbndsl.inference.gaussian.equations import shared_by_graph
from gbndsl.inference.gaussian.rounding import LAST_BITS, intercept_terms
from gbndsl.model import Model
from gbndsl.model.network import Switch

Scope: TypeAlias = tuple[int, ...]
NO_NODES: Ints = np.empty(0, dtype=np.int64)
_MANY_NODES = 1000
_LONGEST_SCOPE = 64  # far past the limit, so a scope need not be followed further

States: TypeAlias = Mapping[int, AnyArray | int]
"""Each discrete node's state in every configuration. A node that is left out has its first."""


@np.errstate(all="ignore")
def batch_of(
    model: Model, nodes: Ints, states: States, count: int, constants: Floats | None = None
) -> GaussianBatch:
    """These sorted nodes in `count` configurations.

    Without `constants`, the nodes include their ancestors and keep their declared forms. With
    them, a parent whose constant is not NaN is replaced by it, and locations are intercepts.
    """
    whole = model.gaussian
    lengths = whole.dag.starts[nodes + 1] - whole.dag.starts[nodes]
    arcs, starts = runs(whole.dag.starts[nodes], lengths), offsets(lengths)
    declared = whole.locations if constants is None else whole.intercepts
    coefficients, locations, spreads = (
        numbers[None].repeat(count, axis=0)
        for numbers in (whole.coefficients[arcs], declared[nodes], whole.spreads[nodes])
    )
    for at, node in enumerate(nodes.tolist()):
        if switch := model.switches.get(node):
            row = tuple(states.get(parent, 0) for parent in switch.parents)
            coefficients[:, starts[at] : starts[at + 1]] = switch.coefficients[row]
            locations[:, at], spreads[:, at] = switch.intercepts[row], switch.spreads[row]
    parents, by_mean = whole.dag.parents[arcs], whole.by_mean[nodes] & (constants is None)
    terms = np.zeros_like(locations)
    if constants is not None and (known := ~np.isnan(constants[parents])).any():
        children = np.arange(len(nodes)).repeat(lengths)[known]
        products = coefficients[:, known] * constants[parents[known]]
        locations, terms = _folded(locations, children, products)
        starts, parents = offsets(~known)[starts], parents[~known]
        coefficients = coefficients[:, ~known]
    if constants is not None and whole.by_mean[nodes].any() and not spreads.all():
        hidden = whole.derived(intercept_terms, lambda: intercept_terms(whole) * whole.by_mean)
        terms = np.maximum(terms, hidden[nodes])

    def graph() -> Dag:
        return Dag(starts, np.searchsorted(nodes, parents))

    # A large network goes a few configurations at a time, which share the work on their graph.
    is_large = len(nodes) > _MANY_NODES
    dag = shared_by_graph(whole.dag, (nodes, starts, parents), graph) if is_large else graph()
    names = tuple(map(whole.names.__getitem__, nodes.tolist()))
    return GaussianBatch(
        names, dag, coefficients, locations, spreads, by_mean, whole.by_sd[nodes], terms
    )


def _folded(intercepts: Floats, children: Ints, products: Floats) -> tuple[Floats, Floats]:
    """The intercepts c + sum b x with known parents x added in, and their terms |c| + sum |b x|."""
    owners, firsts = np.unique(children, return_index=True)
    terms, sizes = np.zeros_like(intercepts), np.add.reduceat(np.abs(products), firsts, axis=1)
    terms[:, owners] = np.abs(intercepts[:, owners]) + sizes
    intercepts[:, owners] += np.add.reduceat(products, firsts, axis=1)
    return unless_cancelled(intercepts, terms, LAST_BITS), terms


def split_nodes(model: Model, nodes: Ints) -> tuple[Ints, Ints]:
    """The discrete and the Gaussian ones among these nodes, by their indices in each block."""
    local, discrete = model.local[nodes], model.is_discrete[nodes]
    return local[discrete], local[~discrete]


def gaussian_names(model: Model, nodes: Iterable[int]) -> str:
    """These Gaussian nodes, as a message lists them."""
    return spell_list(model.gaussian.names[node] for node in nodes)


def switch_of(model: Model, node: int) -> Switch:
    """A Gaussian node's numbers; without discrete parents, as a switch of one row."""
    numbers = model.numbers_of(node)
    if numbers.parents:
        return numbers
    return numbers._replace(intercepts=model.gaussian.intercepts[node])


class NodeRows(NamedTuple):
    """A Gaussian node's numbers, to be broadcast over a scope; slopes are by parent."""

    intercepts: Floats
    variances: Floats
    slopes: dict[int, Floats]


def rows_of(model: Model, node: int, scope: Scope) -> NodeRows:
    part = model.gaussian
    parents = part.dag.parents_of(node).tolist()
    switching, intercepts, slopes, spreads = switch_of(model, node)

    def broadcast(numbers: Floats) -> Floats:
        return aligned(np.asarray(numbers), switching, scope)

    by_parent = {parent: broadcast(slopes[..., at]) for at, parent in enumerate(parents)}
    variances = spreads**2 if part.by_sd[node] else spreads
    return NodeRows(broadcast(intercepts), broadcast(variances), by_parent)


def switches_of(model: Model, node: int) -> tuple[int, ...]:
    """A Gaussian node's discrete parents."""
    switch = model.switches.get(node)
    return switch.parents if switch else ()


def has_exact_rows(model: Model, nodes: Iterable[int]) -> bool:
    """Whether any of these nodes has a variance of 0 in some row."""
    switches, spreads = model.switches, model.gaussian.spreads
    return not all(np.all(switches[n].spreads if n in switches else spreads[n]) for n in nodes)


def scope_of(model: Model, nodes: Ints, settled: Collection[int] = ()) -> Scope:
    """The discrete parents of these nodes whose state is open."""
    found = {parent for node in nodes.tolist() for parent in switches_of(model, node)}
    states = model.discrete.states
    return tuple(sorted(node for node in found if node not in settled and len(states[node]) > 1))


def inherited_scopes(
    model: Model, dag: Dag, own: Mapping[int, Scope], wanted: Ints
) -> dict[int, frozenset[int]]:
    """For the wanted nodes and their ancestors, the union of `own` over all that lead to each."""
    found: dict[int, frozenset[int]] = {}
    reached = dag.ancestors(wanted) & dag.descendants(list(own))
    order = model.gaussian.dag.order
    for node in order[reached[order]].tolist():
        scope = frozenset(own.get(node, ()))
        for parent in dag.parents_of(node).tolist():
            if len(scope) <= _LONGEST_SCOPE:
                scope |= found.get(parent, frozenset())
        found[node] = scope
    return found


def shape_of(model: Model, scope: Sequence[int]) -> tuple[int, ...]:
    """The number of states of each node. Refuses a scope with too many configurations."""
    shape = tuple(len(model.discrete.states[node]) for node in scope)
    count = math.prod(shape)
    if count > limits.MIXTURE_COMPONENTS:
        size = f"{count:,}" if len(scope) <= _LONGEST_SCOPE else "more than 1e19"
        raise Intractable(
            f"this needs {size} configurations of the discrete nodes "
            f"{spell_list(model.discrete.names[node] for node in scope)}; "
            f"the limit is {limits.MIXTURE_COMPONENTS:,}",
            hint="observe some of them, or the Gaussian nodes that join their children",
        )
    return shape


def configuration_count(model: Model, scope: Sequence[int]) -> int:
    return math.prod(shape_of(model, scope))


def states_at(model: Model, scope: Sequence[int], configurations: Ints) -> dict[int, Ints]:
    """Each node's state in each of these configurations of the scope."""
    if not scope:
        return {}
    return dict(zip(scope, np.unravel_index(configurations, shape_of(model, scope)), strict=True))


def configurations_of(model: Model, scope: Sequence[int], states: States, count: int) -> Ints:
    """The number of the scope's configuration in each of `count` rows of states."""
    numbers = np.zeros(count, dtype=np.int64)
    for node in scope:
        numbers = numbers * len(model.discrete.states[node]) + states.get(node, 0)
    return numbers


def projected(model: Model, scope: Scope, configurations: Ints, onto: Sequence[int]) -> Ints:
    """The configuration of `onto` that each of these, of a wider scope, agrees with."""
    states = states_at(model, scope, configurations)
    return configurations_of(model, onto, states, len(configurations))
