"""How far apart the individuals of a generation are, and what follows: sharing and species."""

from __future__ import annotations

import math

import numpy as np

from gbndsl.core.arrays import AnyArray, Bools, Floats, Ints
from gbndsl.core.kernels import kernel
from gbndsl.learning.fit.statistics import flat_index
from gbndsl.learning.scores.regressions import EXACT, standardised
from gbndsl.learning.scores.tables import bit_count
from gbndsl.model.dataset import DataSet

_PROBE_ROWS = 256
_MOST_FAMILIES_KEPT = 20_000


def structural_distances(graphs: Bools) -> Floats:
    """(reversed + missing + added arcs) * log2(n (n - 1)), between every two graphs."""
    count, size, _ = graphs.shape
    links = np.zeros((count, 2, size * (size - 1) // 128 + 1), dtype=np.uint64)
    differences = np.zeros((count, count))
    _count_differences.sized(graphs.size + 10 * count * links.size)(graphs, links, differences)
    return differences * math.log2(max(size * (size - 1), 2))


@kernel
def _count_differences(graphs: Bools, links: AnyArray, differences: Floats) -> None:
    """`links` gets two bits for each pair of nodes, one for each direction."""
    for each in range(len(graphs)):
        for child in range(graphs.shape[1]):
            for parent in range(graphs.shape[1]):
                if graphs[each, child, parent]:
                    high = max(child, parent)
                    pair = high * (high - 1) // 2 + min(child, parent)
                    bit = np.uint64(1) << np.uint64(pair & 63)
                    links[each, int(child < parent), pair >> 6] |= bit
        for other in range(each):
            found = 0
            for word in range(links.shape[2]):
                forward = links[each, 0, word] ^ links[other, 0, word]
                found += bit_count(forward | (links[each, 1, word] ^ links[other, 1, word]))
            differences[each, other] = differences[other, each] = found


class GraphDivergences:
    """KL(P || Q) + KL(Q || P) between graphs fitted to the data, estimated on some of its rows.

    With t = ln p(x) - ln q(x), that sum is the mean of 2 t tanh(t / 2) under the even mixture of
    P and Q. Both are fitted to the data, so its rows stand in for draws from the mixture.
    """

    def __init__(self, data: DataSet) -> None:
        self._data = data
        self._values = standardised(data)[0] if not all(data.states) else np.empty((0, 0))
        self._probes = np.random.default_rng(0).permutation(data.row_count)[:_PROBE_ROWS]
        self._families: dict[tuple[int, bytes], Floats] = {}

    def __getstate__(self) -> DataSet:
        return self._data

    def __setstate__(self, data: DataSet) -> None:
        GraphDivergences.__init__(self, data)

    def __call__(self, graphs: Bools) -> Floats:
        if len(self._families) > _MOST_FAMILIES_KEPT:
            self._families.clear()
        logs = np.array([sum(map(self._family, range(len(arcs)), arcs)) for arcs in graphs])
        first, second = np.triu_indices(len(graphs), 1)
        gaps = logs[first] - logs[second]
        distances = np.zeros((len(graphs), len(graphs)))
        distances[first, second] = 2 * (gaps * np.tanh(gaps / 2)).mean(axis=1)
        return distances + distances.T

    def _family(self, child: int, marks: Bools) -> Floats:
        key = child, np.packbits(marks).tobytes()
        if key not in self._families:
            self._families[key] = self._log_likelihoods(child, np.flatnonzero(marks).tolist())
        return self._families[key]

    def _log_likelihoods(self, child: int, parents: list[int]) -> Floats:
        states, columns = self._data.states, self._data.columns
        discrete = [node for node in (*parents, child) if states[node]]
        shape = tuple(len(states[node]) for node in discrete)
        cells = np.zeros(self._data.row_count, dtype=np.int64)
        if discrete:
            cells = flat_index([columns[node] for node in discrete], shape)
        if not states[child]:
            return self._densities(child, [node for node in parents if not states[node]], cells)
        counts = np.bincount(cells, minlength=math.prod(shape)).reshape(-1, shape[-1])
        row, state = np.divmod(cells[self._probes], shape[-1])
        logs: Floats = np.log(counts[row, state] / counts[row].sum(axis=1))
        return logs

    def _densities(self, child: int, parents: list[int], cells: Ints) -> Floats:
        logs = np.zeros(len(cells))
        for cell in np.unique(cells[self._probes]):
            rows = np.flatnonzero(cells == cell)
            block = self._values[[*parents, child]][:, rows]
            block -= block.mean(axis=1, keepdims=True)
            residuals = block[-1] - np.linalg.lstsq(block[:-1].T, block[-1])[0] @ block[:-1]
            variance = max(float(np.mean(residuals**2)), EXACT)
            logs[rows] = -(math.log(variance) + residuals**2 / variance) / 2
        return logs[self._probes]


def mean_distance(distances: Floats) -> float:
    return float(distances.sum()) / max(distances.size - len(distances), 1)


def shared_fitness(scores: Floats, distances: Floats, radius: float) -> Floats:
    """Fitness divided by sum_j max(0, 1 - d_ij / radius).

    Dividing a negative log score would reward crowding, so fitness is the number of individuals
    that score no better: it is positive, and one hopeless mutant cannot squeeze its scale.
    """
    fitness = np.searchsorted(np.sort(scores), scores, side="right")
    nearness = np.maximum(1 - distances / radius, 0) if radius > 0 else distances == 0
    shared: Floats = fitness / nearness.sum(axis=1)
    return shared


def representatives(scores: Floats, distances: Floats, cut: float) -> list[int]:
    """The best of each single-linkage cluster, best first; links are distances up to `cut`."""
    near, unplaced = distances <= cut, np.isfinite(scores)
    chosen = []
    for best in np.argsort(-scores, kind="stable").tolist():
        if unplaced[best]:
            chosen.append(best)
            frontier = np.arange(len(scores)) == best
            while frontier.any():
                unplaced &= ~frontier
                frontier = near[frontier].any(axis=0) & unplaced
    return chosen
