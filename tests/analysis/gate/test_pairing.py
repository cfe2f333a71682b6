"""Files that are moved, copied, split or deleted, and the old networks that their limits get."""

import pytest
from pytest import approx

from gbndsl.analysis.gate.pairing import find_moves
from gbndsl.compiler.loader import load_text
from tests.analysis.gate.support import KL, LIMIT, exceeded, limits, model, refusal, waiver
from tests.support import calls_during, gbnc

CHILD = "node D { intercept = 0, sd = 1 }\narc A -> D = 3\n"
IMPORT = 'import "a.gbn"\n'


@pytest.mark.parametrize("paths", [[], ["limits.gbn"]])
def test_a_new_limit_binds_a_part_that_is_split_off(repo, start, paths):
    start({"whole.gbn": model() + CHILD})
    repo.write({"a.gbn": model(), "whole.gbn": IMPORT + CHILD, "limits.gbn": limits()})
    repo.gate(*paths, status=0)
    repo.write({"a.gbn": model(2)})
    repo.edit("whole.gbn", "intercept = 0", "intercept = 9")
    assert exceeded(repo.gate(*paths, status=1)) == [approx(KL)]


def test_a_new_limit_binds_a_model_that_leaves_an_import_in_its_place(repo, start):
    start({"a.gbn": model()})
    repo.write({"core.gbn": model(2) + LIMIT, "a.gbn": 'import "core.gbn"\n'})
    assert exceeded(repo.gate(status=1)) == [approx(KL)]


def test_a_new_files_own_nodes_follow_the_old_network(repo, start):
    start({"a.gbn": model()})
    own = IMPORT + CHILD + "arc N -> D = 1\nassert change(mean(D)) < 1\n" + LIMIT
    repo.write({"a.gbn": model() + model(5, "N"), "d.gbn": own})
    repo.gate(status=0)
    repo.edit("a.gbn", "mean = 0", "mean = 2")
    assert exceeded(repo.gate(status=1)) == [approx(6), approx(KL)]


def test_a_new_files_arc_into_an_old_node_is_no_change(repo, start):
    start({"a.gbn": "node A { intercept = 0, sd = 1 }\n"})
    repo.edit("a.gbn", "= 0", "= 2")
    repo.write({"variant.gbn": limits() + model(5, "N") + "arc N -> A = 4\n"})
    assert exceeded(repo.gate(status=1)) == [approx(KL)]


def test_a_new_files_limit_marginalises_out_a_new_mediator(repo, start):
    start({"a.gbn": model() + "node B { intercept = 0, variance = 2 }\narc A -> B = 1\n"})
    chain = "".join(f"node {n} {{ intercept = 0, sd = 1 }}\n" for n in "MB")
    repo.write({"a.gbn": model() + chain + "arc A -> M = 1\narc M -> B = 1\n"})
    repo.write({"d.gbn": limits() + CHILD})
    assert repo.gate(status=0)["d.gbn"]["kl"] == approx(0, abs=1e-12)


def test_a_new_file_gets_the_old_version_of_each_of_its_imports(repo, start):
    start({"a.gbn": model(), "z.gbn": model(0, "Z")})
    repo.write({"a.gbn": model(2), "z.gbn": model(1, "Z") + model(0, "Y")})
    repo.write({"l.gbn": limits("z.gbn", "a.gbn") + model(0, "Q") + "arc Y -> Q = 1\n"})
    assert exceeded(repo.gate(status=1)) == [approx(KL + 0.5)]


def test_a_new_file_reads_the_old_network_in_the_new_units(repo, start):
    start({"a.gbn": model(1)})
    repo.write({"a.gbn": "node A { mean = 10, sd = 10 }\nrenamed A -> A scale 10\n"})
    repo.write({"d.gbn": IMPORT + CHILD + "assert change(mean(D)) < 1\n"})
    repo.gate(status=0)
    repo.edit("a.gbn", "mean = 10", "mean = 12")
    assert exceeded(repo.gate(status=1)) == [approx(6)]


def test_a_new_files_tables_follow_the_old_network_across_a_new_state(repo, start):
    start({"a.gbn": "node S [no, yes] { 0.9, 0.1 }\n"})
    repo.write({"a.gbn": "node S [yes, odd, no] { 0.5, 0.1, 0.4 }\n"})
    own = (
        "node T [a, b] given S {\n yes: 0.2, 0.8\n else: 1, 0\n}\n"
        "node G given S {\n yes: intercept = 10, sd = 1\n else: intercept = 0, sd = 1\n}\n"
        "assert change(P(T = b)) < 0.1\nassert change(mean(G)) < 1\n"
    )
    repo.write({"d.gbn": IMPORT + own})
    assert exceeded(repo.gate(status=1)) == [approx(0.32), approx(4)]


def test_a_new_file_that_does_not_fit_the_old_network_is_refused(repo, start):
    nodes = model() + model(0, "B")
    start({"a.gbn": nodes + "arc A -> B = 1\n"})
    repo.write({"a.gbn": nodes, "l.gbn": limits() + model(0, "C") + "arc B -> A = 1\n"})
    assert "the limits of l.gbn cannot be evaluated" in refusal()


@pytest.fixture
def renamed_folders(repo, start):
    def files(first, second):
        models = {f"{first}/a.gbn": model(), f"{second}/a.gbn": model(5)}
        return models | {f"{folder}/limits.gbn": limits() for folder in (first, second)}

    start(files("eu", "us"))
    repo.git("rm", "-qr", "eu", "us")
    repo.write(files("west", "america"))


def test_files_with_the_same_text_are_paired_by_their_networks(repo, renamed_folders):
    assert repo.gate(status=0)["west/limits.gbn"]["old_path"] == "eu/limits.gbn"
    repo.write({"west/a.gbn": model(2)})
    assert exceeded(repo.gate(status=1)) == [approx(KL)]


def test_a_doubtful_pairing_never_passes(repo, renamed_folders):
    statuses = set()
    for west, america in ((0.1, 5.1), (5.1, 0.1)):
        repo.write({"west/a.gbn": model(west), "america/a.gbn": model(america)})
        done = gbnc("diff", "--against", "main")
        statuses.add((done.exit_code, "may have moved from" in done.stderr))
    assert statuses == {(2, True)}


def test_models_that_swap_their_numbers_as_they_move_are_followed_by_name(repo, start):
    start({"old/a.gbn": model() + LIMIT, "old/b.gbn": model(2) + LIMIT})
    repo.git("rm", "-qr", "old")
    repo.write({"new/a.gbn": model(2) + LIMIT, "new/b.gbn": model() + LIMIT})
    assert exceeded(repo.gate(status=1)) == [approx(KL)] * 2


def test_a_kept_copy_does_not_stand_in_for_a_model_that_moves(repo, start):
    start({"a.gbn": model() + LIMIT})
    repo.git("rm", "-q", "a.gbn")
    repo.write({"archive/a.gbn": model() + LIMIT, "models/a.gbn": model() + LIMIT})
    repo.gate(status=0)
    repo.write({"models/a.gbn": model(2) + LIMIT})
    assert exceeded(repo.gate(status=1)) == [approx(KL)]


@pytest.mark.parametrize(("kept", "edited"), ["xy", "yx"])
def test_limits_that_follow_the_kept_copy_bind_the_edited_one(repo, start, kept, edited):
    start({"a.gbn": model(), "limits.gbn": limits()})
    repo.git("rm", "-q", "a.gbn")
    repo.write({f"{kept}/a.gbn": model(), f"{edited}/a.gbn": model(2)})
    repo.write({"limits.gbn": limits(f"{kept}/a.gbn")})
    assert exceeded(repo.gate(status=1)) == [approx(KL)]


def test_a_deleted_file_of_limits_with_no_nodes_fails_until_accepted(repo, start):
    start({"a.gbn": 'import "l.gbn"\n' + model(), "l.gbn": LIMIT})
    repo.git("rm", "-q", "l.gbn")
    repo.write({"a.gbn": model() + LIMIT})
    repo.gate(status=0)
    repo.write({"a.gbn": model()})
    repo.append("a.gbn", waiver(repo.gate(status=1)["l.gbn"]))
    repo.gate(status=0)


def test_a_deleted_file_of_limits_is_not_taken_to_have_become_a_new_model(repo, start):
    start({"a.gbn": model(), "limits.gbn": limits()})
    repo.git("rm", "-q", "limits.gbn")
    repo.write({"twin.gbn": model()})
    assert repo.gate(status=1)["limits.gbn"]["status"] == "deleted"


@pytest.mark.parametrize("text", [model(), 'nodes from "a.csv"'])
def test_a_deleted_model_is_not_taken_to_have_become_an_import_of_its_twin(repo, start, text):
    start({"a.gbn": text, "a.csv": "name,mean,sd\nA,0,1\n", "twin.gbn": model(2)})
    repo.git("rm", "-q", "twin.gbn")
    repo.write({"ask.gbn": IMPORT + "query mean(A)\n"})
    assert repo.gate(status=1)["twin.gbn"]["status"] == "deleted"


def test_a_copy_is_not_taken_for_another_file_that_has_gone(repo, start):
    start({"a.gbn": model() + LIMIT, "twin.gbn": model(2)})
    repo.git("rm", "-q", "a.gbn", "twin.gbn")
    repo.write({"archive/a.gbn": model() + LIMIT, "models/a.gbn": model(2) + LIMIT})
    assert exceeded(repo.gate(status=1)) == [approx(KL)]


def test_two_files_of_limits_may_become_one(repo, start):
    other = "assert change(mean(A)) < 1"
    start({"a.gbn": model(), "l1.gbn": limits(), "l2.gbn": IMPORT + other})
    repo.git("rm", "-q", "l2.gbn")
    repo.gate(status=1)
    repo.append("l1.gbn", other)
    assert not any(file["dropped_limits"] for file in repo.gate(status=0).values())


@pytest.mark.parametrize("alike", [True, False])
def test_many_moves_are_matched_in_linear_work(repo, start, alike):
    texts = [model(0 if alike else n) for n in range(150)]
    old = {f"old/{n}.gbn": text for n, text in enumerate(texts)}
    new = {f"new/m{n}.gbn": text for n, text in enumerate(texts)}
    start(old)
    repo.git("rm", "-qr", "old")
    repo.write(new)
    assert len(repo.gate("--max-kl", "0", status=0)) == len(texts)

    def work(count):
        sides = [
            {path: load_text(side[path], path) for path in list(side)[:count]}
            for side in (old, new)
        ]
        return calls_during(lambda: find_moves(*sides, ())).total()

    assert work(150) < 4 * work(50)


def test_a_file_of_limits_on_a_table_has_not_moved_to_a_model_with_other_limits(repo, start):
    table = {"a.gbn": 'nodes from "a.csv"\n', "a.csv": "name,mean,sd\nA,0,1\n"}
    start(table | {"limits.gbn": limits()})
    repo.git("rm", "-q", "limits.gbn", *table)
    repo.write({"new/a.gbn": model(), "other.gbn": model() + LIMIT.replace("0.1", "9")})
    assert repo.gate(status=1)["limits.gbn"]["status"] == "deleted"


def test_a_deleted_model_has_not_moved_to_a_second_name_of_another(repo, start):
    (repo.top / "current").symlink_to("one")
    start({"one/m.gbn": model(0, "B"), "core.gbn": model() + LIMIT})
    repo.git("rm", "-q", "core.gbn", "current")
    (repo.top / "current").symlink_to("b")
    repo.write({"b/m.gbn": 'import "core.gbn"\n' + model(0, "B"), "b/core.gbn": model(2) + LIMIT})
    files = repo.gate(status=1)
    assert (files["b/core.gbn"]["old_path"], exceeded(files)) == ("core.gbn", [approx(KL)])
