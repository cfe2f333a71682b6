"""A network's Gaussian nodes, in matrix form."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from gbndsl.core.arrays import Bools, Floats, Ints, frozen
from gbndsl.core.dag import Dag
from gbndsl.core.kernels import kernel
from gbndsl.model.nodes import Nodes


class GaussianBlock(Nodes):
    """x_i = intercept_i + sum_k coefficients[k] x_parent(k) + noise of variance v_i.

    Numbers are kept as declared, since an edit holds whichever form a node uses: `locations`
    is the marginal mean where `by_mean`, else the intercept; `spreads` is the sd where `by_sd`,
    else the variance. `coefficients` follows the arcs of `dag`. `definitions` marks the nodes
    declared with `=`, which have no noise of their own.
    """

    def __init__(
        self,
        names: Sequence[str],
        dag: Dag,
        coefficients: Floats,
        locations: Floats,
        spreads: Floats,
        by_mean: Bools | None = None,
        by_sd: Bools | None = None,
        definitions: Bools | None = None,
    ) -> None:
        super().__init__(names, dag)
        nowhere = np.zeros(len(names), dtype=np.bool_)
        self.coefficients: Floats = frozen(coefficients, np.float64)
        self.locations: Floats = frozen(locations, np.float64)
        self.spreads: Floats = frozen(spreads, np.float64)
        self.by_mean: Bools = frozen(nowhere if by_mean is None else by_mean, np.bool_)
        self.by_sd: Bools = frozen(nowhere if by_sd is None else by_sd, np.bool_)
        self.definitions: Bools = frozen(nowhere if definitions is None else definitions, np.bool_)

    def replace(self, **changed: Any) -> Self:
        """A network with some of the constructor's arguments changed, sharing the others."""
        columns = ("coefficients", "locations", "spreads", "by_mean", "by_sd", "definitions")
        fields = ("names", "dag", *columns)
        return type(self)(**{field: getattr(self, field) for field in fields} | changed)

    def states_of(self, node: int) -> tuple[str, ...]:
        return ()

    @cached_property
    def cardinalities(self) -> Ints:
        return frozen(np.zeros(len(self)), np.int64)

    @cached_property
    def variances(self) -> Floats:
        """Each node's variance given its parents."""
        with np.errstate(over="ignore"):
            return frozen(np.where(self.by_sd, self.spreads**2, self.spreads), np.float64)

    @cached_property
    def means(self) -> Floats:
        """mean_i = intercept_i + sum_k coefficients[k] mean_parent(k), unless it is declared."""
        if self.by_mean.all():
            return self.locations
        dag = self.dag
        means = np.empty(len(self))
        propagate_means(
            dag.order,
            dag.starts,
            dag.parents,
            self.coefficients,
            self.locations,
            self.by_mean,
            means,
        )
        return frozen(means, np.float64)

    @cached_property
    def intercepts(self) -> Floats:
        """The same equation as in `means`, solved for the intercept."""
        if not self.by_mean.any():
            return self.locations
        with np.errstate(over="ignore", invalid="ignore"):
            terms = self.coefficients * self.means[self.dag.parents]
            inherited = np.bincount(self.dag.children, terms, minlength=len(self))
            return frozen(self.locations - np.where(self.by_mean, inherited, 0.0), np.float64)

    def coefficients_into(self, node: int) -> dict[int, float]:
        """By parent, as `with_arcs` takes them."""
        arcs = self.dag.arcs_into(node)
        parents, values = self.dag.parents[arcs].tolist(), self.coefficients[arcs].tolist()
        return dict(zip(parents, values, strict=True))

    def with_arcs(self, families: Mapping[int, Mapping[int, float]]) -> Self:
        """Replace all arcs into some nodes, given as {child: {parent: coefficient}}."""
        dag, origin = self.dag.with_parents({node: list(arcs) for node, arcs in families.items()})
        coefficients = np.append(self.coefficients, 0.0)[origin]
        for node, arcs in families.items():
            coefficients[dag.arcs_into(node)] = list(arcs.values())
        return self.replace(dag=dag, coefficients=coefficients)

    def intervened(self, forced: Mapping[int, float]) -> Self:
        if not forced:
            return self
        nodes = list(forced)
        moved = self.dag.descendants(nodes)
        locations, spreads = np.where(moved, self.intercepts, self.locations), self.spreads.copy()
        locations[nodes], spreads[nodes] = list(forced.values()), 0.0
        cut = self.with_arcs({node: {} for node in nodes})
        definitions = self.definitions.copy()
        definitions[nodes] = False
        by_mean = self.by_mean & ~moved
        return cut.replace(
            locations=locations, spreads=spreads, by_mean=by_mean, definitions=definitions
        )

    def renumbered(self, nodes: Ints) -> Self:
        dag, origin = self.dag.renumbered(nodes)
        return type(self)(
            [self.names[node] for node in nodes.tolist()],
            dag,
            self.coefficients[origin],
            self.locations[nodes],
            self.spreads[nodes],
            self.by_mean[nodes],
            self.by_sd[nodes],
            self.definitions[nodes],
        )


@kernel
def propagate_means(
    nodes: Ints,
    starts: Ints,
    parents: Ints,
    coefficients: Floats,
    locations: Floats,
    by_mean: Bools,
    means: Floats,
) -> None:
    """Fill in the means of these nodes, which come parents first, from those of their parents."""
    for node in nodes:
        means[node] = locations[node]
        if not by_mean[node]:
            inherited = 0.0
            for arc in range(starts[node], starts[node + 1]):
                inherited += coefficients[arc] * means[parents[arc]]
            means[node] += inherited
