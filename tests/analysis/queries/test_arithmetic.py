"""Arithmetic on queries, and names with `@*`. The numbers follow from the model by hand."""

import math

import pytest
from pytest import approx

import gbndsl
from gbndsl.core.diagnostics import GbnError
from gbndsl.report.html import render_result

MODEL = """
node A { intercept = 4, sd = 2 }
node B { intercept = 1, sd = 0 }
arc A -> B = 3
node Pump@1 [failed, ok] { 0.1, 0.9 }
node Pump@10 [failed, ok] { 0.3, 0.7 }
node Pump@2 [failed, ok] { 0.2, 0.8 }
node X@1@a { intercept = 1, sd = 1 }
node X@1@b { intercept = 2, sd = 1 }
node X@2@a { intercept = 3, sd = 1 }
scenario higher { set intercept A = 6 }
scenario stuck { set sd A = 0 }
scenario levels { vary intercept A from 0 to 8 steps 3 }
scenario spreads { vary sd A from 1 to 2 steps 2 }
"""


@pytest.fixture(scope="module")
def ask():
    return gbndsl.loads(MODEL).query


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("sd(A) / mean(A)", 0.5),
        ("mean(B) under higher / mean(B)", 19 / 13),
        ("-mean(A)^2 + 2 * (mean(B | A = 1) - 1)", -10),
        ("exp(log_evidence(Pump@1 = failed))", 0.1),
        ("log(sqrt(variance(A))) + abs(1 - mean(A))", math.log(2) + 3),
        ("min(mean(A), 3) + max(sd(A), sd(B), 1) + sum(mean(A), mean(A), 1)", 18),
        ("abs(mean(A) - mean(B)) under higher", 13),
        ("if(mean(A) > 5 or not sd(A) < 1, 1, 1 / (mean(A) - 4))", 1),
        ("2 * kl(stuck)", math.inf),
        ("1 / kl(stuck)", 0),
        ("P(at_least(2, Pump@* = failed))", 0.02 + 0.03 + 0.06 - 2 * 0.006),
        ("P(at_least(3, Pump@* != failed))", 0.9 * 0.8 * 0.7),
        ("P(at_least(1, X@1@* > 1.5))", 1 - 0.6914624612740131 * 0.3085375387259869),
        ("log_evidence(Pump@* = failed)", math.log(0.006)),
        ("mean(X@2@a | do X@*@a = 7)", 7),
        ("independent(X@1@*, A | Pump@*)", True),
    ],
)
def test_values(ask, text, value):
    assert ask(text).value == approx(value)


@pytest.mark.parametrize(
    ("text", "passed", "shown"),
    [
        ("mean(B) under higher / mean(B) < 1.1", False, "(is 1.46154)"),
        ("mean(B) < 2 * mean(A)", False, "(is 13 against 8)"),
        ("3 < mean(A)", True, "(is 3 against 4)"),
        ("mean(A) < sqrt(4) * 2.5 under higher", False, "(is 6 against 5)"),
        ("mean(B) - mean(A) > 12 under higher", True, "(is 13)"),
        ("mean(A) == 5 within sd(A) / 4", False, "(is 4 against 5 within 0.5)"),
        ("mean(A) == 5 within sd(A)", True, "(is 4 against 5 within 2)"),
        ("mean(A) > mean(A) + 1e-7", False, "(is 4 against 4.0000001)"),
        ("kl(stuck) + 1 < 1e300", False, "(is inf)"),
    ],
)
def test_assertions_show_both_sides(ask, text, passed, shown):
    answer = ask(text)
    assert answer.passed is passed
    assert repr(answer).splitlines()[0].endswith(shown)


def test_json_has_both_sides_and_each_call(ask):
    record = ask("mean(B) < 2 * mean(A)").to_dict()
    assert (record["value"], record["limit"], record["passed"]) == (13, 8, False)
    assert record["calls"] == {"mean(B)": 13, "mean(A)": 4}


def test_grids_join_their_axes(ask):
    rows = ask("mean(A) under levels / sd(A) under spreads").rows
    assert [tuple(row.values()) for row in rows] == [
        (mean, sd, mean / sd) for mean in (0, 4, 8) for sd in (1, 2)
    ]
    assert ask("mean(B) under levels - mean(A) under levels").rows.columns["value"] == [1, 9, 17]


def test_the_worst_point_is_that_nearest_to_its_own_limit(ask):
    answer = ask("mean(B) < 4 * mean(A) - 1 under levels")
    record = answer.to_dict()
    assert (record["value"], record["limit"], record["failing"]) == (1, -1, 1)
    assert record["worst"] == {"intercept A": 0}
    assert [row["limit"] for row in record["rows"]] == [-1, 15, 31]
    assert "cross" in str(render_result(answer.result, _assertion(answer)))


def _assertion(answer):
    return gbndsl.loads(f"{MODEL}assert {answer.expression}").program.questions[0].assertion


@pytest.mark.parametrize(
    ("text", "message", "place"),
    [
        ("1 + 1 / (mean(A) - 4) > 0", "divides by zero", "1 / (mean(A) - 4)"),
        (
            "min(kl(stuck) / sd(A) under stuck, 1) > 0",
            "divides by zero",
            "kl(stuck) / sd(A) under stuck",
        ),
        ("1 / mean(A) under levels > 0", "(at intercept A = 0)", "1 / mean(A) under levels"),
        ("kl(stuck) - kl(stuck) < 1", "no value", "kl(stuck) - kl(stuck)"),
        ("kl(stuck) <= kl(stuck)", "both sides are infinite", None),
        ("log(-mean(A)) < 1", "logarithm of -4", "log(-mean(A))"),
        ("exp(1000 * mean(A)) > 1", "overflows", "exp(1000 * mean(A))"),
        ("mean(A) < 1 / (2 - 2)", "divides by zero", "1 / (2 - 2)"),
        ("mean(A) == 4 within -sd(A)", "finite distance", None),
        ("posterior(A) + 1", "gives a table", "posterior(A)"),
        ("independent(A, B) * 2", "true or false", "independent(A, B)"),
        ("assert mean(A) + 1", "neither true nor false", None),
        ("mean(A) < sqrt(2) under higher", "no query to apply to", "higher"),
        ("abs(mean(A) under stuck) under higher", "given twice", "stuck"),
        ("abs(mean(A) | B = 1)", "nothing after a bar", "B = 1"),
        ("change(mean(A)) < sd(A) under levels", "a grid", "sd(A) under levels"),
        ("change(change(mean(A)) + 1) < 1", "one number in each version", None),
        ("sensitivity(mean(A) + 1)", "cannot work on arithmetic", None),
        ("mean(X@1@*)", "a list of 2 nodes", "X@1@*"),
        ("posterior(X@*)", "write X@*@*", "X@*"),
        ("posterior(Pmup@*)", "Pump", "Pmup@*"),
        ("posterior(A@*)", "A has no index", "A@*"),
        ("posterior(X@3@*)", "there are X@1@a", "X@3@*"),
        ("posterior(Pump@2, Pump@*)", "named twice", "Pump@*"),
        ("P(Pump@* = failed)", "at_least(1", None),
        ("P(Pump@1 and Pump@2)", "joins events, not names", None),
        ("P(1 < A)", "starts with its node", None),
        ("P(Pump@1 = 1 + 1)", "a state of Pump@1", "1 + 1"),
        ("mean(A fixed)", "`fixed` marks", "A"),
    ],
)
def test_mistakes_have_a_place(ask, text, message, place):
    with pytest.raises(GbnError) as raised:
        ask(text)
    (found,) = raised.value.diagnostics
    assert message in f"{found.message} {found.hint}"
    assert found.span.text == (place or found.span.text)


def test_a_wildcard_lists_its_nodes_in_order(ask):
    expected = ["Pump@1", "Pump@2", "Pump@10", "X@1@a", "X@2@a"]
    assert list(ask("posterior(Pump@*, [X@*@a])").nodes) == expected
    assert list(gbndsl.loads(MODEL).network.posterior(nodes=["Pump@*", "X@*@a"])) == expected


def test_a_wildcard_is_a_key_of_evidence_in_python():
    found = gbndsl.loads(MODEL).network.posterior({"Pump@*": "ok"}, do={"X@*@*": 0})
    assert list(found) == ["A", "B"]


def test_named_numbers_stand_wherever_a_number_does():
    more = """
let k = 2
evidence seen { A = k + 1 sd k, Pump@1 likelihood [k / 4, 1 / 18] }
evidence exact { A = -k }
"""
    ask = gbndsl.loads(MODEL + more).query
    assert ask("mean(A | seen)").value == approx(3.5)
    assert ask("P(Pump@1 = failed | seen)").value == approx(0.5)
    assert ask("mean(B | exact) / k").value == approx(-2.5)
    assert ask("P(A > k^2)").value == approx(0.5)
    assert ask("P(at_least(k + 1, Pump@* = failed))").value == approx(0.006)
    assert ask("k").value == 2
    assert repr(ask("mean(A) < k")).splitlines()[0].endswith("(is 4 against 2)")
    assert list(ask("tolerance(k / 20)").rows) == list(ask("tolerance(0.1)").rows)
    assert list(ask("tune(mean(A) <= k)").rows) == list(ask("tune(mean(A) <= 2)").rows)
    assert ask("simulate(50 * k)").to_dict()["draws"] == 100
    with pytest.raises(GbnError, match=r"mean\(A\)"):
        ask("A / sd(A)")
