import copy
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from pytest import approx

import gbndsl
from gbndsl.analysis import pruning as knapsack
from gbndsl.app.api.networks import network_of
from tests.analysis.queries.support import CLINIC, MACHINE, PATIENTS
from tests.oracles.edits import Text, normal_kl
from tests.oracles.networks import generators, random_gaussian
from tests.oracles.separation import pieces


def removed(answer):
    return [(row["from"], row["to"]) for row in answer.rows]


def dense_cost(text, arcs, refit):
    pruned = copy.deepcopy(text)
    if refit:
        pruned.refit({c: [p for p in text.parents(c) if (p, c) not in arcs] for _, c in arcs})
    else:
        pruned.arcs = {arc: value for arc, value in text.arcs.items() if arc not in arcs}
    return normal_kl(text.moments(), pruned.moments())


def test_the_machine_kept_connected_loses_one_arc_under_one_nat():
    answer = gbndsl.prune(gbndsl.loads(MACHINE), 1, keep_connected=True)
    assert (removed(answer), answer.value) == ([("X2", "X5")], approx(0.5))


@settings(max_examples=60)
@given(generators)
def test_no_larger_set_of_arcs_fits_the_budget(generator):
    model = random_gaussian(generator, 5)
    text, budget = Text(model), float(generator.choice([0.1, 0.5, 2, 10]))
    refit, connected = (generator.random(2) < 0.4).tolist()
    answer = gbndsl.prune(network_of(model), budget, refit=refit, keep_connected=connected)
    gone = [(model.index[parent], model.index[child]) for parent, child in removed(answer)]

    def is_allowed(arcs):
        return not connected or pieces(5, set(text.arcs) - set(arcs)) == pieces(5, text.arcs)

    assert is_allowed(gone)
    assert budget >= answer.value == approx(dense_cost(text, gone, refit), abs=1e-9)
    for size in range(len(gone) + 1, len(text.arcs) + 1):
        for arcs in filter(is_allowed, combinations(text.arcs, size)):
            assert dense_cost(text, arcs, refit) > budget


TWINS = """
node A { mean = 0, sd = 1 }
node B { mean = 0, sd = 0.01 }
node Y { mean = 0, sd = 1 }
arc A -> B = 1
arc A -> Y = 5
"""


def test_arcs_that_cancel_go_together():
    answer = gbndsl.prune(gbndsl.loads(TWINS + "arc B -> Y = -5"), 0.01)
    assert sorted(removed(answer)) == [("A", "Y"), ("B", "Y")]


def test_arcs_that_stand_in_for_each_other_do_not_both_go():
    others = "".join(f"node N{n} {{ mean = 0, sd = 1 }}\narc N{n} -> Y = 0.06\n" for n in range(40))
    answer = gbndsl.prune(gbndsl.loads(TWINS + "arc B -> Y = 5\n" + others), 0.2, refit=True)
    assert len(answer.rows) == 41 and answer.value <= 0.2


def test_a_budget_of_zero_removes_only_arcs_that_do_nothing():
    answer = gbndsl.prune(gbndsl.loads(MACHINE + "arc X1 -> X7 = 0"), 0)
    assert (removed(answer), answer.value) == ([("X1", "X7")], 0)


@pytest.mark.parametrize("refit", [False, True])
def test_an_exact_node_keeps_its_arcs(refit):
    text = MACHINE + "node Y { mean = 0, sd = 0 }\narc X1 -> Y = 1\narc X2 -> Y = 1"
    network = gbndsl.prune(gbndsl.loads(text), 1e6, refit=refit).network
    assert network.arcs == [("X1", "Y"), ("X2", "Y")]


def test_tables_are_always_refitted():
    answer = gbndsl.prune(gbndsl.loads(CLINIC), 0.03)
    assert removed(answer) == [("Asia", "Tuberculosis"), ("Smoker", "Cancer")]
    assert answer.network.table("Cancer") == approx([0.055, 0.945])
    assert answer.value == approx(sum(row["kl_alone"] for row in answer.rows))


def test_a_wide_noisy_node_keeps_related_causes_while_the_rest_is_pruned():
    causes = [f"C{number}" for number in range(50)]
    rows = "{ a: 0.1, 0.9\n b: 0.9, 0.1 }"
    text = CLINIC + "node R [a, b] { 0.5, 0.5 }\n"
    text += "".join(f"node {cause} [on, off] given R {rows}\n" for cause in causes)
    links = ", ".join(f"{cause} = on: 0.01" for cause in causes)
    text += f"node E [on, off] given {', '.join(causes)} noisy_or(on) {{ {links} }}"
    answer = gbndsl.prune(gbndsl.loads(text), 0.03)
    assert removed(answer) == [("Asia", "Tuberculosis"), ("Smoker", "Cancer")]
    assert answer.notes[0].endswith("a large table of E.")


@pytest.mark.parametrize("refit", [False, True])
def test_a_mixed_network(refit):
    spec = gbndsl.loads(PATIENTS)
    answer = gbndsl.prune(spec, 0.3, refit=refit)
    assert {("Sex", "Pressure"), ("Smoker", "Pressure")} <= set(removed(answer))
    assert 0.3 >= answer.value == approx(gbndsl.kl(spec, answer.network).value)


@settings(max_examples=30)
@given(generators)
def test_tables_beside_a_gaussian_network_change_nothing_in_its_pruning(generator):
    alone = network_of(random_gaussian(generator, 7))
    beside = gbndsl.loads("node Coin [h, t] { 0.5, 0.5 }\n" + alone.to_text())
    budget = float(generator.choice([0.5, 2, 10]))
    assert removed(gbndsl.prune(beside, budget)) == removed(gbndsl.prune(alone, budget))


@given(generators)
def test_pricing_is_within_one_group_of_the_exact_knapsack(generator):
    menus = [[0, *generator.random(generator.integers(1, 4)).cumsum()] for _ in range(12)]
    exact, priced = knapsack.frontier(menus), knapsack.frontier_by_price(menus)
    for count, cost in enumerate(exact.costs):
        sizes = exact.taken(count)
        assert sizes.sum() == priced.taken(count).sum() == count
        assert cost == approx(sum(menu[size] for menu, size in zip(menus, sizes, strict=True)))
    assert np.all(priced.costs <= exact.costs + 1e-12)
    assert np.all(exact.costs[:-2] <= priced.costs[2:] + 1e-12)


@pytest.mark.parametrize("budget", [-1, np.nan, np.inf])
def test_a_senseless_budget_is_refused(budget):
    with pytest.raises(gbndsl.GbnError, match="budget"):
        gbndsl.prune(gbndsl.loads(MACHINE), budget)
