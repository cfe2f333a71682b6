import math

import pytest
from pytest import approx

import gbndsl
from gbndsl.analysis.queries.divergence import coin_reading
from tests.analysis.queries.support import MACHINE, MACHINE_BY_INTERCEPT, PATIENTS, WEATHER, ask

EXPERTS = "scenario alice { scale variance X1 by 2 }\nscenario bob { scale variance X1 by 8 }\n"


def variance_kl(old, new):
    return (math.log(new / old) + old / new - 1) / 2


def test_under_puts_a_scenario_first_and_says_so():
    answer = ask(MACHINE + EXPERTS, "kl(bob) under alice")
    assert answer.value == approx(variance_kl(2, 8))
    assert answer.notes[0] == "KL(alice ‖ bob) of the joint, in nats."


def test_the_other_measures():
    spec = gbndsl.loads(MACHINE + EXPERTS)
    both = variance_kl(1, 8) + variance_kl(8, 1)
    assert spec.query("jeffreys(bob)").by_node == approx({"X1": both})
    assert spec.query("hellinger(bob, X1)").value == approx((1 - (2 * 8**0.5 / 9) ** 0.5) ** 0.5)
    assert spec.query("wasserstein(bob, X1)").value == approx(8**0.5 - 1)
    assert spec.query("kl(bob, X4 | X2 = 0)").value == approx(variance_kl(2, 9))


def test_a_report_says_which_means_moved_and_which_were_held():
    answer = ask(MACHINE + "scenario s { shift mean X6 by -1 }", "kl(s)")
    assert answer.by_node == approx({"X6": 0.5, "X7": 0.25})
    assert (answer.to_dict()["means_moved"], answer.to_dict()["means_held"]) == (["X6"], ["X7"])
    assert "Means that moved: X6 from 5 to 4." in answer.notes
    record = ask(MACHINE_BY_INTERCEPT + "scenario s { remove arc X2 -> X4 }", "kl(s)").to_dict()
    assert (record["means_moved"], record["means_held"]) == (["X4", "X6", "X7"], [])
    assert [row["kl"] for row in record["separately"]] == approx([18, 2, 0])


def test_the_rounding_of_a_refit_is_not_a_moved_mean():
    text = (
        MACHINE_BY_INTERCEPT.replace("= 1.0", "= 0.7") + "scenario s { remove arc X4 -> X6 refit }"
    )
    assert ask(text, "kl(s)").to_dict()["means_moved"] == []


def test_the_coin_reading():
    assert "89.8%" in coin_reading(0.5)
    assert coin_reading(0) == coin_reading(20) == coin_reading(math.inf) == ""


@pytest.mark.parametrize(
    ("text", "replacements"),
    [
        (
            WEATHER,
            {
                "[wet, dry, mild] { 0.5, 0.3, 0.2 }": "[mild, wet, dry] { 0.2, 0.5, 0.3 }",
                "Leak [yes, no] { 0.1, 0.9 }": "Leak [no, yes] { 0.9, 0.1 }",
                "Damp [yes, no]": "Damp [no, yes]",
            },
        ),
        (PATIENTS, {"[female, male]": "[male, female]"}),
        (MACHINE, {}),
    ],
    ids=["discrete", "mixed", "gaussian"],
)
def test_networks_are_matched_by_name(text, replacements):
    other = text
    for old, new in replacements.items():
        other = other.replace(old, new)
    first, *rest = other.strip().splitlines()
    other = "\n".join([*rest, first])
    assert gbndsl.kl(gbndsl.loads(text), gbndsl.loads(other)).value == approx(0, abs=1e-25)


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (WEATHER.replace("Damp", "Wet"), "only the first has Damp; only the second has Wet"),
        (WEATHER.replace("mild", "warm"), "Season has the states wet, dry, mild in the first"),
    ],
    ids=["nodes", "states"],
)
def test_networks_that_do_not_match_are_refused(other, words):
    with pytest.raises(gbndsl.GbnError, match=words):
        gbndsl.kl(gbndsl.loads(WEATHER), gbndsl.loads(other))
