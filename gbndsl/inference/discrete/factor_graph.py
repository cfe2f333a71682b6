"""A network as a factor graph, with auxiliary variables in place of tables that would be huge."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from gbndsl.core.arrays import Bools, Floats, Ints, indices, offsets
from gbndsl.core.dag import Dag
from gbndsl.core.kernels import kernel
from gbndsl.inference.discrete.factors import Factors, Scopes
from gbndsl.inference.discrete.gates import Circuit, Gate
from gbndsl.inference.discrete.sum_product import SumProduct
from gbndsl.model import Evidence
from gbndsl.model.discrete import Conditional, DiscreteBlock, NoisyMax, When
from gbndsl.model.evidence import Event


class FactorGraph:
    """Factor v is the table of variable v given its parents. The model's nodes come first.

    A noisy-MAX is a chain: the leak, then for each parent the strongest state so far. `chains`
    gives such a node's steps as (index of the link or -1 for the leak, variable). A `when` node
    is the last gate of a circuit; `gates` has the variable of each gate before a last one.
    """

    def __init__(
        self,
        dag: Dag,
        factors: Factors,
        chains: Mapping[int, list[tuple[int, int]]],
        gates: Mapping[Gate, int],
    ) -> None:
        self.dag = dag
        self.factors = factors
        self.sizes = factors.sizes
        self.chains = chains
        self.gates = gates

    @cached_property
    def state_starts(self) -> Ints:
        return offsets(self.sizes)

    def problem(self, evidence: Evidence, asked: Ints | Sequence[int] = ()) -> SumProduct:
        """The tables of the ancestors of the evidence and of `asked`; the rest sum to 1.

        Forced nodes count as observed: the network must already have lost the arcs into them.
        """
        known = {**evidence.observed, **evidence.forced}
        nodes = np.fromiter(known, dtype=np.int64, count=len(known))
        states = np.fromiter(known.values(), dtype=np.int64, count=len(known))
        wanted = np.asarray(asked, dtype=np.int64)
        if not (weighted := list(evidence.likelihoods)):
            return self.problem_given(nodes, states, wanted)
        factors, allowed = self.problem_given(nodes, states, np.append(wanted, weighted))
        weights = [np.asarray(each, dtype=np.float64) for each in evidence.likelihoods.values()]
        added = Factors.of(self.sizes, Scopes.singles(weighted), weights)
        return SumProduct(factors.joined(added), allowed)

    def problem_given(self, nodes: Ints, states: Ints, asked: Ints) -> SumProduct:
        """The same, for evidence that only puts these nodes in these states."""
        relevant = self.dag.ancestors(np.concatenate((nodes, asked)))
        kept = relevant.nonzero()[0]
        factors = self.factors if len(kept) == len(relevant) else self.factors.take(kept)
        return SumProduct(factors, _allowed(self.state_starts, relevant, nodes, states))

    def with_event(self, event: Event) -> tuple[FactorGraph, int]:
        """The network with a further variable, whose state 1 means that the event holds."""
        outcome = len(self.sizes)
        circuit = Circuit([*self.sizes.tolist(), 2], self.gates)
        circuit.define(outcome, event, range(outcome), true=1, false=0)
        new = range(outcome, len(circuit.sizes))
        dag = Dag.from_parents([circuit.families[each] for each in new])
        tables = [circuit.tables[each] for each in new]
        added = Factors.of(np.array(circuit.sizes), _families(dag, outcome), tables)
        whole = Scopes(self.dag.starts, self.dag.parents) + Scopes(dag.starts, dag.parents)
        extended = Dag(whole.starts, whole.variables)
        return FactorGraph(
            extended, self.factors.joined(added), self.chains, circuit.gates
        ), outcome

    def with_fixed_gates(self, chosen: Bools, settled: Sequence[int]) -> Bools:
        """The chosen variables, and the gates whose states follow from them and the settled ones.

        Only one state of such a gate has any mass, so its maximum is its sum.
        """
        known, found = chosen.copy(), chosen.copy()
        known[list(settled)] = True
        for (inputs, _), variable in self.gates.items():
            known[variable] = found[variable] = all(known[parent] for parent, _ in inputs)
        return found


@kernel
def _allowed(state_starts: Ints, relevant: Bools, nodes: Ints, states: Ints) -> Bools:
    """Observed nodes keep their state, and a variable that is left out keeps its first."""
    allowed = np.empty(state_starts[-1], dtype=np.bool_)
    for variable in range(len(relevant)):
        for state in range(state_starts[variable], state_starts[variable + 1]):
            allowed[state] = relevant[variable] or state == state_starts[variable]
    for at in range(len(nodes)):
        first = state_starts[nodes[at]]
        for state in range(first, state_starts[nodes[at] + 1]):
            allowed[state] = state == first + states[at]
    return allowed


def factor_graph_of(model: DiscreteBlock) -> FactorGraph:
    return model.derived(FactorGraph, lambda: _flatten(model))


def family_of(model: DiscreteBlock, node: int) -> list[int]:
    """The axes of the node's table: its parents, and then the node."""
    return [*model.dag.parents_of(node).tolist(), node]


def after_do(model: DiscreteBlock, evidence: Evidence) -> DiscreteBlock:
    """The model after the evidence's `do`. The latest one is kept for the next question."""
    if not evidence.forced:
        return model
    latest: dict[object, DiscreteBlock] = model.derived(after_do, dict)
    key = tuple(evidence.forced.items())
    found = latest.get(key)
    if found is None:
        latest.clear()
        found = latest[key] = model.intervened(evidence.forced)
    return found


def by_parameter(model: DiscreteBlock, slopes: Floats) -> list[Conditional]:
    """Turn derivatives by the factors' entries into ones shaped like the model's numbers.

    A noisy-MAX step has T[b, s, a] = sum_d link[s, d] [max(b, d) = a]; this is its adjoint.
    """
    network = factor_graph_of(model)
    places = [*network.factors.places.tolist(), len(slopes)]
    found: list[Conditional] = []
    for node, conditional in enumerate(model.conditionals):
        if isinstance(conditional, When):
            found.append(conditional)
            continue
        if not isinstance(conditional, NoisyMax):
            found.append(slopes[places[node] : places[node + 1]].reshape(conditional.shape))
            continue
        steps = {
            link: slopes[places[step] : places[step + 1]] for link, step in network.chains[node]
        }
        stronger, size = _stronger_of(conditional.ranking), len(conditional.leak)
        links = tuple(
            np.einsum("bsa,bda->sd", steps[link].reshape(size, -1, size), stronger)
            for link in range(len(conditional.links))
        )
        found.append(NoisyMax(links, steps[-1], conditional.ranking))
    return found


def structural_zeros(model: DiscreteBlock) -> Floats:
    """The flat tables, with 0 only where no setting of the model's numbers could change that."""

    def positive(conditional: Conditional) -> Conditional:
        if isinstance(conditional, NoisyMax):
            links = tuple(link + 1 for link in conditional.links)
            return NoisyMax(links, conditional.leak + 1, conditional.ranking)
        return conditional if isinstance(conditional, When) else conditional + 1

    filled = list(map(positive, model.conditionals))
    return _flatten(DiscreteBlock(model.names, model.dag, model.states, filled)).factors.values


def _flatten(model: DiscreteBlock) -> FactorGraph:
    if not model.is_compact.any():
        starts, entries = model.flat
        counts = indices(map(len, model.states))
        factors = Factors(counts, _families(model.dag, 0), starts[:-1], entries)
        return FactorGraph(model.dag, factors, {}, {})
    circuit = Circuit([each.shape[-1] for each in model.conditionals], {})
    sizes, tables, chains = circuit.sizes, circuit.tables, {}
    for node, each in enumerate(model.conditionals):
        if isinstance(each, NoisyMax):
            chains[node] = _add_chain(circuit, node, each, model.dag.parents_of(node))
        elif isinstance(each, When):
            parents = model.dag.parents_of(node).tolist()
            circuit.define(node, each.event, parents, each.true, each.false)
        else:
            tables[node] = each
    dag = model.dag
    if circuit.families:
        starts = np.pad(dag.starts, (0, len(sizes) - len(model)), mode="edge")
        dag = Dag(starts, dag.parents).with_parents(circuit.families)[0]
    in_order = [tables[variable] for variable in range(len(sizes))]
    factors = Factors.of(np.array(sizes, dtype=np.int64), _families(dag, 0), in_order)
    return FactorGraph(dag, factors, chains, circuit.gates)


def _add_chain(
    circuit: Circuit, node: int, noisy: NoisyMax, parents: Ints
) -> list[tuple[int, int]]:
    """y_0 = leak, y_i = max(y_(i-1), the effect of parent i). The last of them is the node."""
    # Chains that take shared parents in the same order keep the tree narrow.
    links, sizes = parents.argsort().tolist(), circuit.sizes
    steps = [*range(len(sizes), len(sizes) + len(links)), node]
    sizes += [sizes[node]] * len(links)
    circuit.tables[steps[0]] = noisy.leak
    stronger = _stronger_of(noisy.ranking)
    for link, before, step in zip(links, steps, steps[1:], strict=False):
        circuit.families[step] = [before, int(parents[link])]
        circuit.tables[step] = np.einsum("sd,bda->bsa", noisy.links[link], stronger)
    return list(zip([-1, *links], steps, strict=True))


def _stronger_of(ranking: Sequence[int]) -> Floats:
    """1 at [one state, another, the stronger of the two], and 0 elsewhere."""
    ranks = np.argsort(ranking)
    return np.where(np.maximum.outer(ranks, ranks)[:, :, None] == ranks, 1.0, 0.0)


def _families(dag: Dag, first: int) -> Scopes:
    """Each node's parents and then the node, which is numbered from `first`."""
    starts = dag.starts + np.arange(dag.node_count + 1)
    variables = np.full(starts[-1], -1)
    variables[starts[1:] - 1] = np.arange(first, first + dag.node_count)
    variables[variables < 0] = dag.parents
    return Scopes(starts, variables)
