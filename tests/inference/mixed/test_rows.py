import math

import numpy as np
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose

import gbndsl
from gbndsl.inference import rows_for
from gbndsl.model import Evidence
from gbndsl.model.dataset import MISSING_STATE, DataSet
from tests.inference.mixed.support import CLAIMS, pairs
from tests.oracles.mixed import Enumeration, random_evidence, random_mixed
from tests.oracles.networks import generators


def dataset(model, **given):
    count, states = len(next(iter(given.values()))), tuple(map(model.states_of, range(len(model))))
    columns = [
        np.array(
            given.get(name, [MISSING_STATE if own else math.nan] * count),
            np.int32 if own else float,
        )
        for name, own in zip(model.names, states, strict=True)
    ]
    return DataSet(model.names, states, tuple(columns))


@settings(max_examples=15)
@given(generators)
def test_draws_follow_the_posterior(generator):
    model, count = random_mixed(generator), 3000
    evidence = random_evidence(generator, model)
    truth, columns = (
        Enumeration(model, evidence),
        rows_for(model).sample(count, evidence, generator).columns,
    )
    state, nodes = int(model.discrete_nodes[0]), model.gaussian_nodes
    chances = truth.table([state])
    assert_allclose(np.bincount(columns[state], minlength=len(chances)) / count, chances, atol=0.04)
    rows = columns[state] == chances.argmax()
    mean, covariance = truth.moments(nodes, {state: chances.argmax()})
    values, sds = (
        np.array([columns[node][rows] for node in nodes]),
        abs(covariance.diagonal()) ** 0.5 + 1e-6,
    )
    assert (abs(values.mean(axis=1) - mean) < 5 * sds / rows.sum() ** 0.5).all()
    assert (abs(np.cov(values) - covariance) < 0.25 * np.outer(sds, sds)).all()


@settings(max_examples=20)
@given(generators)
def test_predictions_agree_with_enumeration(generator):
    model = random_mixed(generator)
    data = rows_for(model).sample(4, Evidence(), generator)
    present = generator.random((len(model), 4)) < 0.6
    for column, states, kept in zip(data.columns, data.states, present, strict=True):
        column[~kept] = MISSING_STATE if states else math.nan
    targets = generator.permutation(len(model))[:2]
    found = rows_for(model).predict(data, targets)
    for row in range(4):
        cells = {int(node): data.columns[node][row] for node in np.flatnonzero(present[:, row])}
        assert found.log_likelihood[row] == pytest.approx(
            Enumeration(model, Evidence(cells)).log_evidence
        )
        truth = Enumeration(model, Evidence({n: x for n, x in cells.items() if n not in targets}))
        for node, posteriors in zip(targets, found.posteriors, strict=True):
            expected = (
                truth.table([node]) if data.states[node] else np.append(*truth.moments([node]))
            )
            assert_allclose(posteriors[row], expected, rtol=1e-9, atol=1e-11)


def test_rows_with_point_masses_and_impossible_rows():
    model = gbndsl.loads(CLAIMS + "node Other { mean = 3, sd = 1 }").network.model
    data = dataset(model, Cost=[0, 0.001, math.nan, 5], Claim=[-1, -1, -1, 0])
    claim = rows_for(model).predict(data, np.array([0]))
    assert_allclose(claim.posteriors[0], [[1, 0], [0, 1], [0.9, 0.1], [0, 1]])
    assert claim.log_likelihood[[0, 3]] == pytest.approx([math.log(0.9), -math.inf])
    other = rows_for(model).predict(data, np.array([2])).posteriors[0]
    assert_allclose(other, [[3, 1], [3, 1], [3, 1], [math.nan, math.nan]])
    drawn = rows_for(model).sample(50, Evidence({1: 0.0}), np.random.default_rng(0))
    assert not drawn.columns[0].any()


def test_a_row_with_many_missing_switches_is_solved_in_blocks():
    model = gbndsl.loads(pairs(30)).network.model
    data = dataset(model, **{f"R{at}": [1.0, 2.0] for at in range(30)})
    odds = 3 * math.exp(2)
    found = rows_for(model).predict(data, np.array([model.index["S4"]]))
    assert_allclose(found.posteriors[0][:, 1], [0.75, odds / (1 + odds)])


@pytest.mark.parametrize("outlier", [0, 1e9, 1e60])
def test_an_outlier_in_an_unconnected_node_leaves_predictions_alone(outlier):
    text = "node S [a, b] { 0.5, 0.5 }\nnode K { mean = 0, sd = 1 }\n"
    text += "node X given S {\n a: mean = 0, sd = 1\n b: mean = 1, sd = 1\n}"
    model = gbndsl.loads(text).program.model
    found = rows_for(model).predict(dataset(model, X=[2], K=[outlier]), np.array([0]))
    assert found.posteriors[0][0, 0] == pytest.approx(1 / (1 + math.exp(1.5)))
    wanted = math.log((math.exp(-2) + math.exp(-0.5)) / (4 * math.pi)) - outlier**2 / 2
    assert found.log_likelihood[0] == pytest.approx(wanted)
