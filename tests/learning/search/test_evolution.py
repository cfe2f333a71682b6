import math

import numpy as np
import pytest
from hypothesis import given, settings
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import pdist, squareform

from gbndsl.inference import inference_for
from gbndsl.learning.learner import fitted
from gbndsl.learning.search import evolution
from gbndsl.learning.search.evolution import PAPER, Evolution
from gbndsl.learning.search.problem import Constraints, SearchProblem, arcs_of, dag_of
from tests.oracles.networks import generators, random_dag
from tests.oracles.structures import is_acyclic, linked_data, structural_distance


def free(size):
    return Constraints(np.zeros((size, size), dtype=bool), ~np.eye(size, dtype=bool), size)


@pytest.mark.parametrize("rates", [(1, 0), (0, 1), (0.5, 0.3)], ids=["cross", "mutate", "both"])
@settings(max_examples=15)
@given(generators)
def test_operators_yield_orders_and_acyclic_graphs(kernel_mode, rates, generator):
    size = int(generator.integers(1, 10))
    population = evolution.random_population(generator, 7, size)
    for by_position in (True, False):
        evolution.breed(population, *rates, generator)
        assert (np.sort(population.orders, axis=1) == np.arange(size)).all()
        graphs = evolution.decode(population, free(size), by_position)
        for order, genes, arcs in zip(*population, graphs, strict=True):
            assert is_acyclic(arcs)
            assert evolution.encode(order, arcs, by_position).tolist() == genes.tolist()


def test_cycle_crossover_exchanges_every_other_cycle():
    first, second = np.arange(8), np.array([7, 4, 1, 0, 2, 5, 3, 6])
    evolution.cross_cycles(first, second, np.empty(8, dtype=np.int64))
    assert first.tolist() == [0, 4, 1, 3, 2, 5, 6, 7]
    assert second.tolist() == [7, 1, 2, 0, 4, 5, 3, 6]


def test_one_point_crossover_exchanges_the_tails():
    first, second = np.ones(4, dtype=bool), np.zeros(4, dtype=bool)
    evolution.cross_at_point(first, second, 3)
    assert (first.tolist(), second.tolist()) == ([1, 1, 1, 0], [0, 0, 0, 1])


@pytest.mark.parametrize(("target", "wanted"), [(0, [2, 3, 0, 1, 4, 5]), (3, [0, 1, 4, 2, 3, 5])])
def test_displacement_moves_a_run(target, wanted):
    order = np.arange(6)
    evolution.displace(order, 2, 2, target, np.empty(6, dtype=np.int64))
    assert order.tolist() == wanted


def test_selection_follows_rank_among_the_best_four_fifths():
    drawn = evolution.select(np.array([-5.0, 9, -1, 0, -9]), 0.8, 40_000, np.random.default_rng(0))
    shares = np.bincount(drawn, minlength=5) / len(drawn)
    assert shares == pytest.approx([0.1, 0.4, 0.2, 0.3, 0], abs=0.01)


@settings(max_examples=8)
@given(generators)
def test_distances_count_differing_links(kernel_mode, generator):
    dags = [random_dag(generator, 13) for _ in range(3)]
    wanted = [[structural_distance(a, b) * math.log2(13 * 12) for a in dags] for b in dags]
    found = evolution.structural_distances(np.array(list(map(arcs_of, dags))))
    np.testing.assert_allclose(found, wanted)


@pytest.mark.parametrize("size", [3, 0], ids=["tables", "gaussian"])
def test_the_kl_distance_is_near_the_exact_one_and_blind_to_equivalence(size):
    data = linked_data(np.random.default_rng(1), [size] * 3, rows=2000)
    data.columns[2][:1000] = data.columns[2][999::-1].copy()  # the estimate is for near networks
    whole = np.tri(3, k=-1, dtype=bool)
    cut = whole & (np.arange(3) != 0)
    cut[1, 0] = True
    estimate = evolution.GraphDivergences(data)(np.array([whole, whole.T, cut]))
    first, second = fitted(data, whole), fitted(data, cut)
    exact = inference_for(first).kl(second).value + inference_for(second).kl(first).value
    assert estimate[0, 1] == pytest.approx(0, abs=1e-20)
    assert estimate[0, 2] == pytest.approx(exact, rel=0.35)


@given(generators)
def test_sharing_lowers_the_fitness_of_the_crowded(generator):
    scores, points = -generator.random(6) * 1000, 100.0 * np.arange(6)
    apart = evolution.shared_fitness(scores, abs(points - points[:, None]), 10)
    points[1] = generator.uniform(0, 9.9)
    crowded = evolution.shared_fitness(scores, abs(points - points[:, None]), 10)
    assert apart.argsort().tolist() == scores.argsort().tolist()
    assert crowded[:2] == pytest.approx(apart[:2] / (2 - points[1] / 10))
    assert (crowded[:2] < apart[:2]).all()
    assert crowded[2:].tolist() == apart[2:].tolist()


@given(generators)
def test_members_are_the_best_of_each_single_linkage_cluster(generator):
    gaps, scores = pdist(generator.random((12, 2))), generator.random(12)
    clusters = fcluster(linkage(gaps, "single"), 0.2, "distance")
    best = {int(np.argmax(scores * (clusters == cluster))) for cluster in clusters}
    found = evolution.representatives(scores, squareform(gaps), 0.2)
    assert found == sorted(best, key=lambda each: -scores[each])


@pytest.fixture
def evolve():
    problem = SearchProblem(linked_data(np.random.default_rng(2), [2] * 10, rows=500), score="dpsm")

    def run(**changes):
        search = Evolution(np.random.default_rng(3), PAPER._replace(generations=200, **changes))
        search.run(problem)
        return search

    return run


def test_evolution_improves_and_sharing_keeps_it_diverse(evolve):
    plain, speciated = evolve(radius=0), evolve(radius=30)
    spreads = [
        np.mean([each.mean_distance for each in run.history[50:]]) for run in (plain, speciated)
    ]
    assert spreads[1] > 3 * spreads[0]
    assert speciated.score > speciated.history[0].best_score + 50
    assert dag_of(speciated.arcs).find_cycle() is None


def test_evolution_stops_once_enough_individuals_are_fit(evolve):
    threshold = evolve().history[5].best_score - 1
    stopped = evolve(stop_score=threshold, stop_count=4)
    assert 0 < stopped.generation < 200
    assert (stopped.scores >= threshold).sum() >= 4
