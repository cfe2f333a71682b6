"""Effects far smaller than the values that carry them, against the same data with those removed."""

import numpy as np
import pytest

import gbndsl
from gbndsl import GbnError
from gbndsl.learning.scores.scorer import FamilyScorer
from gbndsl.model.dataset import DataSet

ROWS = 400
DELAYS = "node Sent\nnode Load\nnode Got\narc Sent -> Got\narc Load -> Got\n"


@pytest.fixture
def fit(tmp_path):
    def estimates(text, data):
        (tmp_path / "m.gbn").write_text(text)
        fitted = gbndsl.fit(tmp_path / "m.gbn", data)
        assert fitted.result.facts["converged"]
        return {row["parameter"]: row["estimate"] for row in fitted.rows}

    return estimates


def timestamps(start=1.7e9, span=3e7, noise=0.5):
    generator = np.random.default_rng(0)
    sent, (load, error) = start + generator.uniform(0, span, ROWS), generator.normal(size=(2, ROWS))
    return {"Sent": sent, "Load": load, "Got": sent + (2 + 3 * load + noise * error)}


def delay_regression(data):
    """The slope on the load and the variance, from the rows that have every cell."""
    sent, load, got = np.array(list(data.values()))[:, ~np.isnan(sum(data.values()))]
    design = np.column_stack([np.ones(len(sent)), (sent - sent.mean()) / sent.std(), load])
    slopes, (squares,), *_ = np.linalg.lstsq(design, got - sent)
    return slopes[2], squares / (len(sent) - 3)


@pytest.mark.parametrize(("start", "span"), [(1.7e9, 3e7), (1.7e12, 3e10), (1.7e12, 100)])
@pytest.mark.parametrize("blank", [[], ["Got"], ["Sent", "Got"], ["Sent", "Load", "Got"]], ids=str)
def test_rows_without_the_child_leave_its_equation_alone(fit, start, span, blank):
    data = timestamps(start, span)
    for name in blank:
        data[name][::4] = np.nan
    found = fit(DELAYS + "node Other", data | {"Other": np.sin(np.arange(ROWS))})
    wanted = pytest.approx(delay_regression(data), rel=1e-3)
    assert (found["arc Load -> Got"], found["variance Got"]) == wanted


def test_one_blank_cell_hardly_matters(fit):
    data = timestamps()
    data["Load"][0] = np.nan
    found = fit(DELAYS, data)
    wanted = pytest.approx(delay_regression(data), rel=1e-3)
    assert (found["arc Load -> Got"], found["variance Got"]) == wanted


def test_a_column_that_starts_with_gaps_and_has_a_large_mean(fit):
    a, b = np.random.default_rng(0).normal(size=(2, 800)).cumsum(axis=0)
    b[:300] = a[300:400] = np.nan
    near, far = (fit("node A\nnode B\narc A -> B", {"A": a + x, "B": b + x}) for x in (0, 1e8))
    for name in "arc A -> B", "variance A", "variance B":
        assert far[name] == pytest.approx(near[name], rel=1e-5)


@pytest.mark.parametrize("gaps", [False, True])
def test_two_timestamps_as_parents(fit, gaps):
    data = timestamps(span=3e8)
    data["Cost"] = 5 * (data["Got"] - data["Sent"]) + np.random.default_rng(1).normal(size=ROWS)
    if gaps:
        data["Sent"][::5] = data["Got"][::5] = np.nan
    found = fit(DELAYS + "node Cost\narc Sent -> Cost\narc Got -> Cost", data)
    numbers = [found[name] for name in ("arc Sent -> Cost", "arc Got -> Cost", "variance Cost")]
    whole = ~np.isnan(data["Sent"])
    delay, cost = (data["Got"] - data["Sent"])[whole], data["Cost"][whole]
    slope, intercept = np.polyfit(delay, cost, 1)
    variance = np.var(cost - slope * delay - intercept, ddof=2)
    assert numbers == pytest.approx([-slope, slope, variance], rel=0.03)


def test_parents_that_differ_only_by_rounding_are_refused(fit):
    data = timestamps(noise=0)
    data["Cost"] = np.random.default_rng(1).normal(size=ROWS)
    arcs = "".join(f"arc {name} -> Cost\n" for name in ("Sent", "Got", "Load"))
    with pytest.raises(GbnError, match="collinear"):
        fit("node Sent\nnode Got\nnode Load\nnode Cost\n" + arcs, data)


@pytest.mark.parametrize("arc", ["", " = 1 fixed"])
def test_an_exact_equation_keeps_a_small_term_and_gets_round_numbers(fit, arc):
    data = timestamps(1.7e12, noise=0)
    data["Load"] *= 100
    found = fit(DELAYS.replace("Sent -> Got", "Sent -> Got" + arc), data)
    assert (found["arc Load -> Got"], found["variance Got"]) == (pytest.approx(0.03, 1e-4), 0)
    assert found.get("arc Sent -> Got", 1) == 1


def test_noise_of_a_few_last_bits_is_still_noise(fit):
    data = timestamps(1.7e12, noise=0.005)
    assert fit(DELAYS, data)["variance Got"] == pytest.approx(delay_regression(data)[1], rel=0.01)


def test_rows_of_a_switched_node_may_lie_far_apart(fit):
    small = 1e-6 * np.random.default_rng(0).normal(size=40)
    data = {"S": ["a"] * 300 + ["b"] * 40, "Y": np.append(timestamps(1e12)["Sent"][:300], small)}
    found = fit("node S [a, b]\nnode Y given S", data)
    assert found["variance Y [S = b]"] == pytest.approx(small.var(ddof=1), rel=1e-12, abs=0)


@pytest.mark.parametrize("switched", [False, True])
def test_scores_see_a_small_effect(kernel_mode, switched):
    data, side = timestamps(), (np.arange(ROWS) % 2).astype(np.int32)
    table = DataSet((*data, "Side"), ((), (), (), ("l", "r")), (*data.values(), side))
    parents = np.array([[True, True, False, switched]])
    wanted = 0.0
    for rows in (side == 0, side == 1) if switched else (side >= 0,):
        count, variance = rows.sum(), delay_regression({k: x[rows] for k, x in data.items()})[1]
        wanted -= count * (np.log(2 * np.pi * variance * (count - 3) / count) + 1) / 2
        wanted -= 2 * np.log(ROWS)
    assert FamilyScorer(table).families(np.array([2]), parents)[0] == pytest.approx(wanted, 1e-6)


@pytest.mark.parametrize("share", [0, 0.1])
@pytest.mark.parametrize("options", [{}, {"score": "bge"}, {"ensemble": "bootstrap", "members": 2}])
def test_learn_finds_a_small_effect(share, options):
    generator = np.random.default_rng(1)
    data = {
        name: np.where(generator.random(ROWS) < share, np.nan, column)
        for name, column in timestamps().items()
    }
    learned = gbndsl.learn(data, workers=1, **options)
    assert not learned.warnings
    given = "(Got | Sent = 1710000000, Load = 1)"
    assert learned.network.query("mean" + given).value - 1.71e9 == pytest.approx(5, abs=0.2)
    assert learned.network.query("variance" + given).value == pytest.approx(0.25, abs=0.06)


def test_learn_finds_a_small_effect_of_a_state():
    data, side = timestamps(), np.arange(ROWS) % 2
    data |= {"Got": data["Got"] + side, "Side": np.array(["l", "r"])[side]}
    network = gbndsl.learn(data).network
    left, right = (
        network.query(f"mean(Got | Sent = 1710000000, Load = 0, Side = {each})").value
        for each in "lr"
    )
    assert right - left == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize(("digits", "is_exact"), [(17, True), (15, False)])
def test_em_settles_on_a_computed_column_however_it_is_written(fit, digits, is_exact):
    generator = np.random.default_rng(1003)
    a, b, c = generator.normal(1000, 2, (3, 400))[:, :200]
    data = {"a": a, "b": b, "c": c / 20 + a, "t": np.pi * a + 0.7 * b}
    for name, column in data.items():
        written = [float(f"{value:.{digits}g}") for value in column]
        data[name] = np.where(generator.random(200) < 0.1, np.nan, written)
    found = fit(
        "node a\nnode b\nnode c\nnode t\narc a -> c\narc a -> t\narc b -> t\narc c -> t", data
    )
    assert (found["arc a -> t"], found["variance t"]) == pytest.approx((np.pi, 0), abs=1e-10)
    assert (found["variance t"] == 0) == is_exact
    assert found["variance c"] == pytest.approx(0.01, rel=0.2)


def test_cases_with_gaps_can_show_that_an_equation_is_not_exact(fit):
    a, b, noise = np.random.default_rng(0).normal(size=(3, 60))
    b[20:], noise[:20] = np.nan, 0
    found = fit("node a\nnode b\nnode t\narc a -> t\narc b -> t", {"a": a, "b": b, "t": a + noise})
    assert found["variance t"] == pytest.approx(np.mean(noise**2), rel=0.15)


@pytest.mark.parametrize("span", [1e9, 3e13])
def test_noise_in_the_last_digit_of_long_integers_is_never_taken_for_none(span):
    generator = np.random.default_rng(0)
    sent = (1.7e15 + generator.uniform(0, span, 500)).astype(np.int64)
    model = gbndsl.GaussianNetwork.from_arrays(["A", "B"], np.eye(2, k=1), np.ones(2))

    def variance(delays, origin=0):
        columns = {"A": sent - origin, "B": sent - origin + delays}
        return gbndsl.fit(model, columns).network.variances[1]

    flips, longer = generator.integers(0, 2, 500), generator.integers(0, 9, 500)
    with pytest.raises(gbndsl.GbnError, match="cannot be told from rounding"):
        variance(flips)
    assert variance(flips, sent.min()) == pytest.approx(flips.var(), rel=0.02)
    assert variance(longer) == pytest.approx(longer.var(), rel=0.02)
    assert variance(5) == 0
