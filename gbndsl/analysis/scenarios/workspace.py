"""A network in the middle of a scenario: the nodes edited so far, over an untouched base."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, TypeAlias, cast

import numpy as np

from gbndsl.analysis.scenarios.lookup import Lookup
from gbndsl.core.arrays import Floats
from gbndsl.core.dag import Dag, same_arcs
from gbndsl.core.diagnostics import Diagnostic, GbnError, Label, Span, already_reported
from gbndsl.model import Model
from gbndsl.model.families import Equation, Family, Probabilities, family_of, with_families
from gbndsl.model.results import LazyColumn

if TYPE_CHECKING:
    from gbndsl.analysis.scenarios.means import RunningMeans
    from gbndsl.model import Model

RowKey: TypeAlias = tuple[int, ...]
"""A node, then its parents' states; or for a link, the node, -1, the parent and its state."""

_GRAPHS_KEPT = 4


class Workspace:
    """Only the finished network must be valid, so what is wrong for now waits in `pending`.

    With `rehearsal`, nothing is inferred: numbers that would need it are NaN, and pass all tests.
    """

    def __init__(self, lookup: Lookup, rehearsal: bool = False) -> None:
        self.lookup = lookup
        self.rehearsal = rehearsal
        self.pending: dict[tuple[object, ...], Diagnostic] = {}
        self.entries_set: dict[int, dict[RowKey, dict[int, Span]]] = {}
        self.added: dict[tuple[int, int], Span] = {}
        self.removed: dict[tuple[int, int], Span] = {}
        self.uncertain: set[int] = set()  # nodes whose arcs a faulty edit meant to change
        self._base = lookup.model
        self._families: dict[int, Family] = {}
        self._owned: set[int] = set()
        self._means: RunningMeans | None = None
        self._unfollowed: set[int] = set()
        self._graphs: deque[Dag] = deque(maxlen=_GRAPHS_KEPT)

    def fork(self) -> Workspace:
        """An independent copy, at the cost of the edits and not of the network."""
        twin = Workspace(self.lookup, self.rehearsal)
        twin.pending, twin.uncertain = dict(self.pending), set(self.uncertain)
        twin.added, twin.removed = dict(self.added), dict(self.removed)
        twin.entries_set = {node: dict(rows) for node, rows in self.entries_set.items()}
        twin._base, twin._families = self._base, dict(self._families)
        twin._graphs = self._graphs
        self._owned.clear()
        return twin

    def family(self, node: int) -> Family:
        """The node as it stands, to be changed in place."""
        if node not in self._owned:
            self._families[node] = (self._families.get(node) or family_of(self._base, node)).copy()
            self._owned.add(node)
        self._unfollowed.add(node)
        return self._families[node]

    def equation(self, node: int) -> Equation:
        return cast(Equation, self.family(node))

    def probabilities(self, node: int) -> Probabilities:
        return cast(Probabilities, self.family(node))

    def replace(self, node: int, family: Family) -> None:
        """Start the node afresh: what earlier edits did to its numbers no longer counts."""
        self._families[node] = family
        self._owned.discard(node)
        self._unfollowed.add(node)
        self.entries_set.pop(node, None)

    def flag(self, key: tuple[object, ...], problem: Diagnostic | None) -> None:
        if problem:
            self.pending[key] = problem
        else:
            self.pending.pop(key, None)

    def snapshot(self) -> Model:
        """The network as it stands, valid or not."""
        if self._families:
            model = with_families(self._base, self._families)
            model.reuse_graph(self._known_graph(model.dag))
            self._base = model
            self._families, self._owned, self._means = {}, set(), None
        return self._base

    def _known_graph(self, dag: Dag) -> Dag:
        """An equal graph made before, as at the last point of a grid, with all it has cached."""
        for known in (self._base.dag, *self._graphs):
            if same_arcs(known, dag):
                return known
        self._graphs.append(dag)
        return dag

    def require_valid(self) -> None:
        problems = list(self.pending.values())
        if self.added and not self.uncertain and not self._keeps_declared_order():
            model = self.snapshot()
            if cycle := model.dag.find_cycle():
                problems.append(self._cycle(cycle))
            elif model.kind == "mixed":
                problems += self._means_that_switch(model)
        if problems:
            raise GbnError(problems)

    def _keeps_declared_order(self) -> bool:
        """If so there is no cycle, and the graph need not be built to know it."""
        model = self.lookup.model
        position = model.derived("positions", lambda: np.argsort(model.dag.order))
        return model.kind != "mixed" and all(position[a] < position[b] for a, b in self.added)

    def valid_for(self, need: str, span: Span) -> Model:
        """The network so far, for an edit that computes on it."""
        try:
            self.require_valid()
        except GbnError as error:
            note = Label(span, f"{need} needs a valid network at this step")
            raise GbnError(
                each._replace(related=(*each.related, note)) for each in error.diagnostics
            ) from None
        return self.snapshot()

    def means(self, nodes: list[int], span: Span) -> Floats:
        """Marginal means in a Gaussian network, as edited so far."""
        from gbndsl.analysis.scenarios.means import RunningMeans, part_deciding

        if self._means is None and self._base.dag.find_cycle() is None:
            self._means = RunningMeans(self._base.gaussian)
            self._unfollowed = set(self._families)
        if (running := self._means) and all(
            running.follow(node, cast(Equation, self._families[node])) for node in self._unfollowed
        ):
            self._unfollowed.clear()
            return running.of(nodes)
        model = self.snapshot().gaussian
        if model.dag.find_cycle():
            model = part_deciding(model, nodes)
        if cycle := model.dag.find_cycle():
            if self.uncertain:
                raise already_reported()
            problem = self._cycle(cycle)
            note = Label(span, "this edit needs means, which the cycle leaves undefined")
            raise GbnError([problem._replace(related=(*problem.related, note))])
        return model.means[nodes]

    def _cycle(self, cycle: list[int]) -> Diagnostic:
        """Blames the last edit that added one of its arcs."""
        from gbndsl.compiler.lowering.mistakes import describe_cycle

        names, places = self.lookup.model.names, self.lookup.program.places
        arcs = list(zip(cycle, cycle[1:] + cycle[:1], strict=True))
        recency = {arc: count for count, arc in enumerate(self.added)}
        culprit = max(range(len(arcs)), key=lambda position: recency.get(arcs[position], -1))
        spans = LazyColumn(
            len(arcs),
            lambda at: self.added.get(arcs[at]) or (places.arc(*arcs[at]) if places else None),
        )
        return describe_cycle([names[node] for node in cycle], spans, culprit, "the edited network")

    def _means_that_switch(self, model: Model) -> list[Diagnostic]:
        """A node below a discrete one has no single mean to hold against its Gaussian parents."""
        gaussian = model.gaussian
        stated = model.gaussian_nodes[gaussian.by_mean & (np.diff(gaussian.dag.starts) > 0)]
        problems = []
        for node in stated[model.dag.descendants(model.discrete_nodes)[stated]].tolist():
            above = model.dag.ancestors([node])
            edits = [span for (_, child), span in self.added.items() if above[child]]
            name = self.lookup.spelt(node)
            problem = (
                f"after this edit {name} has a Gaussian parent and depends on a discrete node, "
                "so it cannot be declared by its mean"
            )
            if edits:
                problems.append(Diagnostic(problem, edits[-1], f"declare {name} by its intercept"))
        return problems
