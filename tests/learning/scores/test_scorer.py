import json
import math
import pickle

import numpy as np
import pytest
from hypothesis import given, settings

from gbndsl.core import kernels
from gbndsl.core.diagnostics import GbnError
from gbndsl.io.tables.reader import read_dataset
from gbndsl.learning.scores.scorer import FamilyScorer, family_score
from tests.oracles.networks import generators
from tests.oracles.structures import bge, linked_data, regression_bic, table_score
from tests.support import CORPUS, expected_values, needs_corpus


def family(scorer, child, parents):
    marks = np.isin(np.arange(scorer.size), parents)
    return scorer.families(np.array([child]), marks[None])[0]


@pytest.mark.parametrize("expected", expected_values("data"))
def test_scores_match_the_corpus(expected):
    data = read_dataset(CORPUS / expected["files"][0])

    def score(dag, *arguments):
        arcs = [[parent in dag[child] for parent in data.names] for child in data.names]
        return FamilyScorer(data, *arguments).graph(np.array(arcs))

    keys = {"bic": ["bic"], "bde": ["bdeu", 10], "k2": ["k2"]}
    keys["bic-g_ml_variance"] = ["bic"]
    wanted = {key: value for key, value in expected["scores"].items() if key in keys}
    found = {key: score(expected["dag"], *keys[key]) for key in wanted}
    assert found
    assert found == pytest.approx(wanted, rel=1e-9)
    climbed = expected["search"]["hc"]
    assert score(climbed["dag"]) == pytest.approx(
        climbed.get("score_ml_variance", climbed["score"]), rel=1e-9
    )


@needs_corpus
@pytest.mark.parametrize("name", ["mathmarks", "gaussian.test"])
def test_bge_is_bnlearns_with_a_prior_in_each_columns_units(name):
    expected = json.loads((CORPUS / "expected" / "data" / f"{name}.json").read_text())
    data = read_dataset(CORPUS / expected["files"][0])
    arcs = np.array([np.isin(data.names, expected["dag"][child]) for child in data.names])

    def total(scales):
        families = enumerate(map(np.flatnonzero, arcs))
        return sum(bge(data.columns, child, parents, scales) for child, parents in families)

    assert total(np.ones(len(arcs))) == pytest.approx(expected["scores"]["bge"], rel=1e-9)
    wanted = total(np.var(data.columns, axis=1, ddof=1))
    assert FamilyScorer(data, "bge").graph(arcs) == pytest.approx(wanted, rel=1e-9)


@pytest.mark.parametrize(
    ("score", "prior"),
    [
        ("bic", None),
        ("predictive", None),
        ("bdeu", None),
        ("bdeu", 7.5),
        ("k2", None),
        ("dpsm", None),
    ],
)
@pytest.mark.parametrize("sizes", [(2, 3, 1, 4), (2, 70, 3, 2), (2, 3, 2, 2, *[4] * 28)])
def test_table_scores_agree_with_plain_counting(kernel_mode, score, prior, sizes):
    data = linked_data(np.random.default_rng(1), sizes, rows=150)
    scorer = FamilyScorer(data, score, prior)
    for child, parents in [(0, []), (1, [0]), (0, [1, 3]), (3, [0, 1, 2]), (2, [3])]:
        wanted = table_score(data, child, parents, score, prior)
        assert family(scorer, child, parents) == pytest.approx(wanted, rel=1e-12, abs=1e-10)


def test_regression_scores_agree_with_least_squares(kernel_mode):
    data = linked_data(np.random.default_rng(2), (2, 0, 3, 0, 0), rows=200)
    scorer = FamilyScorer(data)
    for parents in [[], [1], [1, 3], [0], [0, 1], [0, 1, 2, 3]]:
        assert family(scorer, 4, parents) == pytest.approx(regression_bic(data, 4, parents))
    assert family(scorer, 2, [0]) == pytest.approx(table_score(data, 2, [0], "bic"))
    assert family(scorer, 2, [1]) == -math.inf


@pytest.mark.parametrize(("sizes", "score"), [((2, 3, 2, 3), "bdeu"), ((2, 0, 0, 3), "bic")])
def test_both_kernel_modes_give_the_same_bits(monkeypatch, sizes, score):
    data, found = linked_data(np.random.default_rng(3), sizes), []
    for mode in ("interpreted", "compiled"):
        monkeypatch.setattr(kernels, "interpreted", mode == "interpreted")
        found.append(FamilyScorer(data, score).toggled(np.arange(4), np.tri(4, k=-1, dtype=bool)))
    np.testing.assert_array_equal(*found)


@settings(max_examples=15)
@given(generators)
def test_cached_and_fresh_scores_agree(generator):
    data = linked_data(generator, generator.choice([0, 2, 3], 4), rows=40)
    arcs = (generator.random((4, 4)) < 0.4) & ~np.eye(4, dtype=bool)
    scorer = FamilyScorer(data)
    first = scorer.toggled(np.arange(4), arcs)
    np.testing.assert_array_equal(scorer.toggled(np.arange(4), arcs), first)
    fresh = pickle.loads(pickle.dumps(scorer))
    for child, parent in np.argwhere(~np.eye(4, dtype=bool)):
        parents = np.flatnonzero(arcs[child] ^ (np.arange(4) == parent))
        assert family(fresh, child, parents) == first[child, parent]


@pytest.mark.parametrize(("sizes", "score"), [((2, 3), "bdeu"), ((0, 0), "bic"), ((0, 0), "bge")])
def test_equivalent_graphs_score_alike(sizes, score):
    scorer = FamilyScorer(linked_data(np.random.default_rng(4), sizes), score, None)
    arcs = np.tri(2, k=-1, dtype=bool)
    assert scorer.graph(arcs) == pytest.approx(scorer.graph(arcs.T), rel=1e-12)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
@pytest.mark.parametrize("score", ["bic", "bge"])
def test_units_shift_a_score_and_never_overflow(unit, score):
    data = linked_data(np.random.default_rng(5), (0, 0))
    scaled = data._replace(columns=tuple(unit * column for column in data.columns))
    wanted = family(FamilyScorer(data, score), 1, [0]) - data.row_count * math.log(unit)
    assert family(FamilyScorer(scaled, score), 1, [0]) == pytest.approx(wanted, rel=1e-12)


def test_collinear_parents_have_no_score():
    data = linked_data(np.random.default_rng(6), (0, 0, 0))
    first, _, last = data.columns
    scorer = FamilyScorer(data._replace(columns=(first, 2 * first + 1, last)))
    assert family(scorer, 2, [0, 1]) == -math.inf
    assert family(scorer, 1, []) < family(scorer, 1, [0]) < math.inf


def test_a_tie_in_a_tiny_group_does_not_buy_an_arc():
    data = linked_data(np.random.default_rng(7), (2, 0))
    ages = np.round(data.columns[1])
    ages[:2] = np.median(ages)
    scorer = FamilyScorer(data._replace(columns=((np.arange(80) < 2).astype(np.int32), ages)))
    assert family(scorer, 1, [0]) < family(scorer, 1, []) + 3


def test_a_score_must_suit_the_data():
    with pytest.raises(GbnError, match="k2 does not apply to mixed data"):
        FamilyScorer(linked_data(np.random.default_rng(8), (2, 0)), "k2")


def test_no_two_families_share_a_cached_score():
    data = linked_data(np.random.default_rng(9), (0,) * 6, rows=30)
    scorer = FamilyScorer(data)
    for child in range(6):
        for subset in range(64):
            parents = [node for node in range(6) if subset >> node & 1]
            if child not in parents:
                wanted = regression_bic(data, child, parents)
                assert family(scorer, child, parents) == pytest.approx(wanted)


def test_a_stack_of_graphs_scores_as_each_alone():
    scorer = FamilyScorer(linked_data(np.random.default_rng(10), (2, 3, 2)))
    stack = np.array([np.tri(3, k=-1), np.zeros((3, 3)), np.eye(3, k=1)], dtype=bool)
    assert scorer.graphs(stack) == pytest.approx([scorer.graph(arcs) for arcs in stack])


def test_a_table_may_have_17_parents_and_no_more():
    data = linked_data(np.random.default_rng(11), (2, 2, 2, *[1] * 28), rows=150)
    scorer, parents = FamilyScorer(data), list(range(1, 18))
    assert family(scorer, 0, parents) == pytest.approx(table_score(data, 0, parents, "bic"))
    assert family(scorer, 0, [*parents, 18]) == -math.inf


@pytest.mark.parametrize(("first", "second"), [(1, 2), (2, 1), (2, 3), (0, 1)])
def test_two_toggles_at_once_score_the_family_that_they_leave(first, second):
    data = linked_data(np.random.default_rng(12), (0,) * 5, rows=30)
    space, row = FamilyScorer(data).workspace, np.array([2, 1, 0])
    for toggles in ((first, -1), (first, second)):
        wanted = regression_bic(data, 4, sorted(({0, 1} ^ set(toggles)) - {-1}))
        assert family_score(space, 4, row, *toggles) == pytest.approx(wanted)
