import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import expit, logsumexp
from scipy.stats import norm

import gbndsl
from gbndsl.core import limits
from gbndsl.core.diagnostics import GbnError
from gbndsl.inference import inference_for
from gbndsl.learning.fit.fitting import fit
from gbndsl.model import Model
from tests.learning.fit.support import draws
from tests.oracles.networks import machine, random_discrete
from tests.oracles.tables import dataset, with_holes
from tests.support import SPECS


@pytest.mark.parametrize(
    "build",
    [
        machine,
        lambda: random_discrete(np.random.default_rng(3), 6),
        lambda: gbndsl.load(SPECS / "diagnosis.gbn").network.model,
    ],
)
def test_a_network_is_recovered_with_a_fifth_of_its_cells_missing(build):
    model = build()
    data = with_holes(draws(model, 4000), np.random.default_rng(1))
    with limits.memory_limit(3_200_000):  # so that the rows are completed in several chunks
        result = fit(model, data)
    assert (result.row_count, result.converged) == (4000, True)
    assert inference_for(model).kl(result.model).value < result.noise.from_truth.bound < 0.03


def test_missing_at_random_is_not_biased_as_dropping_rows_would_be():
    """With only the child ever missing, the answer has a closed form."""
    model = gbndsl.loads(
        "node A {mean=0, sd=1}\nnode B {mean=0, sd=1}\narc A -> B = 2"
    ).program.model
    a, b = draws(model, 300).columns
    seen = a < 0.5
    fitted = fit(model, dataset(model, [a, np.where(seen, b, np.nan)])).model
    (slope, intercept), (squares,), *_ = np.polyfit(a[seen], b[seen], 1, full=True)
    expected = [a.mean(), intercept + slope * a.mean(), slope, squares / (seen.sum() - 2)]
    found = [*fitted.gaussian.means, fitted.gaussian.coefficients[0], fitted.gaussian.variances[1]]
    assert found == pytest.approx(expected, abs=2e-4)


def test_a_table_with_only_its_child_missing_is_the_table_of_the_other_rows():
    spec = gbndsl.loads("node A [x, y] { 0.5, 0.5 }\nnode B [x, y] given A { else: 0.5, 0.5 }")
    data = {"A": list("xxxxxxxxyy"), "B": [*"xxxy", *[None] * 4, *"xy"]}
    table = gbndsl.fit(spec, data, prior=0).network.table("B")
    assert table[0] == pytest.approx([0.75, 0.25], abs=1e-3)


def test_an_exact_function_is_found_with_cells_missing():
    model = Model.of(machine().gaussian.replace(spreads=[1, 1, 2, 0, 4, 1, 2]))
    result = fit(model, with_holes(draws(model, 200), np.random.default_rng(1), 0.05))
    assert (result.converged, result.model.gaussian.variances[3]) == (True, 0)
    assert result.model.gaussian.coefficients[:2] == pytest.approx([1, 2], rel=1e-9)


def test_an_idle_parent_of_an_exact_function_is_not_solved_for():
    generator = np.random.default_rng(7)
    a, b, c = generator.normal(1000, 2, (3, 200))
    whole = {"a": a, "b": b, "c": c / 20 + a, "total": 0.3 * a + 0.7 * b}
    data = {key: np.where(generator.random(200) < 0.15, np.nan, x) for key, x in whole.items()}
    text = "".join(f"node {name} {{ mean = 0, sd = 1 }}\n" for name in data)
    text += "arc a -> c = 1\narc a -> total = 1\narc b -> total = 1\n"
    without, idle = (
        gbndsl.fit(gbndsl.loads(text + more), data).network for more in ("", "arc c -> total = 1")
    )
    assert idle.variances == pytest.approx(without.variances, rel=1e-3)


def test_awkward_columns_with_cells_missing():
    model, generator = machine(), np.random.default_rng(1)
    whole = np.array(draws(model, 100).columns)
    holes = np.where(generator.random(whole.shape) < 0.1, np.nan, 0.0)
    usual = fit(model, dataset(model, whole + holes)).model.gaussian.variances
    units = np.resize([1e100, 1e-100], 7)
    scaled = fit(model, dataset(model, (whole + holes) * units[:, None])).model
    assert scaled.gaussian.variances / units**2 == pytest.approx(usual)
    constant = fit(model, dataset(model, np.vstack([whole[:6], np.full(100, 0.3)]) + holes)).model
    assert (constant.gaussian.coefficients[6], constant.gaussian.variances[6]) == (
        0,
        pytest.approx(1e-6),
    )
    assert constant.gaussian.variances[:5] == pytest.approx(usual[:5], rel=0.2)
    for unit in 1e200, 1e-200:
        with pytest.raises(GbnError, match="beyond the range"):
            fit(model, dataset(model, (whole + holes) * unit))
    whole[1] = 2 * whole[0]
    with pytest.raises(GbnError, match="X2 is a linear function of X1"):
        fit(model, dataset(model, whole + holes))


NOISY = """
node A [no, yes] { 0.6, 0.4 }
node B [no, yes] { 0.7, 0.3 }
node E [no, yes] given A, B noisy_or(yes) {
  A = yes: 0.7
  B = yes: 0.4
  leak: 0.1
}
"""


@pytest.mark.parametrize("share", [0, 0.25])
def test_links_maximise_the_likelihood(share):
    model = gbndsl.loads(NOISY).program.model
    data = with_holes(draws(model, 600), np.random.default_rng(1), share)
    cases = np.array(list(itertools.product((0, 1), repeat=3)))
    cells = np.array(data.columns).T[:, None]
    fits = ((cells == cases) | (cells < 0)).all(axis=2)

    def cost(numbers):
        a, b, from_a, from_b, leak = numbers
        effect = 1 - (1 - leak) * (1 - from_a * cases[:, 0]) * (1 - from_b * cases[:, 1])
        chances = np.column_stack([np.full(8, a), np.full(8, b), effect])
        return -np.log(fits @ np.where(cases, chances, 1 - chances).prod(axis=1)).sum()

    best = expit(minimize(lambda logits: cost(expit(logits)), np.zeros(5)).x)
    rows = [row for row in fit(model, data, prior=0).estimates if "= no" not in row["parameter"]]
    assert [row["estimate"] for row in rows] == pytest.approx(best, abs=2e-4)
    if not share:
        steps = 1e-4 * np.eye(5)
        curvature = [
            [
                cost(best + u + v) - cost(best + u - v) - cost(best - u + v) + cost(best - u - v)
                for u in steps
            ]
            for v in steps
        ]
        errors = np.sqrt(np.diag(np.linalg.inv(np.array(curvature) / 4e-8)))
        assert [row["standard_error"] for row in rows] == pytest.approx(errors, rel=0.1)


@pytest.mark.parametrize("other", ["no", None])
def test_a_case_that_no_link_explains_is_an_error(other):
    spec = gbndsl.loads(NOISY.replace("leak: 0.1", "").replace("B = yes: 0.4", ""))
    with pytest.raises(GbnError, match="leak"):
        gbndsl.fit(spec, {"A": ["no", "yes"], "B": [other, "yes"], "E": ["yes", "no"]})


MIXED = """
node S [a, b] { 0.5, 0.5 }
node X { intercept = 0, sd = 1 }
node Y given S {
  %s
}
arc X -> Y %s
"""
BY_ROW = "a: intercept = 0, sd = 1\n  b: intercept = 0, sd = 1"
ONE_SD = "sd = 1\n  a: intercept = 0\n  b: intercept = 0"


def mixed_rows(count):
    generator = np.random.default_rng(2)
    s, x = (generator.random(count) < 0.3).astype(int), generator.normal(1, 2, count)
    return s, x, 3 * s + (1 - s / 2) * x + (1 + s) * generator.normal(size=count)


def fit_mixed(body, arc, s, x, y):
    fitted = gbndsl.fit(gbndsl.loads(MIXED % (body, arc)), {"S": s, "X": x, "Y": y}, prior=0)
    return fitted, fitted.network.model.switches[1]


def test_a_number_written_once_is_fitted_once():
    s, x, y = mixed_rows(200)
    labels, design = np.array(["a", "b"])[s], np.column_stack([1 - s, s, x])
    fitted, switch = fit_mixed(ONE_SD, "= 1", labels, x, y)
    slopes, (squares,), *_ = np.linalg.lstsq(design, y)
    assert [*switch.intercepts, *switch.coefficients[:, 0]] == pytest.approx(slopes[[0, 1, 2, 2]])
    assert switch.spreads == pytest.approx([(squares / 197) ** 0.5] * 2)
    errors = np.sqrt(np.diag(np.linalg.inv(design.T @ design)) * squares / 197)
    found = {row["parameter"]: row["standard_error"] for row in fitted.rows}
    names = "intercept Y [S = a]", "intercept Y [S = b]", "arc X -> Y"
    assert [found[name] for name in names] == pytest.approx(errors)
    assert fitted.to_text().count("sd =") == 2

    _, switch = fit_mixed(BY_ROW, "= 1", labels, x, y)
    weights = 1 / switch.spreads[s]
    slopes = np.linalg.lstsq(design * weights[:, None], y * weights)[0]
    assert [*switch.intercepts, *switch.coefficients[:, 0]] == pytest.approx(slopes[[0, 1, 2, 2]])


def test_a_row_with_too_little_data_takes_the_overall_regression():
    _, x, y = mixed_rows(50)
    fitted, switch = fit_mixed(BY_ROW, "given S { else: 1 }", ["a"] * 49 + ["b"], x, y)
    expected = np.polyfit(x[:49], y[:49], 1)[0], np.polyfit(x, y, 1)[0]
    assert switch.coefficients[:, 0] == pytest.approx(expected)
    assert "too little data in 1 of its rows" in fitted.notes[-1]


def test_mixed_em_maximises_the_likelihood():
    s, x, y = mixed_rows(1500)
    lost = np.random.default_rng(3).random((3, 1500)) < 0.2

    def cost(numbers):
        chance, mean, sd = numbers[:3]
        terms = []
        for state, (intercept, slope, noise) in enumerate(numbers[3:].reshape(2, 3)):
            alone = norm.logpdf(y, intercept + slope * mean, np.hypot(noise, slope * sd))
            child = np.where(lost[1], alone, norm.logpdf(y, intercept + slope * x, noise))
            term = np.where(lost[1], 0, norm.logpdf(x, mean, sd)) + np.where(lost[2], 0, child)
            term += np.log(chance if state else 1 - chance)
            terms.append(np.where(lost[0] | (s == state), term, -np.inf))
        return -logsumexp(terms, axis=0).sum()

    start = [0.3, 1, 2, 0, 1, 1, 3, 0.5, 2]
    best = minimize(cost, start, bounds=[(v - 0.25, v + 0.5) for v in start]).x
    labels = np.where(lost[0], "", np.array(["a", "b"])[s])
    x_seen, y_seen = np.where(lost[1:], np.nan, [x, y])
    fitted, _ = fit_mixed(BY_ROW, "given S { else: 1 }", labels, x_seen, y_seen)
    # The variances differ by their degrees of freedom.
    assert [row["estimate"] for row in fitted.rows][1:] == pytest.approx(best, abs=0.01)


def holed_frame(spec, share):
    frame = pd.DataFrame(gbndsl.sample(spec, 400, seed=0).to_dict(as_series=False))
    return frame.mask(np.random.default_rng(1).random(frame.shape) < share)


def costs(row):
    """In units so small that the density of a claim's cost is far above 1."""
    return gbndsl.loads(
        "node Claim [no, yes] { 0.3, 0.7 }\n"
        f"node Cost given Claim {{\n no: {row}\n yes: mean = 0.001, sd = 0.002\n}}"
    )


@pytest.mark.parametrize("share", [0, 0.3])
@pytest.mark.parametrize(
    "row",
    [
        "mean = 0, sd = 0",
        "mean = 0.0007, sd = 0",
        "mean = 0, sd = 0 fixed",
        "mean = 0 fixed, sd = 0 fixed",
    ],
)
def test_a_point_mass_is_found_and_outweighs_a_density(row, share):
    spec = costs(row)
    frame = holed_frame(spec, share)
    fitted = gbndsl.fit(spec, frame, prior=0).network.model
    mass = spec.network.model.switches[0].intercepts[0]
    switch = fitted.switches[0]
    assert (switch.intercepts[0], switch.spreads[0]) == (mass, 0)
    known = frame.dropna(how="all")
    unclaimed = (known.Claim == "no") | (known.Cost == mass)
    assert fitted.discrete.table(0)[0] == pytest.approx(unclaimed.mean(), abs=1e-4)
    assert switch.intercepts[1] == pytest.approx(known.Cost[~unclaimed].mean(), rel=1e-3)


def test_a_variance_fixed_at_0_leaves_the_line_to_be_found():
    spec = gbndsl.loads(
        "node A {mean=1, sd=1}\nnode B {intercept=3, sd=0 fixed}\narc A -> B = 2",
    )
    fitted = gbndsl.fit(spec, holed_frame(spec, 0.2)).network.model
    found = (
        fitted.gaussian.intercepts[1],
        fitted.gaussian.coefficients[0],
        fitted.gaussian.variances[1],
    )
    assert found == pytest.approx((3, 2, 0), abs=1e-9)
