"""Speciated evolution of graphs, after Yoo, Kim and Cho."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from gbndsl import limits
from gbndsl.arrays import Bools, Floats
from gbndsl.learning import chromosomes
from gbndsl.learning.chromosomes import Population
from gbndsl.learning.distances import (
    Divergences,
    mean_distance,
    representatives,
    shared_fitness,
    structural_distances,
)
from gbndsl.learning.orders import Mover, graph_of, order_following
from gbndsl.learning.problem import Problem, Search

DISTANCES = ("kl", "structure")
_RADIUS_AMONG_RANDOM, _RADIUS_AMONG_OPTIMA = 0.15, 0.5  # of the first generation's mean distance
_REDRAWN = 0.5
_CUT_OF_MEAN = 0.1
_RECORDS = 100


class Breeding(NamedTuple):
    """The settings of an evolution. A `radius` or `cut` that is not given follows the mean
    distance: that of the first generation, and that of the last.

    A radius of 0 turns sharing off. `local_search` is the share of children that are improved.
    The run stops early once `stop_count` individuals reach `stop_score`.
    """

    population: int = 50
    generations: int = 20
    survivors: float = 0.8
    crossover: float = 0.5
    mutation: float = 0.01
    by_position: bool = False
    distance: str = "kl"
    radius: float | None = None
    cut: float | None = None
    local_search: float = 0.3
    stop_score: float | None = None
    stop_count: int = 1


PAPER = Breeding(
    population=50, generations=5000, by_position=True, distance="structure", local_search=0.0
)


class Record(NamedTuple):
    generation: int
    best_score: float
    mean_distance: float  # always the structural one


class Evolution(Search):
    """`graphs` and `scores` are those of the last whole generation; `history` samples the run.

    A step breeds a generation, or gives one of its individuals a local search.
    """

    def __init__(self, generator: Generator, settings: Breeding) -> None:
        self._generator = generator
        self._settings = settings
        self._radius = settings.radius
        self._unimproved: list[int] = []
        self.generation = 0
        self.history: list[Record] = []

    def step(self, problem: Problem) -> None:
        if self.arcs is None:
            self._begin(problem)
            self._develop(problem)
            self._evaluate(problem)
        elif self._unimproved:
            self._improve(problem, self._unimproved.pop())
        else:
            self._reproduce()
            self.generation += 1
            self._develop(problem)
        if not self._unimproved:
            self._evaluate(problem)
            self._take_stock()

    def _begin(self, problem: Problem) -> None:
        """The last individual is the graph to start from, so one of them has a finite score."""
        count, size = self._settings.population, problem.size
        limits.require_memory(
            4.0 * count * size**2 + 4096.0 * count**2, f"a population of {count:,} networks"
        )
        self._measure = _measure(problem, self._settings)
        self._mover = Mover(problem) if self._settings.local_search else None
        self._population = chromosomes.random_population(self._generator, count, size)
        orders, genes = self._population
        orders[-1] = order_following(problem.first_graph, orders[-1])
        genes[-1] = chromosomes.encode(orders[-1], problem.first_graph, self._settings.by_position)

    def _reproduce(self) -> None:
        """The best individual passes on unchanged, as the last."""
        settings, fitness = self._settings, self.scores
        if settings.radius != 0:
            distances = self._measure(self.graphs)
            share = _RADIUS_AMONG_OPTIMA if settings.local_search else _RADIUS_AMONG_RANDOM
            self._radius = self._radius or share * mean_distance(distances)
            fitness = shared_fitness(self.scores, distances, self._radius)
        chosen = chromosomes.select(fitness, settings.survivors, len(fitness), self._generator)
        chosen[-1] = np.argmax(self.scores)
        orders, genes = self._population = self._population.take(chosen)
        parents = Population(orders[:-1], genes[:-1])
        chromosomes.breed(parents, settings.crossover, settings.mutation, self._generator)

    def _develop(self, problem: Problem) -> None:
        settings, required = self._settings, problem.constraints.required
        orders = self._population.orders
        if required.any():
            children, parents = np.nonzero(required)
            ranks = np.argsort(orders, axis=1)
            for each in np.flatnonzero((ranks[:, children] < ranks[:, parents]).any(axis=1)):
                orders[each] = order_following(required, orders[each])
        self._young = chromosomes.decode(
            self._population, problem.constraints, settings.by_position
        )
        if self._mover:
            lucky = self._generator.random(len(orders)) < settings.local_search
            # The first generation sets the radius, and any of the last may become a member.
            self._unimproved = np.flatnonzero(
                lucky | (self.generation in (0, settings.generations))
            ).tolist()

    def _improve(self, problem: Problem, each: int) -> None:
        """What the local search finds is written back to the chromosome.

        On the same rows, most individuals would end at the same few peaks. So in the last
        generation all but the best see partly redrawn rows, and differ where the data is weak.
        """
        assert self._mover is not None
        (orders, genes), settings = self._population, self._settings
        if self.generation == settings.generations and each < len(orders) - 1:
            problem = problem.resampled(self._generator, _REDRAWN)
        state = self._mover.arrange(problem, orders[each], self._young[each])
        self._mover.settle(problem, state)
        orders[each], self._young[each] = state.order, graph_of(state)
        genes[each] = chromosomes.encode(state.order, self._young[each], settings.by_position)

    def _evaluate(self, problem: Problem) -> None:
        """Scores are coarsened so that equivalent graphs tie; rounding must not rank them."""
        scores = problem.scorer.graphs(self._young)
        self.graphs = self._young.copy()
        self.scores = np.round(scores / problem.tolerance) * problem.tolerance
        best = int(np.argmax(self.scores))
        self.offer(self.graphs[best], float(scores[best]), problem)

    def _take_stock(self) -> None:
        settings = self._settings
        enough = settings.stop_score is not None and (
            np.count_nonzero(self.scores >= settings.stop_score) >= settings.stop_count
        )
        self.finished = bool(enough) or self.generation >= settings.generations
        self.progress = self.generation / max(settings.generations, 1)
        if self.finished or self.generation % max(settings.generations // _RECORDS, 1) == 0:
            spread = mean_distance(structural_distances(self.graphs))
            self.history.append(Record(self.generation, self.score, spread))


def species(problem: Problem, runs: Sequence[Evolution], settings: Breeding) -> list[Bools]:
    """The best graph of each cluster of the runs' last generations, best first."""
    graphs = np.concatenate([run.graphs for run in runs])
    scores = np.concatenate([run.scores for run in runs])
    graphs, scores = graphs[np.isfinite(scores)], scores[np.isfinite(scores)]
    limits.require_memory(4096.0 * len(graphs) ** 2, f"clustering {len(graphs):,} networks")
    distances = _measure(problem, settings)(graphs)
    cut = _CUT_OF_MEAN * mean_distance(distances) if settings.cut is None else settings.cut
    return [graphs[each] for each in representatives(scores, distances, cut)]


def _measure(problem: Problem, settings: Breeding) -> Callable[[Bools], Floats]:
    return Divergences(problem.data) if settings.distance == "kl" else structural_distances
