"""Limits with arithmetic, named numbers and evidence from tables."""

import pytest
from pytest import approx

from tests.support import gbnc

OLD = "node A { mean = 0, sd = 2 }\nnode B { mean = 1, sd = 1 }\n"


@pytest.mark.parametrize(
    ("limit", "new", "value", "passed"),
    [
        (
            "change(mean(A) - mean(B)) < 1",
            OLD.replace("= 0", "= 5").replace("n = 1", "n = 6"),
            0,
            True,
        ),
        ("change(mean(A) - mean(B)) < 1", OLD.replace("= 0", "= 5"), 5, False),
        ("drift() < 2 * budget", OLD.replace("= 0", "= 1"), 0.125, True),
        ("drift() < 2 * budget", OLD.replace("= 0", "= 2"), 0.5, False),
        ("change(mean(A)) / sd(A) < 0.1", OLD.replace("0, sd = 2", "1, sd = 100"), 0.5, False),
        ("0.1 * sd(A) > change(mean(A))", OLD.replace("0, sd = 2", "1, sd = 100"), 0.2, False),
    ],
)
def test_limits(compare, limit, new, value, passed):
    lines = f"let budget = 0.1\nassert {limit}\n"
    (result,) = compare(OLD + lines, new + lines, status=int(not passed))["results"]
    assert (result["value"], result["passed"]) == (approx(value), passed)


def test_a_raised_budget_does_not_excuse_its_own_change(compare):
    lines = "let budget = 0.1\nassert drift() < budget\n"
    new = OLD.replace("= 0", "= 2") + lines.replace("0.1", "9")
    results = compare(OLD + lines, new, status=1)["results"]
    assert [(each["limit"], each["passed"]) for each in results] == [(0.1, False), (9, True)]


def test_an_edited_let_edits_its_assertions(compare):
    lines = "let base = 1\nlet most = 2 * base\nassert mean(A) < most\n"
    new = OLD.replace("= 0", "= 3") + lines.replace("= 1", "= 9")
    (result,) = compare(OLD + lines, new, "--strict", status=1)["dropped_assertions"]
    assert (result["limit"], result["passed"]) == (2, False)
    assert "edited `let`" in result["notes"][0]


def test_naming_a_number_edits_nothing(compare):
    old = "evidence e { B = 2 }\nassert mean(A | e) < 4\n"
    new = "let k = 2\nevidence e { B = k }\nassert mean(A | e) < 2 * k\n"
    assert not compare(OLD + old, OLD + new, "--strict").get("dropped_assertions")


def test_division_by_zero_is_no_pass(repo):
    lines = "assert change(mean(B)) / mean(A) > -1\n"
    repo.commit({"old.gbn": OLD + lines, "new.gbn": OLD.replace("n = 1", "n = 2") + lines})
    done = gbnc("diff", "old.gbn", "new.gbn")
    assert (done.exit_code, "divides by zero" in done.output) == (2, True)


def test_a_table_of_evidence_is_one_of_a_models_files(repo):
    model = """
node Level { mean = 0, sd = 1 }
node Flow@1 { intercept = 0, sd = 1 }
node Flow@2 { intercept = 0, sd = 1 }
arc Level -> Flow@1 = 1
arc Level -> Flow@2 = 1
evidence record from "record.csv"
assert mean(Level | record) < 2
"""
    repo.commit({"m.gbn": model, "record.csv": "t,Flow\n1,1\n2,2\n"})
    repo.git("branch", "before")
    repo.commit({"record.csv": "t,Flow\n1,10\n2,20\n"})
    done = gbnc("diff", "--against", "before")
    assert done.exit_code == 1
    assert "mean(Level | record) < 2  (is 10)" in done.stdout
    assert "edited evidence record" in done.stdout


LOOP = """let last = 3
for t from 1 to last { node X@t ~ normal(if(t = 1, 7, 5), sd = 1) }
"""


def test_each_limit_of_a_loop_measures_its_own_node(compare):
    old = LOOP + "for t from 1 to last { assert change(mean(X@t)) < 0.1 }"
    # X@1 takes the value that the last run has.
    results = compare(old.replace("7", "5"), old, status=1)["results"]
    assert [each["value"] for each in results] == [2, 0, 0]
    assert [each["value"] for each in compare(old, old)["results"]] == [0, 0, 0]


def test_a_longer_loop_skips_only_its_new_limits(compare):
    old = LOOP + "for t from 1 to last { assert change(mean(X@t)) < 0.1 }"
    results = compare(old, old.replace("last = 3", "last = 4"))["results"]
    assert [each.get("value") for each in results] == [0, 0, 0, None]


def test_each_removed_assertion_of_a_loop_is_evaluated(compare):
    old = LOOP + "for t from 1 to last { assert mean(X@t) < 8 }"
    file = compare(old, LOOP.replace("7", "9"), "--strict", status=1)
    assert [each["value"] for each in file["dropped_assertions"]] == [9, 5, 5]


def test_a_skipped_limit_leaves_the_rest_of_its_loop_naming_definitions(compare):
    old = LOOP + "for t from 1 to last { node Y@t = X@t + 1 }\nassert drift() < 1\n"
    new = old.replace("+ 1", "+ 1.5").replace("last = 3", "last = 4")
    compare(old, new, status=1)
    compare(old, new + "for t from 1 to last { assert change(mean(Y@t)) < 1 }")
