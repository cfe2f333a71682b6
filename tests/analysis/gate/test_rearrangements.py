"""Lines, nodes and imports that move between files, with and without an edit."""

import json

import pytest
from pytest import approx

from tests.analysis.gate.support import KL, LIMIT, exceeded, limits, model, on_target, waiver
from tests.support import gbnc

RESCALED = "renamed A -> A scale 1000\n"
TEST = (
    "node D [yes, no] { 0.2, 0.8 }\nnode T [pos, neg] given D {\nyes: 0.9, 0.1\nno: 0.3, 0.7\n}\n"
)


def test_an_old_rename_stays_inert_for_a_new_importer(repo, start):
    start({"a.gbn": model(1) + RESCALED + LIMIT, "z.gbn": model(0, "Z") + "renamed Y -> Z\n"})
    repo.append("z.gbn", 'import "a.gbn"')
    repo.append("a.gbn", "# a comment")
    assert repo.gate(status=0)["a.gbn"]["kl"] == 0


def test_a_rename_that_only_moves_stays_inert_and_a_second_one_applies(repo, start):
    start({"a.gbn": model(1), "l.gbn": limits() + RESCALED, "k.gbn": limits()})
    repo.write({"a.gbn": model(1) + RESCALED, "l.gbn": limits()})
    assert {file["kl"] for file in repo.gate(status=0).values()} == {0}
    larger = "node A { mean = 1000, sd = 1000 }\n" + RESCALED
    repo.write({"a.gbn": larger, "l.gbn": limits() + RESCALED})
    assert {file["kl"] for file in repo.gate(status=0).values()} == {0}


def test_a_rename_counts_in_whichever_importer_it_stands(repo, start):
    old = 'import "a.gbn"\nrenamed a -> b\nrenamed c -> d\n'
    start({"a.gbn": model() + LIMIT, "l.gbn": 'import "a.gbn"\n', "old.gbn": old})
    repo.write({"a.gbn": model(0, "B") + LIMIT, "l.gbn": 'import "a.gbn"\nrenamed A -> B\n'})
    assert repo.gate(status=1)["a.gbn"]["passed"]  # old.gbn does not read the line


def test_a_new_rename_overrides_an_old_one(compare):
    lines = "renamed A -> B scale 1000\nrenamed B -> A\n" + LIMIT
    assert compare(model(1) + lines, model(1, "B") + lines + "renamed A -> B\n")["kl"] == 0


def test_a_state_is_renamed_under_a_name_that_its_node_had_in_between(compare):
    new = TEST.replace("node T", "node V").replace("pos", "positive")
    new += "renamed T -> U\nrenamed U = pos -> positive\nrenamed U -> V\n"
    assert compare(TEST + LIMIT, new + LIMIT)["kl"] == 0


@pytest.mark.parametrize(
    "lines",
    [
        "evidence e {{ T likelihood [0.9, 0.1{}] }}\nassert change(P(D = yes | e)) < 0.001\n",
        "scenario s {{ set P(T | D = yes) = [0.5, 0.5{}] }}\n"
        "assert change(P(T = pos) under s) < 0.001\n",
    ],
)
def test_numbers_by_state_fit_a_version_with_another_state(compare, lines):
    grown = TEST.replace("neg]", "neg, unknown]").replace("0.1\n", "0.1, 0\n")
    grown = grown.replace("0.7\n", "0.7, 0\n")
    results = compare(TEST + lines.format(""), grown + lines.format(", 0"))["results"]
    assert [each["value"] for each in results] == [approx(0)]
    edited = grown.replace("0.3, 0.7", "0.4, 0.6") + lines.format(", 0")
    assert compare(TEST + lines.format(""), edited, status=1)["results"][0]["value"] > 0.01


def test_shared_limits_are_still_imported_when_one_model_lets_go(repo, start):
    own = 'import "l.gbn"\n'
    start({"l.gbn": LIMIT, "a.gbn": own + model(), "b.gbn": own + model(0, "B")})
    repo.write({"a.gbn": model()})
    repo.gate(status=0)
    repo.write({"b.gbn": model(0, "B")})
    repo.gate(status=2)


def verdicts(*arguments):
    done = gbnc("diff", "--against", "main", "--format", "json", *arguments)
    return done.exit_code, json.loads(done.stdout)["files"]


@pytest.mark.parametrize("home", ["all.gbn", "b.gbn"])
def test_models_joined_in_one_file_are_each_compared(repo, start, home):
    start({"a.gbn": model() + LIMIT, "b.gbn": model(0, "B") + LIMIT})
    repo.git("rm", "-q", "a.gbn", "b.gbn")
    repo.write({home: model() + model(0, "B") + LIMIT})
    status, files = verdicts()
    assert (status, {(f["old_path"], f["kl"]) for f in files}) == (0, {("a.gbn", 0), ("b.gbn", 0)})
    for means, edited in (((2, 0), "a.gbn"), ((0, 2), "b.gbn")):
        repo.write({home: model(means[0]) + model(means[1], "B")})
        for paths in ((), (home,), (edited,)):
            status, (worst, *_) = verdicts(*paths)
            assert (status, worst["old_path"], worst["kl"]) == (1, edited, approx(KL))
    repo.append(home, waiver(worst))
    assert verdicts()[0] == 0
    repo.edit(home, "mean = 2", "mean = 3")
    assert verdicts()[0] == 1


def test_the_targets_limit_follows_its_model_into_a_join(repo, start):
    start({"a.gbn": model(), "b.gbn": model(0, "B")})
    repo.git("rm", "-q", "a.gbn")
    repo.write({"b.gbn": model(2) + model(0, "B")})
    on_target(repo, {"l.gbn": limits("b.gbn")})
    status, files = verdicts()
    assert (status, sorted(file["kl"] for file in files)[-1]) == (0, approx(KL))
    on_target(repo, {"l.gbn": limits("a.gbn")})
    assert verdicts()[0] == 2  # the merge would break its import


def test_a_moved_model_that_more_than_doubles_is_followed(repo, start):
    start({"a.gbn": model() + LIMIT})
    repo.git("rm", "-q", "a.gbn")
    repo.write({"b.gbn": model(2) + "".join(model(0, name) for name in "XYZ")})
    files = repo.gate(status=1)
    assert (list(files), exceeded(files)) == (["b.gbn"], [approx(KL)])


def test_a_limit_has_one_result_when_nodes_arrive_from_another_model(repo, start):
    start({"a.gbn": model() + LIMIT, "b.gbn": model(0, "B") + LIMIT})
    repo.write({"a.gbn": 'import "b.gbn"\n', "b.gbn": model(2) + model(0, "B") + LIMIT})
    results = repo.gate(status=1)["b.gbn"]["results"]
    assert [each["value"] for each in results if "came from" in str(each["notes"])] == [approx(KL)]
    assert sum("old version's" not in str(each["notes"]) for each in results) == 1


def test_the_section_that_fails_lists_the_edit_to_a_node_that_arrived(repo, start):
    start({"a.gbn": model() + LIMIT, "b.gbn": model(0, "B") + LIMIT})
    repo.write({"a.gbn": 'import "b.gbn"\n', "b.gbn": model(2) + model(0, "B") + LIMIT})
    file = repo.gate(status=1)["b.gbn"]
    worst = file["changes"][0]
    assert (worst["node"], worst["new"], worst["own_kl"]) == ("A", 2, approx(KL))
    assert not file["not_gated"]


@pytest.mark.parametrize("path", ["l", "m", "l/v2.gbn", "m/v2.gbn"])
def test_limits_renamed_and_pointed_at_a_copy_fail_under_any_path(repo, start, path):
    start({"m/v1.gbn": model(), "l/v1.gbn": limits("../m/v1.gbn")})
    repo.git("rm", "-q", "l/v1.gbn")
    repo.write({"m/v2.gbn": model(2), "l/v2.gbn": limits("../m/v2.gbn")})
    status, files = verdicts(path)
    assert (status, [file["path"] for file in files if not file["passed"]]) == (1, ["l/v1.gbn"])


@pytest.mark.parametrize("first", ["a.gbn", "m.gbn"])
def test_accepting_a_split_waives_no_edit_to_a_piece(repo, start, first):
    start({"m.gbn": "".join(model(0, name) for name in "ABC") + LIMIT})
    repo.git("rm", "-q", "m.gbn")
    repo.write({first: model(), "b.gbn": model(0, "B"), "c.gbn": model(0, "C")})
    (failed,) = (file for file in verdicts()[1] if not file["passed"])
    repo.append(first, waiver(failed))
    assert verdicts()[0] == 0
    repo.write({"b.gbn": model(2, "B")})
    for paths in ((), ("b.gbn",)):
        status, (worst, *_) = verdicts(*paths)
        assert (status, worst["path"], worst["kl"]) == (1, "b.gbn", approx(KL))
    repo.append("b.gbn", waiver(worst))
    assert verdicts()[0] == 0
