"""Assertions that a change removes or edits, and the reports that CI systems read."""

import re
from xml.etree import ElementTree

import pytest
from pytest import approx

from tests.support import gbnc

BODY = """\
node Height { mean = 1.7, sd = 0.1 }
node Weight { intercept = -60, sd = 8 }
arc Height -> Weight = 80
"""
HEAVY = BODY.replace("= 80", "= 120")
BLOCKS = """\
evidence tall { Height = 1.9 }
scenario base { shift intercept Weight by 1 }
scenario fed extends base { shift intercept Weight by 2 }
"""


def dropped(file):
    return [
        (each["expression"], each["value"], each["passed"]) for each in file["dropped_assertions"]
    ]


@pytest.mark.parametrize("now", ["", "assert mean(Weight) < 200\n", "query mean(Weight)\n"])
def test_a_dropped_assertion_is_listed_and_fails_only_under_strict(compare, now):
    old = BODY + "assert mean(Weight) < 80\nassert sd(Weight) < 20\n"
    for options, status in (((), 0), (("--strict",), 1)):
        assert dropped(compare(old, HEAVY + now, *options, status=status)) == [
            ("mean(Weight) < 80", approx(144), False),
            ("sd(Weight) < 20", approx(208**0.5), True),
        ]
    for form in ("text", "markdown", "github", "html", "junit"):
        done = gbnc("diff", "old.gbn", "new.gbn", "--strict", "--format", form)
        assert "would now fail: mean(Weight)" in done.stdout and "(is 144)" in done.stdout


def test_strict_lets_go_an_assertion_that_would_hold(compare):
    file = compare(BODY + "assert mean(Weight) < 80\n", BODY, "--strict")
    assert dropped(file) == [("mean(Weight) < 80", approx(76), True)]


@pytest.mark.parametrize(
    ("assertion", "edit", "value", "cause"),
    [
        ("mean(Weight | tall) < 100", ("= 1.9", "= 1"), 168, "evidence tall"),
        ("mean(Weight) under fed < 100", ("by 2", "by -90"), 147, "scenario fed"),
        ("mean(Weight) < 100 under fed", ("by 1", "by -90"), 147, "scenario base"),
    ],
)
def test_edited_evidence_or_a_scenario_edits_its_assertions(compare, assertion, edit, value, cause):
    claims = f"{BLOCKS}assert {assertion}\nassert sd(Height) < 1\n"
    file = compare(BODY + claims, HEAVY + claims.replace(*edit), "--strict", status=1)
    (result,) = file["dropped_assertions"]
    assert (result["value"], result["passed"]) == (approx(value), False)
    assert cause in result["notes"][0]
    assert all(each["passed"] for each in file["results"])


def test_edited_evidence_edits_a_limit(compare):
    text = BODY + BLOCKS + "assert change(mean(Weight | tall)) < 2\n"
    assert compare(text, text.replace("= 1.9", "= 1"))["dropped_limits"] == [
        "change(mean(Weight | tall)) < 2 (it uses the edited evidence tall)"
    ]


def test_spelling_and_order_edit_nothing(compare):
    old = BODY + "evidence e { Height = 2, Weight = 80 sd 1 }\nassert mean(Weight | e) < 90\n"
    new = BODY + "assert mean(Weight|e)<9e1\nevidence e { Weight = 80 sd 1, Height = 2.0 }\n"
    assert dropped(compare(old, new)) == []


def test_new_units_under_the_same_words_edit_an_assertion(compare):
    old = "node W { mean = 70, sd = 10 }\nassert mean(W) < 80\n"
    new = "node W { mean = 0.09, sd = 0.01 }\nassert mean(W) < 80\nrenamed W -> W scale 0.001\n"
    assert dropped(compare(old, new, "--strict", status=1)) == [("mean(W) < 80", approx(90), False)]


def test_an_assertion_on_a_removed_node_would_not_hold(compare):
    file = compare(BODY + "assert mean(Weight) < 80\n", BODY.splitlines()[0], status=1)
    (result,) = file["dropped_assertions"]
    assert result["passed"] is False and "Weight" in result["notes"][0]


def junit_cases(*arguments):
    report = ElementTree.fromstring(gbnc(*arguments, "--format", "junit").stdout)
    cases = [(case.get("classname"), case.get("name")) for case in report.iter("testcase")]
    assert int(report.get("tests")) == len(cases)
    return cases


def test_junit_has_a_case_when_nothing_changed(repo):
    repo.commit({"body.gbn": BODY})
    assert len(junit_cases("diff", "--against", "main")) == 1


def test_junit_names_are_distinct(repo):
    claims = BLOCKS + "assert change(mean(Weight | tall)) < 50\n" + "assert sd(Height) < 1\n" * 2
    repo.commit({"body.gbn": BODY + claims})
    repo.write({"body.gbn": HEAVY + claims.replace("= 1.9", "= 1")})
    for arguments, count in ((("diff", "--against", "main"), 5), (("run", "body.gbn"), 4)):
        cases = junit_cases(*arguments)
        assert len(set(cases)) == len(cases) == count


def test_junit_shows_what_was_dropped_as_skipped(repo):
    repo.commit({"body.gbn": BODY + "assert mean(Weight) < 80\nassert drift() < 1000\n"})
    repo.write({"body.gbn": HEAVY})
    done = gbnc("diff", "--against", "main", "--format", "junit")
    report = ElementTree.fromstring(done.stdout)
    assertion, limit = (each.get("message") for each in report.iter("skipped"))
    assert "would now fail: mean(Weight) < 80" in assertion and "drift() < 1000" in limit
    assert (done.exit_code, report.get("skipped"), report.get("failures")) == (0, "2", "0")
    places = {(case.get("file"), case.get("line")) for case in report.iter("testcase")}
    assert places == {("body.gbn", None)}


def test_annotations_name_only_files_that_exist(repo):
    def annotations(*arguments):
        printed = gbnc("diff", *arguments, "--format", "github").stdout
        return re.findall(r"(?m)^::\w+ (?:file=([^,]*),)?.*?::(.*)", printed)

    old = BODY + "assert mean(Weight) < 80\nassert drift() < 0.1\n"
    repo.commit({"body.gbn": old, "gone.gbn": "node A { mean = 0, sd = 1 }", "bad.gbn": "node"})
    repo.git("rm", "-q", "gone.gbn")
    repo.write({"body.gbn": HEAVY})
    found = annotations("--against", "main")
    assert {file for file, _ in found} == {"body.gbn", ""}
    for file, said in (("body.gbn", "at main:body.gbn:4:"), ("", "in gone.gbn")):
        assert any(said in message for path, message in found if path == file)
    file, message = annotations("main:bad.gbn", "main:body.gbn")[0]
    assert not file and "bad.gbn" in message


SAFETY = 'import "body.gbn"\nassert mean(Weight) < 80\n'


def test_a_file_of_assertions_is_deleted_with_the_edit_that_breaks_it(repo):
    repo.commit({"body.gbn": BODY, "safety.gbn": SAFETY})
    repo.git("rm", "-q", "safety.gbn")
    assert dropped(repo.gate("--strict", status=0)["body.gbn"])[0][1:] == (approx(76), True)
    repo.write({"body.gbn": HEAVY})
    for options, status in (((), 0), (("--strict",), 1)):
        file = repo.gate(*options, status=status)["body.gbn"]
        assert dropped(file) == [("mean(Weight) < 80", approx(144), False)]


def test_evidence_edited_in_an_imported_file_edits_the_assertion(repo):
    claim = SAFETY.replace("Weight) < 80", "Weight | tall) < 100")
    repo.commit({"body.gbn": BODY + BLOCKS, "safety.gbn": claim})
    repo.write({"body.gbn": HEAVY + BLOCKS.replace("= 1.9", "= 1")})
    file = repo.gate("--strict", status=1)["safety.gbn"]
    assert dropped(file) == [("mean(Weight | tall) < 100", approx(168), False)]


def test_an_assertion_that_moves_into_the_model_is_not_dropped(repo):
    repo.commit({"body.gbn": BODY, "safety.gbn": SAFETY})
    repo.git("rm", "-q", "safety.gbn")
    repo.append("body.gbn", "assert mean(Weight) < 80")
    assert dropped(repo.gate("--strict", status=0)["body.gbn"]) == []
