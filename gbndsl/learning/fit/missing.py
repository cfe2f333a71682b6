"""The E step: what the rows with missing cells are expected to add to the counts and moments."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from gbndsl.core import limits
from gbndsl.core.arrays import AnyArray, Bools, Floats, Ints, distinct_rows, offsets
from gbndsl.core.diagnostics import GbnError
from gbndsl.core.names import spell_list
from gbndsl.inference import rows_for
from gbndsl.inference.gaussian.batches import GaussianBatch, outweighed
from gbndsl.inference.gaussian.conditioning import condition
from gbndsl.inference.gaussian.rows import Conditioned, Variants, condition_rows
from gbndsl.inference.gaussian.solver import Measured
from gbndsl.inference.mixed.configurations import batch_of
from gbndsl.learning.fit.statistics import SufficientStatistics
from gbndsl.model import GaussianBlock, Model
from gbndsl.model.dataset import DataSet
from gbndsl.model.discrete import Conditional, DiscreteBlock, NoisyMax

_CHUNK_CELLS = 2**22
_NO_TARGETS = np.empty(0, dtype=np.int64)


class Expected(NamedTuple):
    counts: Sequence[Conditional] | None
    moments: SufficientStatistics | None


class EStep:
    """`complete` holds the moments of the other rows, if the network has Gaussian nodes.

    A row that lacks a state which switches a Gaussian node is taken once for each such state.

    Covariances hold half the digits of the values: they cannot show a delay of one second between
    two missing timestamps. Rows that lack two cells of such a family take a square root instead.
    """

    def __init__(self, model: Model, data: DataSet, complete: SufficientStatistics | None) -> None:
        self._model = model
        self._complete = complete
        self._states = [c for c, states in zip(data.columns, data.states, strict=True) if states]
        self._values = np.array(
            [c for c, states in zip(data.columns, data.states, strict=True) if not states]
        )
        switches = model.switches.values()
        self._switching = sorted({parent for switch in switches for parent in switch.parents})
        self._sizes = model.cardinalities[model.cardinalities > 0]
        self._needs_roots = np.zeros(len(self._values), dtype=np.bool_)  # by node's family
        if complete is not None:
            self._list_pairs(complete)
            self._chunks = self._cut_into_chunks(len(self._pairs) + model.dag.size)

    def start(self, discrete: DiscreteBlock | None) -> Model:
        """Gaussian nodes begin independent, each with the moments of the cells that it has."""
        if self._complete is None:
            assert discrete is not None
            return Model.of(discrete)
        declared = self._model.gaussian
        means, variances = self._complete.marginals(self._values)
        gaussian = GaussianBlock(
            declared.names, declared.dag, np.zeros(declared.dag.arc_count), means, variances
        )
        return self._model.with_blocks(discrete, gaussian, {})

    def under(self, model: Model) -> Expected:
        if not model.gaussian:
            counts, log_likelihood = _expected_counts(model.discrete, self._states, None)
            _require_possible(log_likelihood)
            return Expected(counts, None)
        assert self._complete is not None
        moments = self._complete.copy()
        covariances = [np.zeros((s.size, *at.shape[1:])) for s, at in self._stacked_pairs]
        all_counts = None
        for rows in self._chunks:
            owners, states = self._completions(rows)
            values = self._values[:, rows][:, owners]
            found, log_joint, variants = self._condition(model, values, states, owners)
            weights = _normalised(log_joint, owners)
            moments.add(np.nan_to_num(found.means), states, weights, ~np.isnan(values))
            part = model.gaussian
            rooted = self._rooted_rows(part, values)
            self._add_covariances(covariances, found, states, weights * ~rooted)
            for cases, roots in _roots(part, variants, values, found.kinds, weights * rooted):
                moments.add_deviations(roots, [column[cases] for column in states])
            if model.discrete:
                counts, _ = _expected_counts(model.discrete, states, weights)
                all_counts = list(map(_added, all_counts, counts)) if all_counts else counts
        before = self._needs_roots.copy()
        for index, (stack, sums) in enumerate(zip(moments.stacks, covariances, strict=True)):
            lost = moments.add_covariances(index, sums)
            if not stack.switch:  # an exact equation has no residual to lose
                lost &= model.gaussian.variances[stack.nodes] > 0
            self._needs_roots[np.resize(stack.nodes, stack.size)[lost]] = True
        return (
            self.under(model)
            if (self._needs_roots > before).any()
            else Expected(all_counts, moments)
        )

    def _rooted_rows(self, part: GaussianBlock, values: Floats) -> Bools:
        rooted = np.zeros(values.shape[1], dtype=np.bool_)
        for node in np.flatnonzero(self._needs_roots).tolist():
            rooted |= np.isnan(values[[*part.dag.parents_of(node), node]]).sum(axis=0) > 1
        return rooted

    def _condition(
        self, model: Model, values: Floats, states: list[AnyArray], owners: Ints
    ) -> tuple[Conditioned, Floats, Variants | None]:
        if not model.discrete:
            found = condition_rows(model.gaussian, values, self._pairs)
            return found, found.log_density, None
        data = DataSet(model.discrete.names, model.discrete.states, tuple(states))
        chances = rows_for(Model.of(model.discrete)).predict(data, _NO_TARGETS).log_likelihood
        if not model.switches:
            found = condition_rows(model.gaussian, values, self._pairs)
            return found, found.log_density + chances, None
        batch, lines = self._selected(model, states)
        variants = Variants(lines, batch.coefficients, batch.locations, batch.variances)
        found = condition_rows(model.gaussian, values, self._pairs, variants)
        log_joint = found.log_density + chances
        if not batch.spreads.all():
            contested = np.where(np.bincount(owners)[owners] > 1, log_joint, -np.inf)
            rivals = found._replace(log_density=contested)
            log_joint[outweighed(batch, lines, values, rivals, owners)[0]] = -np.inf
        return found, log_joint, variants

    def _selected(self, model: Model, states: list[AnyArray]) -> tuple[GaussianBatch, Ints]:
        """The Gaussian part under each configuration that the rows select, and each row's line."""
        columns = [states[node] for node in self._switching]
        first, lines = distinct_rows(columns, self._sizes[self._switching].tolist())
        chosen = {node: states[node][first] for node in self._switching}
        nodes = np.arange(len(model.gaussian))
        return batch_of(model, nodes, chosen, len(first), np.full(len(nodes), np.nan)), lines

    def _add_covariances(
        self, sums: list[Floats], found: Conditioned, states: list[AnyArray], weights: Floats
    ) -> None:
        mass = np.bincount(found.kinds, weights, len(found.covariances))
        overall = mass @ found.covariances
        for (stack, pairs), total in zip(self._stacked_pairs, sums, strict=True):
            if stack.switch is None:
                total += overall[pairs]
                continue
            cells, inverse = np.unique(
                found.kinds * stack.size + stack.rows_of(states), return_inverse=True
            )
            kinds, rows = np.divmod(cells, stack.size)
            share = np.bincount(inverse, weights)[:, None, None]
            np.add.at(total, rows, share * found.covariances[kinds[:, None, None], pairs[0]])

    def _list_pairs(self, complete: SufficientStatistics) -> None:
        """Every pair of nodes that share a family, and where each family's pairs are listed."""
        count, keys = len(self._values), []
        for stack in complete.stacks:
            one, other = stack.families[:, :, None], stack.families[:, None]
            keys.append(np.minimum(one, other) * count + np.maximum(one, other))
        distinct = np.unique(np.concatenate([each.ravel() for each in keys]))
        self._pairs = np.column_stack(np.divmod(distinct, count))
        positions = (np.searchsorted(distinct, each) for each in keys)
        self._stacked_pairs = list(zip(complete.stacks, positions, strict=True))

    def _cut_into_chunks(self, cells_in_a_row: int) -> list[slice]:
        counts = np.ones(self._values.shape[1])
        for node in self._switching:
            counts[self._states[node] < 0] *= self._sizes[node]
        if counts.max() > limits.MIXTURE_COMPONENTS:
            names, row = self._model.discrete.names, counts.argmax()
            lacking = [names[node] for node in self._switching if self._states[node][row] < 0]
            raise GbnError(
                f"a row lacks {spell_list(lacking)}, which leaves {counts.max():,.0f} "
                f"configurations; the limit is {limits.MIXTURE_COMPONENTS:,}",
                hint="fill in some of those cells, or remove the rows that lack so many",
            )
        limits.require_memory(32 * counts.max() * cells_in_a_row, "completing one row")
        chunk = (np.cumsum(counts) - counts) // max(_CHUNK_CELLS // cells_in_a_row, 1)
        cuts = [0, *(np.flatnonzero(np.diff(chunk)) + 1).tolist(), len(counts)]
        return list(map(slice, cuts, cuts[1:]))

    def _completions(self, rows: slice) -> tuple[Ints, list[AnyArray]]:
        """Each way to fill in the rows' switching states, with the row that it completes."""
        owners = np.arange(rows.stop - rows.start)
        filled: dict[int, AnyArray] = {}
        for node in self._switching:
            column = self._states[node][rows][owners]
            copies = np.where(column < 0, self._sizes[node], 1)
            source = np.repeat(np.arange(len(owners)), copies)
            owners, filled = owners[source], {key: each[source] for key, each in filled.items()}
            counted = np.arange(len(source)) - offsets(copies)[source]
            filled[node] = (np.maximum(column[source], 0) + counted).astype(np.int32)
        return owners, [
            filled[node] if node in filled else column[rows][owners]
            for node, column in enumerate(self._states)
        ]


def _roots(
    model: GaussianBlock, variants: Variants | None, values: Floats, kinds: Ints, weights: Floats
) -> Iterator[tuple[Ints, Floats]]:
    """Columns whose products sum to the rows' weighted posterior covariances, each with its row.

    Each is the move of the posterior mean when one equation is shifted by the sd of its noise.
    """
    mass, live = np.bincount(kinds, weights), np.flatnonzero(weights)
    cases, roots, cells = [], [], 0
    firsts = live[np.unique(kinds[live], return_index=True)[1]].tolist()
    for row in firsts:
        numbers, absent = model, np.isnan(values[:, row])
        if variants is not None:
            lines = (each[variants.of_row[row]] for each in variants[1:])
            numbers = GaussianBlock(model.names, model.dag, *lines)
        sources = np.union1d(np.flatnonzero(absent), model.dag.children[absent[model.dag.parents]])
        limits.require_memory(32 * len(model) * len(sources), "completing one row")
        shifts = np.zeros((len(model), len(sources)))
        shifts[sources, np.arange(len(sources))] = np.sqrt(numbers.variances[sources])
        moves = condition(numbers, Measured.exactly(np.flatnonzero(~absent))).solve(shifts=shifts)
        roots.append(moves.values * absent[:, None] * np.sqrt(mass[kinds[row]]))
        cases.append(np.full(len(sources), row))
        cells += shifts.size
        if cells > _CHUNK_CELLS or row == firsts[-1]:
            yield np.concatenate(cases), np.concatenate(roots, axis=1)
            cases, roots, cells = [], [], 0


def _expected_counts(
    model: DiscreteBlock, states: Sequence[AnyArray], weights: Floats | None
) -> tuple[list[Conditional], float]:
    data = DataSet(model.names, model.states, tuple(states))
    counts, log_likelihood = cast(Any, rows_for(Model.of(model))).expected_counts(data, weights)
    return counts, log_likelihood


def _added(one: Conditional, other: Conditional) -> Conditional:
    if isinstance(one, NoisyMax) and isinstance(other, NoisyMax):
        links = tuple(map(np.add, one.links, other.links))
        return one._replace(links=links, leak=one.leak + other.leak)
    total: Floats = np.asarray(one) + np.asarray(other)
    return total


def _normalised(log_joint: Floats, owners: Ints) -> Floats:
    """Each completion's weight among its row's."""
    starts = np.flatnonzero(np.diff(owners, prepend=-1))
    largest = np.maximum.reduceat(log_joint, starts)
    _require_possible(float(largest.min()))
    weights: Floats = np.exp(log_joint - largest[owners])
    weights /= np.add.reduceat(weights, starts)[owners]
    return weights


def _require_possible(log_likelihood: float) -> None:
    if not log_likelihood > -np.inf:
        raise GbnError(
            "some rows with missing cells are impossible, whatever those cells hold",
            hint="they contradict a fixed probability or variance of 0, or a noisy node has no "
            "link or leak that could explain them",
        )
