"""An arc is called settled only if no graph that fits as well disagrees."""

import numpy as np
import pytest

import gbndsl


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


def test_one_known_direction_gives_the_true_graph():
    found = directions(delays(0), require="Sent -> Got")
    assert found == {("Sent", "Got"): "imposed", ("Load", "Got"): "settled"}


def test_over_a_short_span_the_data_tells_them_apart():
    found = directions(delays(0, span=30))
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
