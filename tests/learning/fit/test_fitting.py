from itertools import pairwise

import mpmath
import numpy as np
import pytest
from hypothesis import given

from gbndsl.core import limits
from gbndsl.core.dag import Dag
from gbndsl.core.diagnostics import GbnError
from gbndsl.inference import inference_for, rows_for
from gbndsl.io.tables.reader import read_dataset
from gbndsl.learning.fit.fitting import fit
from gbndsl.learning.learner import unfitted
from gbndsl.learning.search.problem import arcs_of
from gbndsl.model import Model
from gbndsl.model.entries import Entry, Kind
from tests.learning.fit.support import draws, structure
from tests.oracles.networks import generators, machine, random_discrete, random_gaussian
from tests.oracles.tables import dataset
from tests.support import CORPUS, expected_values


@pytest.mark.parametrize("expected", expected_values("data"))
def test_published_fits(expected):
    data = read_dataset(CORPUS / expected["files"][0])
    parents = [list(map(data.names.index, expected["dag"][name])) for name in data.names]
    if "fit" not in expected:
        blank = unfitted(data, arcs_of(Dag.from_parents(parents)))
        found = rows_for(fit(blank, data, prior=0).model).predict(data, np.empty(0, np.int64))
        assert found.log_likelihood.sum() == pytest.approx(expected["scores"]["loglik"], rel=1e-9)
        return
    model = fit(structure(parents, data.names), data).model
    for node, name in enumerate(data.names):
        theirs = expected["fit"][name]
        slopes = [theirs["coefficients"][parent] for parent in expected["dag"][name]]
        ours = (
            model.gaussian.intercepts[node],
            *model.gaussian.coefficients[model.dag.arcs_into(node)],
        )
        wanted = [theirs["intercept"], *slopes, theirs["variance"]]
        assert [*ours, model.gaussian.variances[node]] == pytest.approx(wanted, rel=1e-9)


@given(generators)
def test_regressions_and_errors_match_the_textbook_in_any_batches(generator):
    model = random_gaussian(generator)
    count = int(generator.choice([20, 700]))
    data = draws(model, count)
    cut = int(generator.integers(count))
    result = fit(model, [data.take(slice(cut)), data.take(slice(cut, None))])
    rows = {row["parameter"]: (row["estimate"], row["standard_error"]) for row in result.estimates}
    for node, name in enumerate(model.names):
        parents, child = model.dag.parents_of(node), data.columns[node]
        design = np.column_stack([np.ones(count), *(data.columns[each] for each in parents)])
        slopes, (squares,), *_ = np.linalg.lstsq(design, child)
        freedom = count - len(slopes)
        variance = squares / freedom
        errors = np.sqrt(variance * np.diag(np.linalg.inv(design.T @ design)))
        wanted = {
            f"arc G{p} -> {name}": (slopes[at], errors[at]) for at, p in enumerate(parents, 1)
        }
        if model.gaussian.by_mean[node]:
            wanted[f"mean {name}"] = child.mean(), child.std(ddof=1) / count**0.5
        else:
            wanted[f"intercept {name}"] = slopes[0], errors[0]
        if model.gaussian.by_sd[node]:
            wanted[f"sd {name}"] = variance**0.5, (variance / 2 / freedom) ** 0.5
        else:
            wanted[f"variance {name}"] = variance, variance * (2 / freedom) ** 0.5
        for label, pair in wanted.items():
            assert rows.pop(label) == pytest.approx(pair, rel=1e-7)
        assert result.model.gaussian.intercepts[node] == pytest.approx(slopes[0], rel=1e-7)
    assert not rows


@pytest.mark.parametrize(
    ("offset", "scale", "gap", "noise"),
    [(1e9, 1, 1, 1), (0, 1e140, 1, 1), (0, 1e-140, 1, 1), (5, 1, 1e-5, 1), (5, 1, 1, 1e-8)],
)
def test_offsets_scales_and_near_collinearity_cost_few_digits(offset, scale, gap, noise):
    first, second, third = np.random.default_rng(1).normal(size=(3, 600))
    a, b = offset + first, (first + gap * second) * scale
    child = 2 * a - b / scale + noise * third
    model = structure([[], [], [0, 1]])
    fitted = fit(model, dataset(model, [a, b, child])).model
    with mpmath.workdps(60):
        design = mpmath.matrix([[1, x, mpmath.mpf(y) / scale] for x, y in zip(a, b, strict=True)])
        target = mpmath.matrix(child.tolist())
        slopes = mpmath.lu_solve(design.T * design, design.T * target)
        variance = mpmath.norm(design * slopes - target) ** 2 / 597
    np.testing.assert_allclose(
        fitted.gaussian.coefficients, [float(slopes[1]), float(slopes[2]) / scale], 1e-9
    )
    assert fitted.gaussian.variances[2] == pytest.approx(float(variance), rel=1e-7, abs=0)


def test_an_exact_function_has_the_variance_zero():
    a = np.random.default_rng(0).normal(size=900)
    model = structure([[], [0]])
    fitted = fit(model, dataset(model, [a, 0.1 * a + 3])).model
    assert (fitted.gaussian.variances[1], fitted.gaussian.coefficients[0]) == (
        0,
        pytest.approx(0.1),
    )


def test_fixed_numbers_stay_and_the_rest_make_up_for_them():
    model, data = machine(), draws(machine(), 200)
    fixed = {Entry(Kind.ARC, 3, 0), Entry(Kind.MEAN, 4), Entry(Kind.VARIANCE, 6)}
    result = fit(model, data, fixed=fixed)
    fitted, x = result.model, np.array(data.columns)
    assert (
        fitted.gaussian.coefficients[0],
        fitted.gaussian.locations[4],
        fitted.gaussian.spreads[6],
    ) == (1, 4, 2)
    assert fitted.gaussian.coefficients[1] == pytest.approx(np.polyfit(x[1], x[3] - x[0], 1)[0])
    slopes, (squares,), *_ = np.linalg.lstsq(x[1:3].T - x[1:3].mean(axis=1), x[4] - 4)
    assert [*fitted.gaussian.coefficients[2:4], fitted.gaussian.variances[4]] == pytest.approx(
        [*slopes, squares / 198]
    )
    assert fitted.gaussian.intercepts[5] == pytest.approx(
        fit(model, data).model.gaussian.intercepts[5]
    )
    assert len(result.estimates) == 21 - 3


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ([[1, 2, 3, 5], [3, 5, 7, 11], [1, 0, 1, 4]], "b is a linear function of a"),
        ([[0.1] * 4, [3, 5, 7, 11], [1, 0, 1, 4]], "a is constant"),
        ([[1, 2, 3], [3, 5, 8], [1, 0, 1]], "c has 4 numbers to estimate, but a value in only 3"),
        ([[1e200, 2, 3, 5], [3, 5, 7, 9], [1, 0, 1, 4]], "a are beyond the range"),
        ([[], [], []], "no rows"),
        ([[np.nan] * 4, [3, 5, 7, 11], [1, 0, 1, 4]], "no row has a value for a"),
    ],
)
def test_data_that_cannot_settle_the_numbers(columns, message):
    model = structure([[], [], [0, 1]])
    with pytest.raises(GbnError, match=message):
        fit(model, dataset(model, columns))


def test_a_search_may_ask_for_collinear_parents_to_be_dropped():
    model = structure([[], [], [0, 1]])
    data = dataset(model, [[1, 2, 3, 5], [3, 5, 7, 11], [1, 0, 1, 4]])
    slope = np.polyfit(data.columns[0], data.columns[2], 1)[0]
    assert fit(model, data, strict=False).model.gaussian.coefficients == pytest.approx([slope, 0])


@given(generators)
def test_tables_are_counts_with_the_prior(generator):
    model, prior = random_discrete(generator), float(generator.choice([0, 1, 7]))
    data = draws(model, 30)
    fitted = fit(model, data, prior=prior).model
    for node in range(len(model)):
        counts = np.zeros(model.discrete.table(node).shape)
        np.add.at(counts, tuple(data.columns[n] for n in [*model.dag.parents_of(node), node]), 1)
        reached = counts.any(axis=-1, keepdims=True)
        counts = np.where(reached, counts + prior / counts.size, model.discrete.table(node))
        np.testing.assert_allclose(
            fitted.discrete.table(node), counts / counts.sum(-1, keepdims=True)
        )


def test_the_default_prior_keeps_kl_finite():
    model = random_discrete(np.random.default_rng(3), 6)
    data = draws(model, 3)
    assert inference_for(model).kl(fit(model, data).model).value < np.inf
    assert inference_for(model).kl(fit(model, data, prior=0).model).value == np.inf


def test_a_table_too_large_is_refused(monkeypatch):
    model = random_discrete(np.random.default_rng(3), 6)
    data = draws(model, 3)
    monkeypatch.setattr(limits, "TABLE_CELLS", 3)
    with pytest.raises(GbnError, match="would have"):
        fit(model, data)


@pytest.mark.parametrize(
    ("model", "count"), [(machine(), 40), (random_discrete(np.random.default_rng(3), 6), 400)]
)
def test_the_noise_that_is_reported_is_the_noise_that_repeated_fits_show(model, count):
    fits = [fit(model, draws(model, count, seed)) for seed in range(200)]
    pairs = pairwise(fits)
    shown = (
        [inference_for(model).kl(each.model).value for each in fits],
        [inference_for(one.model).kl(other.model).value for one, other in pairs],
    )
    for which, values in enumerate(shown):
        spreads = [each.noise[which] for each in fits[:10]]
        assert np.mean([each.mean for each in spreads]) == pytest.approx(np.mean(values), rel=0.15)
        assert 0.88 < np.mean(values < np.mean([each.bound for each in spreads])) < 0.995


@pytest.mark.parametrize("parent", range(3))
def test_any_one_arc_may_be_fixed(parent):
    x, free = np.random.default_rng(0).normal(size=(4, 30)), np.arange(3) != parent
    blank = structure([[], [], [], [0, 1, 2]])
    model = Model.of(blank.gaussian.replace(coefficients=np.full(3, 0.5)))
    found = fit(model, dataset(model, x), fixed={Entry(Kind.ARC, 3, parent)}).model.gaussian
    slopes = np.linalg.lstsq(np.column_stack([*x[:3][free], np.ones(30)]), x[3] - x[parent] / 2)[0]
    assert found.coefficients == pytest.approx(np.insert(slopes[:2], parent, 0.5))


def test_a_variance_that_underflows_is_refused():
    a, noise = np.random.default_rng(0).normal(size=(2, 30))
    model = structure([[], [0]])
    with pytest.raises(GbnError, match="b are beyond the range"):
        fit(model, dataset(model, [a, 1e-150 * (a + 1e-9 * noise)]))
