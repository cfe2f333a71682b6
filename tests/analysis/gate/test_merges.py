"""A target that has moved on, and hooks that meet a merge."""

import pytest
from pytest import approx

from tests.analysis.gate.conftest import Repo
from tests.analysis.gate.support import (
    KL,
    LIMIT,
    exceeded,
    limits,
    model,
    on_target,
    refusal,
    waiver,
)
from tests.support import gbnc

NOTES = "".join(f"# a long note that keeps two edits apart, line {n}\n" for n in range(8))


def test_the_targets_limit_is_read_in_its_names_and_units(repo, start):
    child = "node B { intercept = 0, sd = 1 }\narc A -> B = 1\n"
    start({"a.gbn": model() + NOTES + child})
    repo.edit("a.gbn", "mean = 0", "mean = 2")
    child = "node Z { intercept = 500, sd = 10 }\narc A -> Z = 10\nrenamed B -> Z scale 10\n"
    renamed = model() + NOTES + child
    limit = 'import "new/a.gbn"\nassert change(mean(Z)) < 15\n'
    on_target(repo, {"new/a.gbn": renamed, "limits.gbn": limit}, "a.gbn")
    assert exceeded(repo.gate(status=1)) == [approx(20)]
    repo.edit("a.gbn", "mean = 2", "mean = 1")
    repo.gate(status=0)


def test_the_targets_limit_binds_its_model_though_the_branch_points_its_file_elsewhere(repo, start):
    (repo.top / "link.gbn").symlink_to("a.gbn")
    start({"a.gbn": model(), "b.gbn": model(), "limits.gbn": 'import "link.gbn"\n'})
    repo.write({"a.gbn": model(2), "limits.gbn": 'import "b.gbn"\n'})
    on_target(repo, {"limits.gbn": limits("link.gbn")})
    assert exceeded(repo.gate(status=1)) == [approx(KL)]


def test_the_targets_limit_binds_a_model_that_it_moved_with_its_table(repo, start):
    text, table = 'nodes from "a.csv"\n', "name,mean,sd\nA,0,1\n"
    start({"a.gbn": text, "a.csv": table})
    repo.edit("a.csv", "A,0", "A,2")
    on_target(repo, {"new/a.gbn": text + LIMIT, "new/a.csv": table}, "a.gbn", "a.csv")
    assert exceeded(repo.gate(status=1)) == [approx(KL)]


def test_the_targets_limit_binds_a_model_whose_parts_the_branch_joins(repo, start):
    start({"a.gbn": 'import "part.gbn"\n' + NOTES, "part.gbn": model()})
    repo.git("rm", "-q", "part.gbn")
    repo.write({"a.gbn": model(2) + NOTES})
    on_target(repo, {"a.gbn": 'import "part.gbn"\n' + NOTES + LIMIT})
    assert exceeded(repo.gate(status=1)) == [approx(KL)]


def test_a_limit_on_a_node_that_only_the_target_has_is_not_silent(repo, start):
    start({"a.gbn": model()})
    child = "node B { intercept = 0, sd = 1 }\narc A -> B = 1\nassert change(mean(B)) < 1\n"
    on_target(repo, {"a.gbn": model() + child})
    repo.append("a.gbn", "# a comment")
    repo.gate(status=0)
    repo.write({"a.gbn": model(2)})
    repo.gate(status=2)


def test_the_targets_limit_binds_a_model_that_it_renamed_and_grew(repo, start):
    start({"a.gbn": model() + NOTES})
    on_target(repo, {"b.gbn": model() + NOTES + model(0, "B") + model(0, "C") + LIMIT}, "a.gbn")
    repo.edit("a.gbn", "mean = 0", "mean = 2")
    stored = sorted((repo.top / ".git").rglob("*"))
    for paths in ([], ["a.gbn"]):
        files = repo.gate(*paths, status=1)
        assert exceeded(files) == [approx(KL)]
    assert sorted((repo.top / ".git").rglob("*")) == stored
    repo.edit("a.gbn", "node A", waiver(files["b.gbn"]) + "\nnode A")
    repo.gate(status=0)


def test_the_targets_limit_binds_the_right_one_of_two_folders_that_it_renamed(repo, start):
    text, table = 'nodes from "a.csv"\n', "name,mean,sd\nA,{},1\n".format
    start({"eu/a.gbn": text, "eu/a.csv": table(0), "us/a.gbn": text, "us/a.csv": table(7)})
    repo.write({"eu/a.csv": table(2)})
    moved = {"west/a.gbn": text + LIMIT, "west/a.csv": table(0)}
    moved |= {"america/a.gbn": text, "america/a.csv": table(7)}
    on_target(repo, moved, "eu/a.gbn", "eu/a.csv", "us/a.gbn", "us/a.csv")
    assert exceeded(repo.gate(status=1)) == [approx(KL)]


def test_an_old_limit_is_judged_on_the_merge_if_the_target_changed_the_model(repo, start):
    rest = "node B { intercept = 0, sd = 1 }\nassert change(mean(B)) < 1\n"
    start({"a.gbn": model() + NOTES + rest, "other.gbn": model()})
    repo.edit("a.gbn", "mean = 0", "mean = 2")
    on_target(repo, {"a.gbn": model() + NOTES + rest + "arc A -> B = 3\n"})
    assert exceeded(repo.gate(status=1)) == [approx(6)]
    repo.gate("other.gbn", status=0)


def test_one_accept_line_serves_the_branch_and_the_target(repo, start):
    start({"a.gbn": model() + NOTES + LIMIT})
    repo.edit("a.gbn", "mean = 0", "mean = 2")
    on_target(repo, {"a.gbn": model() + NOTES + LIMIT.replace("0.1", "0.2"), "l.gbn": limits()})
    files = repo.gate(status=1)
    assert exceeded(files) == [approx(KL)] * 3
    repo.edit("a.gbn", "node A", waiver(files["a.gbn"]) + "\nnode A")
    repo.gate(status=0)


@pytest.mark.parametrize(
    ("base", "target"),
    [
        ({"a.gbn": model()}, {"a.gbn": 'import "m/a.gbn"\n', "m/a.gbn": model() + LIMIT}),
        ({}, {"a.gbn": model() + LIMIT}),  # the branch's first commit was squashed into it
    ],
)
def test_a_conflict_with_the_targets_limits_is_refused(repo, start, base, target):
    start(base)
    repo.write({"a.gbn": model(2) + LIMIT * (not base)})
    on_target(repo, target)
    assert "conflicts with main in a.gbn" in refusal()


def test_a_conflict_in_another_file_does_not_matter(repo, start):
    start({"a.gbn": model(), "README": "a\n"})
    repo.write({"a.gbn": model(0.1), "README": "b\n"})
    on_target(repo, {"limits.gbn": limits(), "README": "c\n"})
    assert repo.gate(status=0)["limits.gbn"]["kl"] == approx(0.005)


@pytest.mark.parametrize("limited", ["limits.gbn", "whole.gbn"])
def test_a_conflict_in_a_model_with_no_limit_does_not_matter(repo, start, limited):
    whole = 'import "a.gbn"\nimport "b.gbn"\n'
    start({"a.gbn": model(), "b.gbn": model(0, "B"), "whole.gbn": whole})
    repo.write({"a.gbn": model(0.1), "b.gbn": model(5, "B")})
    text = {"limits.gbn": limits(), "whole.gbn": whole + LIMIT}[limited]
    on_target(repo, {limited: text, "b.gbn": model(6, "B")})
    if limited == "whole.gbn":
        assert "conflicts with main in b.gbn" in refusal()
        return
    repo.gate(status=0)
    repo.write({"a.gbn": model(2)})
    assert exceeded(repo.gate(status=1)) == [approx(KL)]


def test_a_model_that_the_target_deleted_matters_only_if_a_limited_one_gained_nodes(repo, start):
    other = model(0, "B") + NOTES + LIMIT
    start({"a.gbn": model(), "b.gbn": other, "c.gbn": model()})
    repo.write({"a.gbn": model(2)})
    on_target(repo, {"b.gbn": other + "# note\n", "limits.gbn": limits("c.gbn")}, "a.gbn")
    repo.gate(status=0)
    on_target(repo, {"b.gbn": other + model()})
    assert "conflicts with main in a.gbn" in refusal()


def test_a_conflict_outside_the_paths_does_not_matter(repo, start):
    start({"a.gbn": model() + LIMIT, "b.gbn": model() + LIMIT})
    repo.write({"a.gbn": model(0.1) + LIMIT, "b.gbn": model(0.1) + LIMIT})
    on_target(repo, {"b.gbn": model(0.2) + LIMIT, "limits.gbn": limits()})
    repo.gate("a.gbn", status=0)
    assert "limits of main:b.gbn" in refusal()


@pytest.mark.parametrize("undone", ["a", "b", "c"])
def test_a_branch_with_several_merge_bases_is_compared_with_all_their_work(repo, start, undone):
    start({f"{name}.gbn": model() + LIMIT for name in "abc"})
    for name in "abc":
        repo.git("switch", "-q", "-c", name, "main")
        repo.commit({f"{name}.gbn": model(2) + LIMIT})
    for branch in ("main", "work"):
        repo.git("switch", "-q", branch)
        for name in "abc":
            repo.git("merge", "-q", "--no-ff", "-m", f"into {branch}", name)
    assert repo.gate(status=0) == {}
    repo.write({f"{undone}.gbn": model() + LIMIT})
    assert exceeded(repo.gate(status=1)) == [approx(KL)]


@pytest.mark.parametrize("option", ["--filter=blob:none", "--depth=2", "--sparse"])
def test_the_merge_works_in_the_clones_of_ci(repo, start, tmp_path, monkeypatch, option):
    start({"m/a.gbn": model() + NOTES})
    repo.write({"m/a.gbn": model(2) + NOTES})
    on_target(repo, {"m/a.gbn": model() + NOTES + LIMIT})
    repo.git("config", "uploadpack.allowFilter", "true")
    repo.git("clone", "-q", option, "--no-single-branch", repo.top.as_uri(), tmp_path / "ci")
    repo.git("-C", tmp_path / "ci", "switch", "-q", "--detach")
    monkeypatch.chdir(tmp_path / "ci")
    monkeypatch.delenv("GIT_NO_LAZY_FETCH", raising=False)
    assert exceeded(repo.gate(status=1, against="origin/main")) == [approx(KL)]


def test_the_merge_follows_the_repositorys_drivers_and_runs_no_filter(repo, start):
    attributes = "*.gbn merge=union\n*.bin filter=absent\n"
    start({"a.gbn": model() + NOTES, ".gitattributes": attributes})
    repo.write({"a.gbn": model(2) + NOTES + "# refitted\n", "data.bin": "0"})
    on_target(repo, {"a.gbn": model() + NOTES + LIMIT})
    for key, value in {"clean": "cat", "smudge": "false", "required": "true"}.items():
        repo.git("config", f"filter.absent.{key}", value)
    assert exceeded(repo.gate(status=1)) == [approx(KL)]


def test_a_move_that_breaks_the_targets_limits_is_refused(repo, start):
    start({"a.gbn": model()})
    repo.git("mv", "a.gbn", "b.gbn")
    on_target(repo, {"limits.gbn": limits()})
    assert "once this change is merged into main" in refusal()


def test_the_targets_limits_in_a_submodule_bind_or_are_refused(repo, start, tmp_path, monkeypatch):
    def clone(name, *options):
        allowed = ("-c", "protocol.file.allow=always")
        repo.git(*allowed, "clone", "-q", *options, repo.top, tmp_path / name)
        monkeypatch.chdir(tmp_path / name)

    (tmp_path / "policy").mkdir()
    policy = Repo(tmp_path / "policy")
    policy.commit({"l.gbn": LIMIT.replace("0.1", "100")})
    start({"a.gbn": model() + NOTES})
    repo.commit({"a.gbn": model(2) + NOTES})
    repo.git("switch", "-q", "main")
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", policy.top, "pol")
    repo.commit({"a.gbn": model() + NOTES + 'import "pol/l.gbn"\n'})
    clone("without", "--branch=work")
    assert "has the submodule pol" in refusal("--against", "origin/main")
    assert "pol is not checked out" in refusal("--against", "origin/main", "a.gbn")

    repo.git("switch", "-q", "work")
    repo.git("merge", "-q", "--no-edit", "main")
    clone("behind", "--recurse-submodules")
    repo.gate(status=0, against="origin/main")
    policy.commit({"l.gbn": LIMIT})
    repo.git("switch", "-q", "main")
    repo.git("-C", "pol", "pull", "-q")
    repo.commit()
    repo.git("-C", tmp_path / "behind", "fetch", "-q", "--no-recurse-submodules")
    assert "lacks the commit" in refusal("--against", "origin/main")
    repo.git("-C", tmp_path / "behind/pol", "fetch", "-q")
    assert exceeded(repo.gate(status=1, against="origin/main")) == [approx(KL)]


def test_the_targets_limit_binds_an_uncommitted_edit_in_a_submodule(repo, start, tmp_path):
    (tmp_path / "library").mkdir()
    Repo(tmp_path / "library").commit({"a.gbn": model()})
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", tmp_path / "library", "lib")
    start({})
    on_target(repo, {"limits.gbn": limits("lib/a.gbn")})
    repo.write({"lib/a.gbn": model(2)})
    assert exceeded(repo.gate(status=1)) == [approx(KL)]


def test_a_submodule_that_both_sides_move_forward_is_merged(repo, start, tmp_path):
    (tmp_path / "library").mkdir()
    library = Repo(tmp_path / "library")
    for text in (model(), model(1) + LIMIT, model(3)):
        library.commit({"a.gbn": text})
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", library.top, "lib")
    repo.git("-C", "lib", "checkout", "-q", "main~2")
    start({})
    repo.git("switch", "-q", "main")
    repo.git("-C", "lib", "checkout", "-q", "main~1")
    repo.commit()
    repo.git("switch", "-q", "work")
    repo.git("-C", "lib", "checkout", "-q", "main")
    repo.commit()
    assert exceeded(repo.gate(status=1)) == [approx(KL)]

    repo.git("-C", "lib", "checkout", "-q", "main~2")
    repo.write({"lib/a.gbn": model(3)})
    repo.git("-C", "lib", "commit", "-qam", "a fork")
    repo.commit()
    assert "conflicts with main in lib" in refusal()


def hook():
    return gbnc("diff", "--pre-commit").exit_code


@pytest.mark.parametrize("kept", [0.1, 2])
def test_the_hook_judges_only_what_a_merge_adds_to_its_parents(repo, start, kept):
    start({"a.gbn": model(), "b.gbn": model() + LIMIT, "limits.gbn": limits()})
    repo.write({"a.gbn": model(0.1)})
    on_target(repo, {"a.gbn": model(2), "b.gbn": model(2) + LIMIT})
    repo.git("merge", "-q", "--no-commit", "-Xours", "main")
    repo.write({"a.gbn": model(kept)})
    assert hook() == 0
    repo.write({"a.gbn": model(5)})
    assert hook() == 1


@pytest.mark.parametrize("how", ["merge", "rebase"])
def test_a_push_is_not_blamed_for_the_default_branch(repo, start, monkeypatch, how):
    start({"a.gbn": model() + LIMIT, "b.gbn": model() + LIMIT})
    repo.write({"b.gbn": model(0.1) + LIMIT})
    on_target(repo, {"a.gbn": model(2) + LIMIT})
    repo.git("update-ref", "refs/remotes/origin/main", "main")
    monkeypatch.setenv("PRE_COMMIT_REMOTE_NAME", "origin")
    monkeypatch.setenv("PRE_COMMIT_FROM_REF", repo.git("rev-parse", "HEAD").strip())
    repo.git(how, "-q", "main")
    assert hook() == 0
    repo.commit({"a.gbn": model(0) + LIMIT})
    assert hook() == 1


@pytest.mark.parametrize("home", ["a.gbn", "l.gbn"])
def test_a_plain_assertion_of_the_tip_is_evaluated_on_the_merge(repo, start, home):
    start({"a.gbn": model() + NOTES})
    repo.edit("a.gbn", "mean = 0", "mean = 2")
    text = model() + NOTES if home == "a.gbn" else 'import "a.gbn"\n'
    on_target(repo, {home: text + "assert mean(A) < 1\n"})
    for paths in ([], ["a.gbn"]):
        files = repo.gate(*paths, status=1)
        (result,) = files[home]["results"]
        assert result["value"] == approx(2)
        assert f"at main:{home}:" in gbnc("diff", "--against", "main", *paths).output
        assert files[home]["accept"] is None
    repo.edit("a.gbn", "mean = 2", "mean = 0.5")
    assert [each["passed"] for each in repo.gate(status=0)[home]["results"]] == [True]


def test_a_plain_assertion_that_holds_on_each_side_must_hold_on_the_merge(repo, start):
    rest = "node B { intercept = 0, sd = 1 }\nassert mean(B) < 1\n"
    start({"a.gbn": model() + NOTES + rest})
    repo.edit("a.gbn", "mean = 0", "mean = 2")
    on_target(repo, {"a.gbn": model() + NOTES + rest + "arc A -> B = 3\n"})
    assert exceeded(repo.gate(status=1)) == [approx(6)]


def test_a_conflict_does_not_hide_a_new_plain_assertion(repo, start):
    old = "assert sd(A) < 2\n"
    start({"a.gbn": model() + old})
    repo.edit("a.gbn", "mean = 0", "mean = 2")
    on_target(repo, {"a.gbn": model(0.5) + old})
    repo.gate(status=0)
    on_target(repo, {"a.gbn": model(0.5) + old + "assert mean(A) < 1\n"})
    assert "merge main into this branch" in refusal()


def test_a_plain_assertion_of_the_tip_that_the_merge_drops_is_listed(repo, start):
    start({"a.gbn": 'import "l.gbn"\n' + model(), "l.gbn": "assert sd(A) < 2\n"})
    repo.write({"a.gbn": model(2), "b.gbn": 'import "l.gbn"\n' + model()})
    on_target(repo, {"l.gbn": "assert sd(A) < 2\nassert mean(A) < 1\n"})
    dropped = repo.gate(status=0)["a.gbn"]["dropped_assertions"]
    assert [(each["value"], each["passed"]) for each in dropped] == [(1, True), (2, False)]
    repo.gate("--strict", status=1)


def test_a_plain_assertion_of_the_tip_asks_for_no_second_accept_line(repo, start):
    start({"a.gbn": model() + NOTES + model(0, "B")})
    repo.write({"a.gbn": model() + NOTES})
    on_target(repo, {"a.gbn": model(0.5) + "assert mean(A) < 1\n" + NOTES + model(0, "B")})
    repo.append("a.gbn", waiver(repo.gate(status=1)["a.gbn"]))
    repo.gate(status=0)


def test_the_targets_limit_binds_a_model_that_moves_into_the_paths(repo, start):
    start({"draft/a.gbn": model() + NOTES})
    repo.git("rm", "-q", "draft/a.gbn")
    repo.write({"models/a.gbn": model(2) + NOTES})
    on_target(repo, {"draft/a.gbn": model() + NOTES + LIMIT})
    for path in ("models", "models/a.gbn"):
        assert exceeded(repo.gate(path, status=1)) == [approx(KL)]
    on_target(repo, {"draft/a.gbn": model() + NOTES, "l.gbn": limits("draft/a.gbn")})
    repo.gate("models", status=2)


def test_the_accept_line_is_asked_for_in_a_file_that_the_branch_has(repo, start):
    start({"a.gbn": model()})
    repo.write({"a.gbn": model(2)})
    on_target(repo, {"l.gbn": limits()})
    assert "add this to a.gbn," in gbnc("diff", "--against", "main").output
    repo.append("a.gbn", waiver(repo.gate(status=1)["l.gbn"]))
    repo.gate(status=0)
