"""A whole learning run: fill the gaps, search, and fit the graphs that are kept."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np
from numpy.random import Generator

from gbndsl.core.arrays import Bools, Ints
from gbndsl.core.diagnostics import GbnError
from gbndsl.learning.fit.fitting import DEFAULT_PRIOR, Fit, fit
from gbndsl.learning.imputation import filled_from, without_idle_parents
from gbndsl.learning.scores.scorer import kind_of
from gbndsl.learning.search.climbing import HillClimb, TabuSearch
from gbndsl.learning.search.directions import unsettled_arcs
from gbndsl.learning.search.evolution import Evolution, species
from gbndsl.learning.search.exact import MOST_EXACT_NODES, ExactSearch
from gbndsl.learning.search.execution import Interruption, executor, run_all
from gbndsl.learning.search.orders import OrderSearch
from gbndsl.learning.search.problem import Replicate, Search, SearchProblem, dag_of
from gbndsl.learning.settings import Settings
from gbndsl.model import GaussianBlock, Model
from gbndsl.model.dataset import DataSet
from gbndsl.model.discrete import DiscreteBlock
from gbndsl.model.network import Switch

_FILLING_ROUNDS = 5
_MOST_FILLING_ROUNDS = 100
_EXACT_BY_DEFAULT = 12
_EXACT_STEPS = 3e8
_MOST_NODES_FROM_RANDOM = 150
_EFFORTS = {  # restarts; patience times columns squared; the rows past which that shrinks
    "discrete": (4, 500_000, 10_000),
    "gaussian": (2, 40_000, np.inf),
    "mixed": (2, 100_000, 2_000),
}


def fitted(data: DataSet, arcs: Bools, prior: float = DEFAULT_PRIOR) -> Model:
    return fit_graph(data, arcs, prior, lambda done: None).model


def fit_graph(data: DataSet, arcs: Bools, prior: float, on_iteration: Callable[[int], None]) -> Fit:
    return fit(unfitted(data, arcs), data, prior=prior, strict=False, on_iteration=on_iteration)


def unfitted(data: DataSet, arcs: Bools) -> Model:
    """The network with this graph, and no numbers yet."""
    sizes = np.array([len(states) for states in data.states])
    discrete, gaussian = np.flatnonzero(sizes), np.flatnonzero(sizes == 0)
    dag = dag_of(arcs[np.ix_(gaussian, gaussian)])
    unknown = np.full(len(gaussian), np.nan)
    names = [data.names[node] for node in gaussian]
    equations = GaussianBlock(names, dag, np.full(dag.arc_count, np.nan), unknown, unknown)
    switches = {}
    for node, marks in enumerate(arcs[np.ix_(gaussian, discrete)]):
        if marks.any():
            rows = np.full(sizes[discrete[marks]], np.nan)
            coefficients = np.full((*rows.shape, len(dag.parents_of(node))), np.nan)
            switches[node] = Switch(tuple(np.flatnonzero(marks).tolist()), rows, coefficients, rows)
    return Model(data.names, _tables(data, arcs, discrete), equations, switches)


def _tables(data: DataSet, arcs: Bools, nodes: Ints) -> DiscreteBlock:
    dag, states = dag_of(arcs[np.ix_(nodes, nodes)]), [data.states[node] for node in nodes]
    tables = [
        np.full([len(states[member]) for member in (*dag.parents_of(node), node)], np.nan)
        for node in range(len(nodes))
    ]
    return DiscreteBlock([data.names[node] for node in nodes], dag, states, tables)


class Found(NamedTuple):
    """`graphs` has one graph unless an ensemble was asked for; the best comes first."""

    graphs: list[Bools]
    unsettled: list[Bools]  # for each graph, the arcs whose direction the data does not settle
    scores: list[float]
    search: str
    interrupted: bool


def find(
    problem: SearchProblem,
    settings: Settings,
    interruption: Interruption,
    on_progress: Callable[[float], None] = lambda share: None,
    incomplete: DataSet | None = None,
) -> Found:
    """Each search has a stream of random numbers of its own, so workers make no difference.

    `incomplete` is the data as it was before its missing cells were filled.
    """
    settings = _completed(settings, problem)
    if settings.search == "naive-bayes":
        graph = problem.constraints.required
        return Found(
            [graph], [np.zeros_like(graph)], [problem.scorer.graph(graph)], settings.search, False
        )
    is_bootstrap = settings.ensemble == "bootstrap"
    count = settings.members if is_bootstrap else settings.restarts or 1
    generators = np.random.default_rng([settings.seed, 0]).spawn(count)
    climbs = count if is_bootstrap or problem.size > _MOST_NODES_FROM_RANDOM else 1
    searches = [_search(settings, each, k < climbs) for k, each in enumerate(generators)]
    if is_bootstrap:
        searches = list(map(Replicate, generators, searches))
    with executor(settings.workers, settings.scheduler) as runner:
        searches = run_all(runner, problem, searches, interruption, on_progress)
    interrupted = sum(search.finished for search in searches) < count
    graphs = [search.arcs for search in searches if search.arcs is not None]
    if settings.ensemble == "speciated":
        graphs = species(problem, cast(list[Evolution], searches), settings.breeding)
    if incomplete is not None:
        required = problem.constraints.required
        graphs = [without_idle_parents(incomplete, graph, required) for graph in graphs]
    graphs = [problem.with_scores(graph) for graph in graphs]
    scores = [problem.scorer.graph(graph) for graph in graphs]
    ranking = np.argsort(-np.round(np.array(scores) / problem.tolerance), kind="stable")
    kept = ranking[: settings.members if settings.ensemble else 1]
    graphs, scores = [graphs[k] for k in kept], [scores[k] for k in kept]
    unsettled = [unsettled_arcs(problem, graph) for graph in graphs]
    return Found(graphs, unsettled, scores, settings.search, interrupted)


def _completed(settings: Settings, problem: SearchProblem) -> Settings:
    size, search = problem.size, settings.search
    if search == "auto":
        steps = size * 2.0 ** (min(size, 64) - 1) * problem.scorer.family_steps
        is_small = size <= _EXACT_BY_DEFAULT and steps <= _EXACT_STEPS
        search = "exact" if is_small else "orders"
    if search == "exact" and size > MOST_EXACT_NODES:
        raise GbnError(
            f"exact search takes at most {MOST_EXACT_NODES} columns, and there are {size:,}",
            hint="leave --search out",
        )
    restarts, patience = _effort(problem)
    if settings.ensemble == "bootstrap":
        patience //= 5
    if search != "orders":
        restarts = 1
    return settings._replace(
        search=search,
        restarts=1 if search == "exact" else settings.restarts or restarts,
        patience=patience if settings.patience is None else settings.patience,
    )


def _effort(problem: SearchProblem) -> tuple[int, int]:
    """Restarts and patience, which fall as a family grows dearer to score."""
    restarts, budget, cheap_rows = _EFFORTS[kind_of(problem.data)]
    patience = int(min(budget / max(problem.data.row_count / cheap_rows, 1) / problem.size**2, 100))
    return restarts if patience >= 10 else restarts // 2, max(patience, 4, problem.size // 25)


def _search(settings: Settings, generator: Generator, climbs_first: bool) -> Search:
    """A search over orders that climbs first cannot end below hill climbing."""
    if settings.search == "orders":
        opening = HillClimb(generator) if climbs_first else None
        return OrderSearch(generator, settings.patience or 0, opening)
    if settings.search == "evolution":
        return Evolution(generator, settings.breeding)
    if settings.search == "exact":
        return ExactSearch()
    return (TabuSearch if settings.search == "tabu" else HillClimb)(generator)


def refilled(
    problem: SearchProblem, data: DataSet, generator: Generator, interruption: Interruption
) -> SearchProblem:
    """Stochastic structural EM: learn from the filled rows, then fill `data` from what was learned.

    The problem holds a first filling, and the one returned holds the last. A round
    shrinks the error of the first filling only by the share of cells that are missing, so where a
    relation is very tight the rounds go on while the score gains more than chance would give.
    """
    drawn = sum(np.count_nonzero(np.isnan(column)) for column in data.columns)
    by_chance, score = max(data.row_count / 20, 2 * drawn**0.5), -np.inf
    for done in range(_MOST_FILLING_ROUNDS if drawn else _FILLING_ROUNDS):
        if interruption.requested:
            break
        graph = HillClimb(generator).run(problem)
        before, score = score, problem.scorer.graph(graph)
        if done >= _FILLING_ROUNDS and score - before <= by_chance:
            break
        model = fitted(
            problem.data, without_idle_parents(data, graph, problem.constraints.required)
        )
        try:
            problem = problem.with_data(filled_from(model, data, problem.data, generator))
        except GbnError as error:
            hint = "lower --max-parents, or leave those rows out with --drop-incomplete"
            raise GbnError(f"cannot fill in the missing cells: {error.reason}", hint=hint) from None
    return problem
