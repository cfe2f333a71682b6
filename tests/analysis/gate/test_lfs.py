"""Models and tables in the real Git LFS. Every remote is a local folder."""

import shutil

import pytest
from pytest import approx

from tests.analysis.gate.support import KL, LIMIT, exceeded, limits, model, on_target, refusal
from tests.support import gbnc

pytestmark = pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")

TABLE = "name,mean,sd\nA,{},1\n".format
FILES = {"t.gbn": 'nodes from "t.csv"\n' + LIMIT, "t.csv": TABLE(0), "a.gbn": model() + LIMIT}
EDITS = {"t.csv": TABLE(2), "a.gbn": model(2) + LIMIT}


@pytest.fixture(autouse=True)
def lfs(repo, monkeypatch):
    monkeypatch.delenv("GIT_LFS_SKIP_SMUDGE", raising=False)
    repo.git("lfs", "install", "--local")
    repo.git("lfs", "track", "*.csv", "a.gbn", "limits.gbn")


def lose_objects(repo):
    shutil.rmtree(repo.top / ".git/lfs/objects")


def leave_pointer(repo, name):
    repo.write({name: repo.git("show", f"HEAD:{name}")})


def test_a_model_and_a_table_are_compared(repo, start):
    start(FILES)
    assert "git-lfs" in repo.git("show", "main:a.gbn")
    assert repo.gate(status=0) == {}
    repo.write(EDITS)
    assert exceeded(repo.gate(status=1)) == [approx(KL)] * 2
    repo.git("add", "-A")
    assert gbnc("diff", "--pre-commit").exit_code == 1
    on_target(repo, {"limits.gbn": limits()})
    assert exceeded(repo.gate(status=1)) == [approx(KL)] * 3


@pytest.mark.parametrize("setting", ["skipped", "untracked", "uninstalled", "only pointers"])
def test_fetched_objects_are_read_whatever_the_filter_does(repo, start, monkeypatch, setting):
    start(FILES)
    repo.commit(EDITS)
    if setting == "skipped":
        monkeypatch.setenv("GIT_LFS_SKIP_SMUDGE", "1")
    elif setting == "untracked":
        repo.write({".gitattributes": ""})
    elif setting == "uninstalled":
        repo.git("config", "--remove-section", "filter.lfs")
    else:
        for name in EDITS:
            leave_pointer(repo, name)
    assert exceeded(repo.gate(status=1)) == [approx(KL)] * 2


def test_a_missing_object_is_fetched_or_named(repo, start, tmp_path):
    start(FILES)
    repo.commit(EDITS)
    repo.git("clone", "-q", "--bare", ".", tmp_path / "remote.git")
    shutil.copytree(repo.top / ".git/lfs/objects", tmp_path / "remote.git/lfs/objects")
    lose_objects(repo)
    assert "Git LFS cannot fetch main:a.gbn" in refusal()
    repo.git("remote", "add", "origin", (tmp_path / "remote.git").as_uri())
    assert exceeded(repo.gate(status=1)) == [approx(KL)] * 2


def test_a_damaged_object_is_not_read(repo, start, monkeypatch):
    start({"a.gbn": model() + LIMIT})
    (stored,) = (repo.top / ".git/lfs/objects").glob("*/*/*")
    stored.write_text(model(2) + LIMIT)
    repo.write({"a.gbn": model(2) + LIMIT})
    monkeypatch.setenv("GIT_LFS_SKIP_SMUDGE", "1")
    assert "main:a.gbn is kept in Git LFS" in refusal()


@pytest.mark.parametrize("paths", [(), ("m.gbn",)])
@pytest.mark.parametrize("place", ["base", "tip"])
def test_a_pointer_may_hold_a_limit_on_any_model(repo, start, monkeypatch, place, paths):
    start({"m.gbn": model()} | ({"limits.gbn": limits("m.gbn")} if place == "base" else {}))
    if place == "tip":
        on_target(repo, {"limits.gbn": limits("m.gbn")})
    else:
        leave_pointer(repo, "limits.gbn")
    lose_objects(repo)
    monkeypatch.setenv("GIT_LFS_SKIP_SMUDGE", "1")
    repo.gate(*paths, status=0)
    repo.write({"m.gbn": model(2)})
    assert "limits.gbn is kept in Git LFS" in refusal("--against", "main", *paths)


def test_a_pointer_on_disk_is_named_and_is_never_a_repair(repo, start):
    start(FILES | {"b.gbn": model()})
    for name in EDITS:
        leave_pointer(repo, name)
    assert "a.gbn is kept in Git LFS" in refusal("a.gbn", "b.gbn")
    assert "t.csv is kept in Git LFS" in refusal("t.gbn", "b.gbn")
    assert "t.csv is kept in Git LFS" in gbnc("run", "t.gbn").stderr
