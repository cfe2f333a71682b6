"""`sample` and `predict` with general nodes, correlations and events, against scipy."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import gbndsl
from gbndsl.core.diagnostics import GbnError

PROJECT = """
node Duty [light, heavy] { 0.7, 0.3 }
node Piling ~ lognormal(6, sigma = 0.5)
node Days ~ pert(20, 26, 45)
node Rate ~ uniform(80, 100)
node Late [yes, no] when Days > 28
node Total = Piling + Rate * Days + 1500 * (Late = yes)
node Claim [yes, no] ~ logistic(-4 + 0.15 * Days + (Duty = heavy))
node Fee ~ normal(0.1 * Total, sd = 5)
node Check ~ normal(2 * Fee, sd = 3)
correlate Piling, Rate = 0.4
"""
DAYS = stats.beta(1 + 4 * 6 / 25, 1 + 4 * 19 / 25, 20, 25)
PILING = stats.lognorm(0.5, scale=np.exp(6))


@pytest.fixture
def project():
    return gbndsl.loads(PROJECT)


def predicted(source, data, *targets):
    return gbndsl.predict(source, data, targets).to_frame("polars")


def test_rows_follow_each_law_and_the_correlation(project):
    rows = gbndsl.sample(project, 20000, seed=1)
    assert rows.equals(gbndsl.sample(project, 20000, seed=1))
    assert stats.kstest(rows["Days"], DAYS.cdf).pvalue > 1e-3
    assert stats.kstest(rows["Piling"], PILING.cdf).pvalue > 1e-3
    scores = np.log(rows["Piling"]), special.ndtri((rows["Rate"].to_numpy() - 80) / 20)
    assert np.corrcoef(*scores)[0, 1] == pytest.approx(0.4, abs=0.02)
    late = (rows["Days"] > 28).to_numpy()
    assert np.array_equal(late, rows["Late"] == "yes")
    assert np.allclose(rows["Total"], rows["Piling"] + rows["Rate"] * rows["Days"] + 1500 * late)
    assert gbndsl.sample(project, 0).shape == (0, 9)


def test_findings_on_tables_and_interventions_give_exact_rows(project):
    notes = []
    options = {"evidence": "Duty = heavy", "do": {"Days": 30}, "warn": notes.append}
    rows = gbndsl.sample(project, 20000, seed=2, **options)
    assert (rows["Claim"] == "yes").mean() == pytest.approx(special.expit(1.5), abs=0.01)
    rows = gbndsl.sample(project, 5000, seed=2, evidence="Days > 43", warn=notes.append)
    tail = (DAYS.cdf(rows["Days"]) - DAYS.cdf(43)) / DAYS.sf(43)
    assert stats.kstest(tail, "uniform").pvalue > 1e-3
    assert not notes


def test_weighted_rows_follow_the_posterior_never_repeat_and_say_so(project):
    with pytest.warns(UserWarning, match="picked from weighted draws"):
        rows = gbndsl.sample(project, 70000, seed=3, evidence="Claim = no, Duty = light")

    def mass(power):
        return integrate.quad(
            lambda x: x**power * DAYS.pdf(x) * special.expit(4 - 0.15 * x), 20, 45
        )

    assert rows["Days"].mean() == pytest.approx(mass(1)[0] / mass(0)[0], abs=0.06)
    assert rows["Piling"].n_unique() == 70000


@pytest.mark.filterwarnings("ignore:the rows are not exact")
def test_an_event_counts_in_a_linear_network():
    chain = gbndsl.loads("node X ~ normal(0, sd = 1)\nnode Y ~ normal(X, sd = 1)")
    rows = gbndsl.sample(chain, 20000, seed=4, evidence="Y > 5")
    tail = stats.truncnorm(5 / 2**0.5, np.inf, scale=2**0.5)
    assert stats.kstest(rows["Y"], tail.cdf).pvalue > 1e-3
    assert rows["X"].mean() == pytest.approx(tail.mean() / 2, abs=0.02)


def test_evidence_that_no_draw_meets_is_refused(project):
    with pytest.raises(GbnError, match=r"draws agree.* Total"):
        gbndsl.sample(project, 10, seed=1, evidence="Total < 1000")


def test_a_known_blanket_gives_exact_posteriors(project):
    data = {"Days": [25.0, 40.0, 30.0], "Duty": ["light", "heavy", None], "Claim": ["no"] * 3}
    found = predicted(project, data, "Claim")
    chances = special.expit(np.array([-0.25, 3.0, 0.5, 1.5]))
    chances = np.append(chances[:2], chances[2:] @ [0.7, 0.3])
    assert found["P(Claim = yes)"].to_numpy() == pytest.approx(chances, rel=1e-12)
    logs = np.log(DAYS.pdf(data["Days"]) * [0.7, 0.3, 1] * (1 - chances))
    assert found["log_likelihood"].to_numpy() == pytest.approx(logs, rel=1e-12)
    assert found["error(P(Claim = yes))"].max() == 0


def test_whole_rows_have_their_exact_density_and_linear_targets_stay_exact(project):
    rows = gbndsl.sample(project, 50, seed=5)
    found = predicted(project, rows.drop("Total", "Late"), "Fee")
    x = {name: rows[name].to_numpy() for name in rows.columns}
    precision = 1 / 25 + 4 / 9
    means = (0.1 * x["Total"] / 25 + 2 * x["Check"] / 9) / precision
    assert found["mean(Fee)"].to_numpy() == pytest.approx(means, rel=1e-10)
    scores = np.column_stack(
        [(np.log(x["Piling"]) - 6) / 0.5, special.ndtri((x["Rate"] - 80) / 20)]
    )
    claim = special.expit(-4 + 0.15 * x["Days"] + (x["Duty"] == "heavy"))
    logs = stats.multivariate_normal(cov=[[1, 0.4], [0.4, 1]]).logpdf(scores)
    logs += PILING.logpdf(x["Piling"]) - stats.norm.logpdf(scores).sum(axis=1) - np.log(20)
    logs += DAYS.logpdf(x["Days"]) + np.log(np.where(x["Duty"] == "heavy", 0.3, 0.7))
    logs += np.log(np.where(x["Claim"] == "yes", claim, 1 - claim))
    logs += stats.norm.logpdf(x["Fee"], 0.1 * x["Total"], 5)
    logs += stats.norm.logpdf(x["Check"], 2 * x["Fee"], 3)
    assert found["log_likelihood"].to_numpy() == pytest.approx(logs, rel=1e-9)
    assert found["error(log_likelihood)"].max() == found["error(mean(Fee))"].max() == 0
    solved = predicted(project, rows, "Piling")
    assert solved["mean(Piling)"].to_numpy() == pytest.approx(x["Piling"], rel=1e-9)


def test_sampled_rows_lie_within_their_errors():
    model = gbndsl.loads("node Rate ~ gamma(2, scale = 3)\nnode Hits ~ poisson(Rate)")
    hits = np.array([0.0, 3, 10, 25, 70])  # the last needs draws of its own
    found = predicted(model, {"Hits": hits}, "Rate")
    truths = {
        "mean(Rate)": (2 + hits) * 0.75,
        "variance(Rate)": (2 + hits) * 0.75**2,
        "log_likelihood": stats.nbinom(2, 0.25).logpmf(hits),
    }
    assert model.query("mean(Rate | Hits = 3)").value == pytest.approx(3.75, abs=0.01)
    for column, truth in truths.items():
        errors = found[f"error({column})"].to_numpy()
        assert (np.abs(found[column].to_numpy() - truth) <= errors).all()
        assert (errors < 0.2 * np.abs(truth)).all()


def test_a_threshold_and_a_partner_inform_a_target(project):
    data = {"Late": ["yes", "no"], "Rate": [85.0, 99.0]}
    found = predicted(project, data, "Days", "Piling")
    days = [DAYS.expect(lb=28, conditional=True), DAYS.expect(ub=28, conditional=True)]
    piling = np.exp(6 + 0.2 * special.ndtri([0.25, 0.95]) + 0.25 * 0.84 / 2)
    for name, truth in (("Days", days), ("Piling", piling)):
        gaps = np.abs(found[f"mean({name})"].to_numpy() - truth)
        assert (gaps <= found[f"error(mean({name}))"].to_numpy()).all()
    logs = np.log([DAYS.sf(28) / 20, DAYS.cdf(28) / 20])
    assert found["log_likelihood"].to_numpy() == pytest.approx(logs, abs=1e-3)


def test_a_target_below_a_seen_threshold(project):
    found = predicted(project, {"Late": ["yes"], "Rate": [90.0], "Piling": [400.0]}, "Total")
    truth = 1900 + 90 * DAYS.expect(lb=28, conditional=True)
    assert abs(found["mean(Total)"][0] - truth) <= found["error(mean(Total))"][0] < 5


def test_rows_without_an_answer_say_why(project):
    data = {"Days": [30.0, 50.0, None, None], "Piling": [400.0, 400, -1, None]}
    found = gbndsl.predict(project, data | {"Total": [None, None, None, 10.0]}, "Claim")
    statuses = found.to_frame("polars")["status"].to_list()
    assert statuses == ["ok", "outside support", "outside support", "unanswered"]
    assert "Piling cannot be -1" in str(found.warnings) and "draws agrees" in str(found.warnings)
    assert np.isfinite(found.log_likelihood)


def test_a_mean_that_does_not_exist_is_an_error():
    model = gbndsl.loads("node T ~ student_t(1)\nnode Y = 2 * T\nnode Z ~ uniform(0, 1)")
    for target in "TY":
        with pytest.raises(GbnError, match=f"mean of {target} does not exist"):
            gbndsl.predict(model, {"Z": [0.5]}, target)
