"""An arc is called settled only if no graph that fits as well disagrees."""

from itertools import combinations, pairwise, permutations

import numpy as np
import pytest

import gbndsl
from gbndsl.learning.search.directions import following_order
from gbndsl.learning.search.problem import Constraints, SearchProblem, dag_of
from tests.oracles.structures import linked_data


def delays(seed, span=3e7, rows=2000):
    generator = np.random.default_rng(seed)
    sent, (load, noise) = 1.7e9 + generator.uniform(0, span, rows), generator.normal(size=(2, rows))
    return {"Sent": sent, "Load": load, "Got": sent + 2 + 3 * load + 0.5 * noise}


def directions(data, **options):
    rows = gbndsl.learn(data, workers=1, **options).tables["arcs"]
    return {(row["from"], row["to"]): row["direction"] for row in rows}


@pytest.mark.parametrize("seed", range(4))
def test_either_of_two_timestamps_may_be_the_child(seed):
    data = delays(seed)
    assert list(directions(data).values()) == ["not settled"] * 2
    learned = gbndsl.learn(data)
    assert set(learned.unsettled_arcs) == set(learned.network.arcs)
    assert learned.to_text().count("does not settle") == 2


@pytest.mark.parametrize("seed", range(6))
def test_the_earlier_of_two_timestamps_is_the_cause(seed):
    data, scores = delays(seed), []
    for names in permutations(data):
        first, last = (name for name in names if name != "Load")
        learned = gbndsl.learn({name: data[name] for name in names}, workers=1)
        assert set(learned.network.arcs) == {(first, last), ("Load", last)}
        assert len(learned.unsettled_arcs) == 2
        scores.append(learned.score)
    assert np.ptp(scores) < 1e-3


def chain(seed):
    steps = np.random.default_rng(seed).normal(size=(4, 500))
    return dict(zip("CADB", steps.cumsum(axis=0), strict=True))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("search", ["exact", "hc", "orders"])
@pytest.mark.parametrize("names", ["CADB", "BDAC"])
def test_a_chain_runs_along_the_columns(seed, search, names):
    data = chain(seed)
    found = directions({name: data[name] for name in names}, search=search)
    assert found == dict.fromkeys(pairwise(names), "not settled")


def test_a_starting_model_keeps_its_directions():
    data = chain(0)
    start = gbndsl.learn(dict(reversed(data.items()))).network
    assert set(directions(data, start=start)) == {("B", "D"), ("D", "A"), ("A", "C")}


@pytest.mark.parametrize("score", ["bic", "k2"])
def test_following_an_order_keeps_the_score_and_the_constraints(score):
    def colliders(arcs):
        pairs = combinations(range(7), 2)
        apart = [(a, b) for a, b in pairs if not (arcs[a, b] or arcs[b, a])]
        return [(a, b, c) for a, b in apart for c in range(7) if arcs[c, a] and arcs[c, b]]

    generator, turned = np.random.default_rng(0), 0
    data = linked_data(generator, (2,) * 7, 600)
    for _ in range(40):
        arcs = np.tri(7, k=-1, dtype=bool) & (generator.random((7, 7)) < generator.random())
        required, one_way = arcs & (generator.random((2, 7, 7)) < 0.1)
        allowed = Constraints.of(data).allowed & ~one_way.T
        problem = SearchProblem(data, Constraints(required, allowed, 6), score)
        found = following_order(problem, arcs, generator.permutation(7))
        assert dag_of(found).find_cycle() is None
        assert (required <= found).all() and (found <= allowed).all()
        lead = problem.scorer.graph(found) - problem.scorer.graph(arcs)
        assert abs(lead) < 1e-3
        if abs(lead) < 1e-9:
            assert colliders(found) == colliders(arcs)
        turned += (found != arcs).any()
    assert turned >= 10 or score == "k2"


def test_one_known_direction_gives_the_true_graph():
    found = directions(delays(0), require="Sent -> Got")
    assert found == {("Sent", "Got"): "imposed", ("Load", "Got"): "settled"}


@pytest.mark.parametrize("arrange", [list, reversed])
def test_over_a_short_span_the_data_tells_them_apart(arrange):
    found = directions(dict(arrange(delays(0, span=30).items())))
    assert found == {("Sent", "Got"): "settled", ("Load", "Got"): "settled"}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", ["Ack", "Told"])
def test_a_third_timestamp_settles_nothing(seed, name):
    data = delays(seed)
    data[name] = data["Got"] + np.random.default_rng(9).normal(size=2000)
    assert set(directions(data).values()) == {"not settled"}


def test_a_tie_leaves_the_rest_of_the_graph_settled():
    a, b, noise = np.random.default_rng(5).normal(size=(3, 2000))
    found = directions(delays(0) | {"A": a, "B": b, "C": a + b + noise})
    assert {arc for arc, word in found.items() if word == "settled"} == {("A", "C"), ("B", "C")}


def test_a_collider_of_weak_arcs_is_seldom_settled_wrongly():
    """The truth is a chain, which weak arcs make hard to tell from a collider."""
    colliders = wrong = 0
    for seed in range(60):
        a, b, c = np.random.default_rng(seed).normal(size=(3, 400))
        b += 0.2 * a
        found = directions({"A": a, "B": b, "C": c + 0.2 * b})
        colliders += set(found) == {("A", "B"), ("C", "B")}
        wrong += "settled" in found.values()
    assert wrong <= 2 and colliders >= 12
