"""Random histories in a real repository, against full checkouts of the base, target and branch.

Every model is one unit normal, so a shift d costs d² / 2. Comments give each file a lasting tag,
by which the oracle knows it wherever it has moved.
"""

import copy
import json
import os
import re
import shutil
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
PLACES = st.sampled_from(["a", "b", "b/c"])


def texts_of(state):
    """`current` is a link to one model's folder."""

    def path(tag):
        return "current/m.gbn" if tag == "link" else f"{state[tag]['place']}/{tag}/{tag[0]}.gbn"

    texts = {}
    for tag, file in state.items():
        if tag == "link":
            continue
        folder = os.path.dirname(path(tag))
        lines = [f"# {tag}", f"# about {tag}", f"# more about {tag}"]
        limit = [f"assert drift() < {file['limit']}"] if file["limit"] else []
        if "target" in file:
            lines += [f'import "{os.path.relpath(path(file["target"]), folder)}"', *limit]
        else:
            node = f"node X {{ mean = {file['mean']}, sd = 1 }}"
            if file["form"] == "table":
                texts[f"{folder}/nodes.csv"] = f"name,mean,sd\nX,{file['mean']},1\n"
                node = 'nodes from "nodes.csv"'
            if file["form"] == "imports its limit" and limit:
                texts[f"{folder}/own.gbn"], limit = limit[0] + "\n", ['import "own.gbn"']
            lines += [node, *limit]
        texts[path(tag)] = "\n".join(lines) + "\n"
    return texts, os.path.dirname(path(state["link"]))


class Seen(NamedTuple):
    path: str
    mean: float
    limit: float | None
    subject: str  # the tag of the file that it imports, or its own
    model: str  # the tag of the file that has the node


def read(top, path):
    text = path.read_text("utf-8")
    tag = text.split()[1]
    if 'import "own.gbn"' in text:
        text += (path.parent / "own.gbn").read_text("utf-8")
    limit = re.search(r"drift\(\) < (.*)", text)
    name, limit = path.relative_to(top).as_posix(), limit and float(limit[1])
    if tag.startswith("h"):
        imported = Path(os.path.normpath(path.parent / re.search('"(.*)"', text)[1]))
        model = read(top, imported)
        return Seen(name, model.mean, limit, model.subject, model.model)
    if "nodes from" in text:
        mean = (path.parent / "nodes.csv").read_text("utf-8").split(",")[-2]
    else:
        mean = re.search(r"mean = (\d)", text)[1]
    return Seen(name, float(mean), limit, "link" if path.parent.is_symlink() else tag, tag)


def survey(top):
    """Every model of a checkout, by its tag."""
    files = [path for folder in "ab" for path in (top / folder).rglob("[mh].gbn")]
    found = {path.parent.name: read(top, path) for path in files}
    return found | {"link": read(top, top / "current/m.gbn")}


class Histories(RuleBasedStateMachine):
    @initialize(
        means=st.tuples(MEANS, MEANS, MEANS),
        forms=st.permutations(["plain", "table", "imports its limit"]),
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
            for number, (mean, form) in enumerate(zip(means, forms, strict=True))
        }
        self.state |= {"link": "m0", "h0": {"place": "a", "target": imported, "limit": limit}}
        self.save(self.state)
        self.repo.commit()
        self.repo.git("switch", "-q", "-c", "work")
        self.repo.git("worktree", "add", "-q", "--detach", self.folder / "base")
        self.repo.git("worktree", "add", "-q", self.folder / "target", "main")
        self.branch_off()

    def branch_off(self):
        """Every model is edited at once, so that whatever limit comes next has work to do."""
        self.target = copy.deepcopy(self.state)
        for tag in ("m0", "m1", "m2"):
            self.state[tag]["mean"] = (self.state[tag]["mean"] + 2) % 4

    def save(self, state, top=None):
        top = top or self.repo.top
        for folder in "ab":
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
        self.commit(hide_edits=False)
        for checkout in ("base", "target"):
            self.repo.git("-C", self.folder / checkout, "reset", "-q", "--hard", "work")
        self.branch_off()

    def flag(self, flag):
        self.repo.git("update-index", flag, *self.repo.git("ls-files").split())

    @invariant()
    def gate(self):
        self.save(self.state)
        self.save(self.target, self.folder / "target")
        self.repo.git("-C", self.folder / "target", "add", "-A")
        self.repo.git("-C", self.folder / "target", "commit", "-qm", "more", "--allow-empty")
        base, tip, head = (survey(self.folder / name) for name in ("base", "target", "work"))
        kl = {tag: (head[tag].mean - base[tag].mean) ** 2 / 2 for tag in base}

        done = gbnc("diff", "--against", "main", "--format", "json")
        assert done.exit_code in (0, 1), done.output
        files = {file["path"]: file for file in json.loads(done.stdout)["files"]}
        for tag in kl.keys() - {"link"} if head["link"].model == base["link"].model else kl:
            assert files.get(head[tag].path, {"kl": 0})["kl"] == approx(kl[tag]), done.output

        must, may = set(), set()
        for side in (base, tip, head):
            for tag, file in side.items():
                costs = {kl[file.subject], 0 if side is tip else kl.get(tag, 0)}
                must |= {(file.limit, cost) for cost in costs if file.limit and cost > file.limit}
                # A limit may also bind a model behind a link, and the target's may bind its file.
                may |= {(file.limit, kl[file.model]), (file.limit, kl.get(tag))}
        results = (result for file in files.values() for result in file["results"])
        failed = {
            (each["limit"], round(each["value"], 9)) for each in results if not each["passed"]
        }
        assert must <= failed <= must | may, done.output
        assert done.exit_code == bool(failed)

    def teardown(self):
        os.chdir(self.home)


def test_the_gate_agrees_with_full_checkouts(repo, tmp_path):
    Histories.home = tmp_path
    # Shrinking takes minutes, since each try builds a repository.
    quick = settings(max_examples=20, stateful_step_count=10, phases=[Phase.generate])
    run_state_machine_as_test(Histories, settings=quick)
