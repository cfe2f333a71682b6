"""Random histories in a real repository, against checkouts of base, target, branch and merge.

Every model is one unit normal, so a shift d costs d² / 2. Comments give each file a lasting tag,
by which the oracle knows it wherever it has moved. Some write its mean through a `let` or a loop's
table, and have a definition, which costs nothing and may not change unseen.
"""

import copy
import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)
from pytest import approx

from tests.analysis.gate.conftest import Repo
from tests.support import gbnc

MODELS = st.sampled_from(["m0", "m1", "m2"])
HOLDERS = st.sampled_from(["h0", "h1"])
TARGETS = MODELS | st.just("link")
LIMITS = st.sampled_from([0.1, 1.0, 3.0, None])
MEANS = st.integers(0, 3)
FORMS = ["plain", "table", "imports its limit", "let", "loop"]
PLACES = st.sampled_from(["a", "b", "b/c"])
GAP = ["# git merges edits", "# that stand apart"]


def texts_of(state):
    """`current` is a link to one model's folder."""

    def path(tag):
        return "current/m.gbn" if tag == "link" else f"{state[tag]['place']}/{tag}/{tag[0]}.gbn"

    texts = {}
    if "kept" in state:
        tag, file = state["kept"]
        texts, _ = texts_of({tag: file | {"place": "archive"}, "link": tag})
    for tag, file in state.items():
        if tag in ("link", "kept"):
            continue
        folder = os.path.dirname(path(tag))
        lines = [f"# {tag}", f"# about {tag}", f"# more about {tag}"]
        limit = [f"assert drift() < {file['limit']}"] if file["limit"] else []
        if "target" in file:
            imported = path(file["target"])
            if file["target"] != "link" and state[file["target"]]["form"] == "split":
                imported = imported.replace("m.gbn", "core.gbn")
            lines += [f'import "{os.path.relpath(imported, folder)}"', *GAP, *limit]
            lines += ["node D { intercept = 0, sd = 1 }", "arc X -> D = 1"] * (tag == "h1")
        else:
            node = f"node X {{ mean = {file['mean']}, sd = 1 }}"
            if file["form"] == "table":
                texts[f"{folder}/nodes.csv"] = f"name,mean,sd\nX,{file['mean']},1\n"
                node = 'nodes from "nodes.csv"'
            if file["form"] == "let":
                node = f"let mean = {file['mean']}\nnode X ~ normal(mean, sd = 1)"
            if file["form"] == "loop":
                texts[f"{folder}/nodes.csv"] = f"name,mean,sd\nX,{file['mean']},1\n"
                node = 'for r in "nodes.csv" { node C@r = r.mean }\nnode X ~ normal(C@X, sd = 1)'
            if file["form"] == "imports its limit" and limit:
                texts[f"{folder}/own.gbn"], limit = limit[0] + "\n", ['import "own.gbn"']
            if file["form"] == "split":
                texts[f"{folder}/core.gbn"] = "\n".join([*lines, node, *GAP, *limit, ""])
                node, limit = 'import "core.gbn"', []
            lines += [node, *GAP, *limit]
        texts[path(tag)] = "\n".join(lines) + "\n"
    return texts, os.path.dirname(path(state["link"]))


class Seen(NamedTuple):
    path: str
    mean: float
    limit: float | None
    subject: str  # the tag of the file that it imports, or its own
    model: str  # the tag of the file that has the node
    is_defined: bool  # whether a definition gives the mean


def read(top, path):
    text = path.read_text("utf-8")
    tag = text.split()[1]
    if 'import "own.gbn"' in text:
        text += (path.parent / "own.gbn").read_text("utf-8")
    if 'import "core.gbn"' in text:
        text += (path.parent / "core.gbn").read_text("utf-8")
    limit = re.search(r"drift\(\) < (.*)", text)
    name, limit = path.relative_to(top).as_posix(), limit and float(limit[1])
    if tag.startswith("h"):
        imported = Path(os.path.normpath(path.parent / re.search('"(.*)"', text)[1]))
        model = read(top, imported)
        return Seen(name, model.mean, limit, model.subject, model.model, model.is_defined)
    if "nodes.csv" in text:
        mean = (path.parent / "nodes.csv").read_text("utf-8").split(",")[-2]
    else:
        mean = re.search(r"mean = (\d)", text)[1]
    subject = "link" if path.parent.is_symlink() else tag
    return Seen(name, float(mean), limit, subject, tag, "C@X" in text)


def survey(top):
    """Every model of a checkout, by its tag."""
    files = [path for folder in "ab" for path in (top / folder).rglob("[mh].gbn")]
    found = {path.parent.name: read(top, path) for path in files}
    return found | {"link": read(top, top / "current/m.gbn")}


def costs(old, new):
    return {tag: (new[tag].mean - old[tag].mean) ** 2 / 2 for tag in old.keys() & new.keys()}


def loses_a_file(old, new):
    """Whether some file has gone, and has none of the same name in another place."""
    before, after = (
        {Path(name).parts[-2:] for name in texts_of(state)[0] if not name.startswith("archive")}
        for state in (old, new)
    )
    return not before <= after


class Histories(RuleBasedStateMachine):
    @initialize(
        means=st.tuples(MEANS, MEANS, MEANS),
        forms=st.permutations(FORMS),
        limit=LIMITS,
        imported=TARGETS,
    )
    def begin(self, means, forms, limit, imported):
        self.folder = Path(tempfile.mkdtemp(dir=self.home))
        (self.folder / "work").mkdir()
        self.repo = Repo(self.folder / "work")
        os.chdir(self.repo.top)
        self.state = {
            f"m{number}": {"place": "a", "mean": mean, "form": form, "limit": None}
            for number, (mean, form) in enumerate(zip(means, forms, strict=False))
        }
        self.state |= {"link": "m0", "h0": {"place": "a", "target": imported, "limit": limit}}
        self.save(self.state)
        self.repo.commit()
        self.repo.git("switch", "-q", "-c", "work")
        self.repo.git("worktree", "add", "-q", "--detach", self.folder / "base")
        self.repo.git("worktree", "add", "-q", self.folder / "target", "main")
        self.repo.git("worktree", "add", "-q", "--detach", self.folder / "merged")
        self.branch_off()

    def branch_off(self):
        """Every model is edited at once, so that whatever limit comes next has work to do."""
        self.target, self.base = copy.deepcopy(self.state), copy.deepcopy(self.state)
        for tag in ("m0", "m1", "m2"):
            self.state[tag]["mean"] = (self.state[tag]["mean"] + 2) % 4

    def save(self, state, top=None):
        top = top or self.repo.top
        for folder in ("a", "b", "archive"):
            shutil.rmtree(top / folder, ignore_errors=True)
        texts, current = texts_of(state)
        for name, text in texts.items():
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            (top / name).write_text(text, "utf-8")
        (top / "current").unlink(missing_ok=True)
        (top / "current").symlink_to(current)

    def side(self, on_target):
        return self.target if on_target else self.state

    @rule(tag=MODELS, mean=MEANS, on_target=st.sampled_from([False, False, False, True]))
    def edit(self, tag, mean, on_target):
        self.side(on_target)[tag]["mean"] = mean

    @rule(tag=MODELS | HOLDERS, place=PLACES, on_target=st.booleans())
    def move(self, tag, place, on_target):
        if tag in self.side(on_target):
            self.side(on_target)[tag]["place"] = place

    @rule(tag=HOLDERS, imported=TARGETS, limit=LIMITS, on_target=st.booleans())
    def import_a_model(self, tag, imported, limit, on_target):
        self.side(on_target).setdefault(tag, {"place": "b"}).update(target=imported, limit=limit)

    @rule(tag=MODELS, limit=LIMITS, on_target=st.booleans())
    def limit_a_model(self, tag, limit, on_target):
        self.side(on_target)[tag]["limit"] = limit

    @rule(tag=MODELS, limit=LIMITS, on_target=st.booleans())
    def split(self, tag, limit, on_target):
        """The node goes to a file of its own, which the files of limits then import."""
        self.side(on_target)[tag].update(form="split", limit=limit)

    @rule(tag=HOLDERS, on_target=st.booleans())
    def delete(self, tag, on_target):
        self.side(on_target).pop(tag, None)

    @rule(tag=MODELS)
    def move_and_keep_a_copy(self, tag):
        self.state[tag]["place"] = "b" if self.base[tag]["place"] == "a" else "a"
        self.state["kept"] = tag, self.base[tag]

    @rule(tag=MODELS)
    def retarget_the_link(self, tag):
        self.state["link"] = tag

    @rule(hide_edits=st.booleans())
    def commit(self, hide_edits):
        self.flag("--no-assume-unchanged")
        self.save(self.state)
        self.repo.commit()
        if hide_edits:
            self.flag("--assume-unchanged")

    @rule()
    def merge(self):
        self.state.pop("kept", None)
        self.commit(hide_edits=False)
        for checkout in ("base", "target"):
            self.repo.git("-C", self.folder / checkout, "reset", "-q", "--hard", "work")
        self.branch_off()

    def flag(self, flag):
        self.repo.git("update-index", flag, *self.repo.git("ls-files").split())

    def commit_in(self, checkout, state):
        self.save(state, self.folder / checkout)
        self.repo.git("-C", self.folder / checkout, "add", "-A")
        self.repo.git("-C", self.folder / checkout, "commit", "-qm", checkout, "--allow-empty")

    def merged(self):
        """The models after a real merge. None if it conflicts, or leaves an import broken."""
        top = self.folder / "merged"
        self.repo.git("-C", top, "reset", "-q", "--hard", "work")
        self.commit_in("merged", self.state)
        try:
            self.repo.git("-C", top, "merge", "-q", "--no-edit", "main")
            return survey(top)
        except (subprocess.CalledProcessError, FileNotFoundError):
            return None

    @invariant()
    def gate(self):
        self.save(self.state)
        self.commit_in("target", self.target)
        base, tip, head = (survey(self.folder / name) for name in ("base", "target", "work"))
        merged = self.merged()
        kl = costs(base, head)

        done = gbnc("diff", "--against", "main", "--format", "json")
        if done.exit_code == 2:
            assert merged is None and "merge main into this branch" in done.stderr, done.output
            return
        files = {file["path"]: file for file in json.loads(done.stdout)["files"]}
        for tag in kl.keys() - {"link"} if head["link"].model == base["link"].model else kl:
            wholes = [base.get("h1")]
            if "h1" not in base and "h0" not in head:  # it looks just like a move of h0
                wholes = [base.get("h0"), head.get("h1")]
            is_part = tag[0] != "h" and all(e and e.model == head[tag].model for e in wholes)
            unlisted = {"kl": kl[tag] * is_part}  # it is gated through the larger model
            assert files.get(head[tag].path, unlisted)["kl"] == approx(kl[tag]), done.output

        must, may = set(), set()
        sides = [(base, kl), (head, kl), *([(tip, costs(tip, merged))] if merged else [])]
        for side, cost in sides:
            for tag, file in side.items():
                found = {cost[file.subject], cost.get(tag, 0)}
                must |= {(file.limit, each) for each in found if file.limit and each > file.limit}
                may.add((file.limit, cost[file.model]))  # the model behind a link
        results = (result for file in files.values() for result in file["results"])
        failed = {
            (each["limit"], round(each["value"], 9)) for each in results if not each["passed"]
        }
        assert must <= failed, done.output
        assert merged is None or "kept" in self.state or failed <= must | may, done.output

        is_deleted = any(file["status"] == "deleted" for file in files.values())
        is_stopped = any(file["failures"] for file in files.values())
        assert done.exit_code == bool(failed or is_deleted or is_stopped), done.output
        has_definitions = any(each.is_defined for each in (*base.values(), *tip.values()))
        assert has_definitions or is_stopped == is_deleted, done.output
        for tag in kl:
            if kl[tag] and base[tag].is_defined and head[tag].is_defined:
                is_limited = base[tag].limit or head[tag].limit
                assert done.exit_code or not is_limited, done.output
        for tag in base.keys() - head.keys() if head.keys() <= base.keys() else ():
            heirs = [each for each in head.values() if each.model == base[tag].model]
            heirs += [base[self.state["kept"][0]]] if "kept" in self.state else []
            is_lost = base[tag].limit not in (None, *(each.limit for each in heirs))
            assert done.exit_code or not is_lost, done.output
        assert not is_deleted or loses_a_file(self.base, self.state), done.output

    def teardown(self):
        os.chdir(self.home)


def test_the_gate_agrees_with_full_checkouts(repo, tmp_path):
    Histories.home = tmp_path
    # Shrinking takes minutes, since each try builds a repository.
    quick = settings(max_examples=20, stateful_step_count=10, phases=[Phase.generate])
    run_state_machine_as_test(Histories, settings=quick)
