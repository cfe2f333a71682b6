"""The pull requests that a team would really open, each in a real repository."""

import json
import math
import shlex
import shutil
import subprocess

import pytest
from pytest import approx

from tests.analysis.gate.support import waiver
from tests.support import gbnc

NODES = """\
node Age { mean = 40, sd = 10 }
node Height { intercept = 1.5, sd = 0.1 }
node Weight { intercept = -60, sd = 8 }
"""
ARCS = """\
arc Age -> Height = 0.005
arc Height -> Weight = 80
"""
MODEL = NODES + ARCS
SCENARIO = """\
import "model.gbn"
evidence tall { Height = 1.9 }
assert drift() < 0.1
assert change(mean(Weight | tall)) < 1
"""
HEAVIER_KL = 0.5  # Weight's intercept up by one sd


@pytest.fixture
def team(repo):
    repo.commit({"model.gbn": MODEL, "scenario.gbn": SCENARIO})
    repo.git("switch", "-q", "-c", "work")
    return repo


def make_heavier(repo, name="model.gbn"):
    repo.edit(name, "intercept = -60", "intercept = -52")


def kinds(file):
    return [change["kind"] for change in file["changes"]]


def test_nothing_changed(team):
    assert team.gate(status=0) == {}
    assert "2 untouched" in gbnc("diff", "--against", "main").stdout


def test_an_edit_to_the_model_triggers_the_untouched_scenario(team):
    make_heavier(team)
    files = team.gate(status=1)
    assert files["scenario.gbn"]["kl"] == approx(HEAVIER_KL)
    assert not files["scenario.gbn"]["passed"]
    (change,) = files["scenario.gbn"]["changes"]
    assert (change["old"], change["new"], change["file"], change["line"]) == (
        -60,
        -52,
        "model.gbn",
        3,
    )
    assert team.gate("model.gbn", status=1).keys() == files.keys()


def test_a_rename_needs_its_line(team):
    team.edit("model.gbn", "Age", "Years")
    assert "node removed: Age" in team.gate(status=1)["scenario.gbn"]["failures"]
    team.append("scenario.gbn", "renamed Age -> Years")
    for file in team.gate("--max-kl", "0", status=0).values():
        assert (file["kl"], kinds(file)) == (0, ["node renamed"])


def test_a_new_mediator_is_marginalised_out(team):
    team.edit("model.gbn", "intercept = -60, sd = 8", "intercept = -60, variance = 48")
    mediator = (
        "node Frame { intercept = 0, sd = 2 }\narc Height -> Frame = 40\narc Frame -> Weight = 2"
    )
    team.edit("model.gbn", "arc Height -> Weight = 80", mediator)
    file = team.gate(status=0)["scenario.gbn"]
    assert file["kl"] == approx(0, abs=1e-20)
    assert file["not_gated"] == ["Frame"]
    team.edit("model.gbn", "variance = 48", "variance = 240")
    assert team.gate(status=1)["scenario.gbn"]["kl"] == approx((math.log(4) + 1 / 4 - 1) / 2)


def test_metres_to_millimetres_with_the_old_evidence_still_in_metres(team):
    team.edit("model.gbn", "intercept = 1.5, sd = 0.1", "intercept = 1500, sd = 100")
    team.edit("model.gbn", "= 0.005", "= 5")
    team.edit("model.gbn", "= 80", "= 0.08")
    team.edit("scenario.gbn", "1.9", "1900")
    team.gate(status=1)
    team.append("model.gbn", "renamed Height -> Height scale 1000")
    file = team.gate(status=0)["scenario.gbn"]
    assert (file["kl"], kinds(file)) == (0, ["units changed"])
    team.commit()
    team.edit("model.gbn", "sd = 8", "sd = 8.1")
    assert kinds(team.gate(status=0, against="work")["scenario.gbn"]) == ["sd"]


def test_a_table_only_edit(repo):
    arcs = "from,to,coefficient\nAge,Height,0.005\nHeight,Weight,80\n"
    model = NODES + 'arcs from "data/arcs.csv"\n'
    repo.commit({"model.gbn": model, "scenario.gbn": SCENARIO, "data/arcs.csv": arcs})
    repo.edit("data/arcs.csv", ",80", ",90")
    for paths in ([], ["data/arcs.csv"], ["scenario.gbn"]):
        (change,) = repo.gate(*paths, status=1)["scenario.gbn"]["changes"]
        assert (change["file"], change["line"], change["new"]) == ("data/arcs.csv", 3, 90)


@pytest.mark.parametrize("loosened", ["assert drift() < 10\n", ""])
def test_a_change_cannot_loosen_its_own_limit(team, loosened):
    team.write({"scenario.gbn": 'import "model.gbn"\n' + loosened})
    team.gate(status=0)
    make_heavier(team)
    results = team.gate(status=1)["scenario.gbn"]["results"]
    failed = [result["expression"] for result in results if not result["passed"]]
    assert failed == ["drift() < 0.1", "change(mean(Weight | tall)) < 1"]


def test_a_change_cannot_swap_the_evidence_of_its_limit(team):
    team.edit("scenario.gbn", "assert drift() < 0.1\n", "")
    team.commit()
    team.edit("model.gbn", "= 80", "= 90")
    team.edit("scenario.gbn", "1.9", "0")
    results = team.gate(status=1, against="work")["scenario.gbn"]["results"]
    assert [result["value"] for result in results] == [approx(19), approx(0)]


def test_an_accepted_change_and_nothing_after_it(team):
    make_heavier(team)
    printed = gbnc("diff", "--against", "main", "--max-kl", "0.2").stdout.splitlines()
    (line,) = (each.strip() for each in printed if each.strip().startswith("accept "))
    team.append("scenario.gbn", line)
    assert "until it gives the reason" in team.gate(status=1)["scenario.gbn"]["notes"][0]
    team.edit("scenario.gbn", "...", "meant")
    assert team.gate("--max-kl", "0.2", status=0)["scenario.gbn"]["accepted"] == "meant"
    team.gate("--strict", status=1)
    team.commit()
    team.edit("model.gbn", "-52", "-44")
    assert "names another change" in team.gate(status=1)["scenario.gbn"]["notes"][0]
    team.gate(status=1, against="work")


def test_accept_does_not_waive_a_plain_assertion(team):
    make_heavier(team)
    team.append("scenario.gbn", waiver(team.gate(status=1)["scenario.gbn"]))
    team.append("scenario.gbn", "assert mean(Weight) < 80")
    team.gate(status=1)


def test_splitting_a_model_over_files_and_joining_it_again(team):
    first, rest = NODES.split("\n", 1)
    parts = {"parts/a.gbn": first, "parts/b.gbn": rest, "parts/arcs.gbn": ARCS}
    team.commit({**parts, "model.gbn": "".join(f'import "{name}"\n' for name in parts)})
    assert {file["status"] for file in team.gate("--max-kl", "0", status=0).values()} == {
        "unchanged"
    }
    team.write({"parts/a.gbn": rest, "parts/b.gbn": first})
    team.gate("--max-kl", "0", status=0, against="work")
    make_heavier(team, "parts/a.gbn")
    assert team.gate(status=1, against="work")["scenario.gbn"]["kl"] == approx(HEAVIER_KL)
    shutil.rmtree(team.top / "parts")
    team.write({"model.gbn": MODEL})
    team.gate("--max-kl", "0", status=0, against="work")


@pytest.mark.parametrize("staged", [True, False])
def test_moved_files_are_followed(team, staged):
    (team.top / "new place").mkdir()
    for old, new in (("model.gbn", "body.gbn"), ("scenario.gbn", "limits.gbn")):
        (team.top / old).rename(team.top / "new place" / new)
    team.edit("new place/limits.gbn", "model.gbn", "body.gbn")
    if staged:
        team.commit()
    assert team.gate(status=0)["new place/limits.gbn"]["old_path"] == "scenario.gbn"
    make_heavier(team, "new place/body.gbn")
    assert team.gate(status=1)["new place/limits.gbn"]["kl"] == approx(HEAVIER_KL)
    team.gate("new place", status=1)


def test_a_deleted_model_fails_until_accepted(team):
    team.git("rm", "-q", "model.gbn", "scenario.gbn")
    files = team.gate(status=1)
    assert {file["status"] for file in files.values()} == {"deleted"}
    team.write({"accepted.gbn": waiver(files["model.gbn"])})
    team.gate(status=0)
    team.gate("--strict", status=1)
    assert gbnc("check", ".").exit_code == 0


def test_deleting_or_emptying_the_file_that_holds_the_limits_fails(team):
    team.write({"scenario.gbn": 'accept "000000000000" because "no"\n'})
    assert team.gate(status=1)["scenario.gbn"]["status"] == "deleted"
    (team.top / "scenario.gbn").unlink()
    assert team.gate(status=1)["scenario.gbn"]["status"] == "deleted"


def test_a_new_model_is_listed_and_its_assertions_run(team):
    team.write({"other.gbn": "node A { mean = 0, sd = 1 }\nassert drift() < 1\n"})
    assert team.gate(status=0)["other.gbn"]["status"] == "new"
    assert "not gated" in gbnc("diff", "--against", "main").stdout
    team.append("other.gbn", "assert mean(A) > 1")
    team.gate(status=1)


def test_a_run_from_a_subfolder_sees_the_whole_repository(team, monkeypatch):
    team.commit({"deep er/notes.txt": ""})
    make_heavier(team)
    monkeypatch.chdir("deep er")
    assert team.gate(status=1)["../scenario.gbn"]["kl"] == approx(HEAVIER_KL)
    for old in ("main:model.gbn", "main:../model.gbn"):
        done = gbnc("diff", old, "../model.gbn", "--format", "json")
        assert json.loads(done.stdout)["files"][0]["kl"] == approx(HEAVIER_KL)


def test_later_work_on_the_base_is_not_counted(team):
    team.git("switch", "-q", "main")
    make_heavier(team)
    team.commit()
    team.git("switch", "-q", "work")
    assert team.gate(status=0) == {}


def test_small_steps_add_up_against_a_release(team):
    team.git("tag", "v1")
    for intercept in range(-60, -57):
        team.edit("model.gbn", f"= {intercept},", f"= {intercept + 0.5},")
        team.gate(status=0, against="HEAD")
        team.commit()
        team.edit("model.gbn", f"= {intercept + 0.5},", f"= {intercept + 1},")
        team.commit()
    team.gate(status=1, against="v1")


def test_a_link_is_followed_at_the_old_revision(repo):
    repo.write({"v1.txt.gbn": MODEL, "v2.txt.gbn": MODEL.replace("-60", "-52")})
    (repo.top / "model.gbn").symlink_to("v1.txt.gbn")
    repo.commit({"scenario.gbn": SCENARIO})
    (repo.top / "model.gbn").unlink()
    (repo.top / "model.gbn").symlink_to("v2.txt.gbn")
    assert repo.gate(status=1)["scenario.gbn"]["kl"] == approx(HEAVIER_KL)


def test_a_model_in_a_submodule(repo, tmp_path):
    (tmp_path / "library").mkdir()
    library = type(repo)(tmp_path / "library")
    library.commit({"model.gbn": MODEL})
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", str(library.top), "lib")
    repo.commit({"scenario.gbn": SCENARIO.replace("model.gbn", "lib/model.gbn")})
    make_heavier(repo, "lib/model.gbn")
    assert repo.gate(status=1)["scenario.gbn"]["kl"] == approx(HEAVIER_KL)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--against", "mian"], "no revision mian"),
        (["--against=--output=x"], "no revision"),
        (["--against", "main", "nothing"], "nothing matches no model"),
        (["--against", "main", "nothing.gbn"], "matches no model"),
        (["--against", "main", "--max-kl", "nan"], "finite"),
        (["main:nothing.gbn", "model.gbn"], "no file nothing.gbn at main"),
        (["model.gbn"], "two versions"),
    ],
)
def test_what_cannot_be_read_never_passes(team, arguments, message):
    done = gbnc("diff", *arguments)
    assert (done.exit_code, message in done.stderr) == (2, True), done.output


def test_a_broken_edit_or_a_deleted_import_never_passes(team):
    team.append("model.gbn", "arc Weight -> Age = 1")
    team.gate(status=2)
    (team.top / "model.gbn").unlink()
    team.gate(status=2)


def test_the_repair_of_a_broken_base_merges_by_accept(team):
    team.append("model.gbn", "arc Weight -> Age = 1")
    team.commit()
    team.write({"model.gbn": MODEL})
    for file in team.gate(status=2, against="work").values():
        team.append("model.gbn", waiver(file))
    assert team.gate(status=0, against="work")["scenario.gbn"]["status"] == "repaired"


@pytest.mark.parametrize("branches", ["--single-branch", "--no-single-branch"])
def test_a_shallow_clone_prints_a_fetch_command_that_works(team, tmp_path, monkeypatch, branches):
    make_heavier(team)
    team.commit()
    team.git("clone", "-q", "--depth=1", branches, team.top.as_uri(), str(tmp_path / "shallow"))
    monkeypatch.chdir(tmp_path / "shallow")
    done = gbnc("diff", "--against", "origin/main")
    assert (done.exit_code, "shallow" in done.stderr) == (2, True)
    command = shlex.split(done.stderr[done.stderr.index("git fetch") :])
    subprocess.run(command, check=True, capture_output=True)
    team.gate(status=1, against="origin/main")


def test_a_model_that_becomes_a_fragment_of_a_new_file_is_followed_there(repo):
    repo.commit({"model.gbn": MODEL})
    repo.write({"model.gbn": ARCS, "whole.gbn": 'import "model.gbn"\n' + NODES})
    make_heavier(repo, "whole.gbn")
    assert repo.gate("--max-kl", "0.1", status=1)["whole.gbn"]["kl"] == approx(HEAVIER_KL)


def test_a_model_is_still_gated_when_another_begins_to_import_it(repo):
    repo.commit({"model.gbn": MODEL, "other.gbn": "node Z { mean = 0, sd = 1 }\n"})
    repo.append("other.gbn", 'import "model.gbn"')
    repo.gate("--max-kl", "0", status=0)
    make_heavier(repo)
    assert repo.gate("--max-kl", "0.1", status=1)["model.gbn"]["kl"] == approx(HEAVIER_KL)


def test_limits_bind_the_change_that_points_them_at_a_copy(team):
    team.write({"frozen.gbn": MODEL})
    team.edit("scenario.gbn", "model.gbn", "frozen.gbn")
    team.gate(status=0)
    make_heavier(team)
    file = team.gate(status=1)["model.gbn"]
    assert [result["value"] for result in file["results"]] == [approx(HEAVIER_KL), approx(8)]
    team.append("model.gbn", waiver(file))
    team.gate(status=0)


def test_accepting_deleted_limits_waives_neither_an_edit_nor_the_loss_of_the_model(team):
    (team.top / "scenario.gbn").unlink()
    team.write({"accepted.gbn": waiver(team.gate(status=1)["scenario.gbn"]) + "\n"})
    team.gate(status=0)
    make_heavier(team)
    assert not team.gate(status=1)["model.gbn"]["passed"]
    (team.top / "model.gbn").unlink()
    team.gate(status=1)


def test_limits_may_move_into_the_model(team):
    (team.top / "scenario.gbn").unlink()
    team.append("model.gbn", SCENARIO.partition("\n")[2])
    team.gate(status=0)
    team.edit("model.gbn", "< 0.1", "< 10")
    team.gate(status=1)


def test_a_loosened_limit_is_pointed_out(team):
    team.edit("scenario.gbn", "< 0.1", "< 10")
    assert team.gate(status=0)["scenario.gbn"]["dropped_limits"] == ["drift() < 0.1"]
    for form in ("text", "markdown", "github"):
        assert "edited or removed" in gbnc("diff", "--against", "main", "--format", form).stdout


def test_deleting_the_file_that_puts_the_parts_together_deletes_the_model(repo):
    whole = 'import "nodes.gbn"\nimport "arcs.gbn"\n'
    questions = 'import "model.gbn"\nquery mean(Age)\n'
    repo.commit({"nodes.gbn": NODES, "arcs.gbn": ARCS, "model.gbn": whole, "ask.gbn": questions})
    (repo.top / "ask.gbn").unlink()
    repo.gate(status=0)
    (repo.top / "model.gbn").unlink()
    assert repo.gate(status=1)["model.gbn"]["status"] == "deleted"


def test_a_structure_left_to_fit_is_listed_but_cannot_replace_a_model(team):
    structure = "node Age\nnode Height\narc Age -> Height\n"
    team.commit({"structure.gbn": structure})
    assert team.gate(status=0)["structure.gbn"]["status"] == "unfitted"
    team.append("structure.gbn", "node Weight")
    team.gate(status=0, against="work")
    team.append("structure.gbn", "assert mean(Age) < 50")
    team.gate(status=2, against="work")
    team.write({"structure.gbn": MODEL})
    assert team.gate(status=0, against="work")["structure.gbn"]["status"] == "new"
    team.commit()
    team.write({"structure.gbn": structure})
    team.gate(status=2, against="work")


@pytest.mark.parametrize("ref", ["", "0" * 40])
def test_an_unset_ci_variable_is_named_as_such(team, ref):
    done = gbnc("diff", f"--against={ref}")
    assert (done.exit_code, "outside a pull request" in done.stderr) == (2, True)


def test_limits_outside_the_path_bind_when_they_are_pointed_elsewhere_or_deleted(team):
    team.write({"frozen.gbn": MODEL})
    team.edit("scenario.gbn", "model.gbn", "frozen.gbn")
    make_heavier(team)
    assert not team.gate("model.gbn", status=1)["model.gbn"]["passed"]
    (team.top / "scenario.gbn").unlink()
    assert not team.gate("model.gbn", status=1)["model.gbn"]["passed"]


def test_a_fixed_mark_is_listed_and_costs_nothing(team):
    table = "node S [a, b] { 0.5, 0.5 }\nnode T [c, d] given S {\n a: 0.1, 0.9%s\n b: 1, 0\n}\n"
    team.commit({"model.gbn": MODEL.replace("= 80", "= 80 fixed") + table % ""})
    team.write({"model.gbn": table % " fixed" + MODEL})
    file = team.gate("--max-kl", "0", status=0, against="work")["scenario.gbn"]
    assert [(each["kind"], each["subject"]) for each in file["changes"]] == [
        ("fixed mark removed", "arc Height -> Weight"),
        ("fixed mark added", "P(T | S = a)"),
    ]
