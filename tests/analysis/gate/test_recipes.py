"""The shipped action, hooks and GitLab job, run as their hosts would run them."""

import os
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

from tests.support import ROOT

ZEROS = "0" * 40
ACTION = yaml.safe_load((ROOT / "action.yml").read_text("utf-8"))
PROGRAMS = Path(sys.executable).parent
STEPS = {step.get("id"): step for step in ACTION["runs"]["steps"]}


def model(mean, claims="assert drift() < 1\n"):
    return f"node A {{ mean = {mean}, sd = 1 }}\n{claims}"


def head(repo):
    return repo.git("rev-parse", "HEAD").strip()


def run(command, folder, **variables):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("GITHUB_", "PRE_COMMIT"))}
    path = f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"
    return subprocess.run(
        command,
        cwd=folder,
        env=inherited | {"PATH": path} | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )


def bash(script, folder, **variables):
    return run(["bash", "-eo", "pipefail", "-c", script], folder, **variables)


def step_variables(step, context):
    """Each of a step's variables is one lookup, which is empty where the event lacks it."""
    context = {f"inputs.{k}": each["default"] for k, each in ACTION["inputs"].items()} | context
    return {
        name: context.get(re.fullmatch(r"\$\{\{ ([\w.-]+) }}", expression)[1], "")
        for name, expression in step["env"].items()
    }


class Runner:
    """A job on a fresh clone, which has only what the remote's branches and tags lead to."""

    def __init__(self, repo, folder):
        self.repo, self.workspace, self.summary = repo, folder / "workspace", folder / "summary"

    def checkout(self, *options, path="."):
        self.repo.git("clone", "-q", *options, self.repo.top.as_uri(), self.workspace / path)
        return self

    def gate(self, event, ref="main", ref_type="branch", inputs=None, **payload):
        context = {f"github.event.{key.replace('__', '.')}": each for key, each in payload.items()}
        if event != "schedule":
            context["github.event.repository.default_branch"] = "main"
        context |= {f"inputs.{key}": value for key, value in (inputs or {}).items()}
        context["steps.install.outputs.gbnc"] = str(PROGRAMS / "gbnc")
        step = ACTION["runs"]["steps"][-1]
        return bash(
            step["run"],
            self.workspace,
            GITHUB_EVENT_NAME=event,
            GITHUB_REF_NAME=ref,
            GITHUB_REF_TYPE=ref_type,
            GITHUB_STEP_SUMMARY=str(self.summary),
            **step_variables(step, context),
        )

    def stops(self, *arguments, kl=2, **options):
        done = self.gate(*arguments, **options)
        assert done.returncode == 1 and f"= {kl} nats" in done.stdout, done.stdout
        assert f"= {kl} nats" in self.summary.read_text("utf-8")
        return done.stdout

    def refuses(self, cause, *arguments, **options):
        done = self.gate(*arguments, **options)
        assert done.returncode == 2 and cause in done.stdout, done.stdout


@pytest.fixture
def runner(repo, tmp_path):
    repo.commit({"a.gbn": model(0)})
    return Runner(repo, tmp_path)


def request(repo):
    repo.git("checkout", "-qb", "topic")
    repo.commit({"a.gbn": model(2)})
    return {"pull_request__base__ref": "main", "pull_request__head__sha": head(repo)}


def test_a_pull_request_is_gated_against_its_base_and_not_its_last_push(repo, runner):
    payload = request(repo)
    printed = runner.checkout().stops("pull_request", "1/merge", before=head(repo), **payload)
    assert "::error file=a.gbn,line=2," in printed


def test_a_pull_request_that_is_not_checked_out_does_not_pass(repo, runner):
    payload = request(repo)
    runner.checkout("-b", "main").refuses("not checked out", "pull_request_target", **payload)


def test_a_clone_of_a_fork_whose_branch_is_named_like_the_base_does_not_pass(repo, runner):
    payload = request(repo)
    repo.git("branch", "-M", "main")
    runner.checkout().refuses("already has", "pull_request", "1/merge", **payload)


def test_the_inputs_reach_the_command(repo, runner):
    repo.commit({"my models/b.gbn": model(0, "")})
    repo.git("tag", "v1")
    repo.commit({"my models/b.gbn": model(2, ""), "a.gbn": model(4)})
    inputs = {"against": "v1", "max-kl": "1", "paths": "my models\r\n", "strict": "true"}
    printed = runner.checkout().stops("push", inputs=inputs, before=head(repo))
    assert "--strict" in printed and "a.gbn" not in printed


@pytest.mark.parametrize(
    ("event", "ref", "key"),
    [("push", "main", "before"), ("merge_group", "queue/1", "merge_group__base_sha")],
)
def test_every_commit_of_a_push_or_a_queue_is_gated(repo, runner, event, ref, key):
    base = head(repo)
    repo.commit({"a.gbn": model(2)})
    repo.commit()
    runner.checkout().stops(event, ref, **{key: base})


@pytest.mark.parametrize(
    ("event", "before"), [("push", ZEROS), ("push", "1" * 40), ("workflow_dispatch", "")]
)
def test_a_new_or_rewritten_branch_is_gated_against_the_default(repo, runner, event, before):
    request(repo)
    repo.commit()
    runner.checkout().stops(event, "topic", before=before)


@pytest.mark.parametrize(("mean", "status"), [(0, 0), (2, 1)])
def test_the_first_push_of_all_runs_the_plain_assertions(repo, runner, mean, status):
    repo.commit({"a.gbn": model(mean, "assert mean(A) < 1\n")})
    repo.commit()
    done = runner.checkout().gate("push", before=ZEROS)
    assert done.returncode == status and "mean(A) < 1" in done.stdout, done.stdout


def test_a_force_push_is_gated_against_the_tip_that_it_replaced(repo, runner):
    repo.commit({"a.gbn": model(2)})
    replaced = head(repo)
    repo.git("reset", "-q", "--hard", "HEAD^")
    runner.checkout().stops("push", before=replaced)
    left = bash("git rev-parse HEAD; git status --porcelain", runner.workspace)
    assert left.stdout.strip() == head(repo)
    runner.refuses("cannot be fetched", "push", before="1" * 40)


@pytest.mark.parametrize("event", ["schedule", "workflow_dispatch", "push"])
def test_a_schedule_or_a_tag_is_gated_against_the_last_tag(repo, runner, event):
    repo.git("tag", "v1")
    repo.commit({"a.gbn": model(2)})
    repo.commit()
    repo.git("tag", "v2")
    ref = ("v2", "tag") if event == "push" else ("main", "branch")
    runner.checkout().stops(event, *ref, before=ZEROS * (event == "push"))


def test_a_schedule_without_tags_is_gated_against_the_commit_before(repo, runner):
    repo.commit({"a.gbn": model(2)})
    runner.checkout().stops("schedule")


@pytest.mark.parametrize("event", ["schedule", "push"])
def test_a_shallow_clone_is_not_taken_for_a_first_commit(repo, runner, event):
    before = head(repo) * (event == "push")
    repo.commit({"a.gbn": model(2)})
    runner.checkout("--depth=1").refuses("fetch-depth", event, before=before)


def test_a_checkout_in_a_folder_is_found_or_named(repo, runner):
    before = head(repo)
    repo.commit({"a.gbn": model(2)})
    printed = runner.checkout(path="src/my models").stops("push", before=before)
    assert "::error file=a.gbn," in printed
    runner.checkout(path="other").refuses("working-directory", "push", before=before)
    runner.stops("push", inputs={"working-directory": "other"}, before=before)


@pytest.mark.parametrize(("system", "programs"), [("Windows", "Scripts"), ("Linux", "bin")])
def test_the_action_installs_where_the_system_keeps_programs(tmp_path, system, programs):
    """A stand-in for Python lays the environment out as that system's does."""
    python = tmp_path / "python"
    python.write_text(
        f'#!/bin/sh\nif [ "$2" = venv ]; then mkdir -p "$3/{programs}"; cp "$0" "$3/{programs}"\n'
        'else cp "$0" "$(dirname "$0")/gbnc"; fi\n'
    )
    python.chmod(0o755)
    step, output = STEPS["install"], tmp_path / "output"
    done = bash(
        step["run"],
        tmp_path,
        RUNNER_OS=system,
        RUNNER_TEMP=str(tmp_path),
        GITHUB_OUTPUT=str(output),
        **step_variables(step, {"steps.python.outputs.python-path": str(python)}),
    )
    assert done.returncode == 0, done.stdout
    assert Path(output.read_text().strip().removeprefix("gbnc=")).is_file()


def stand_in(path, log):
    """For Python or pip: it logs each command of pip's, and builds a wheel where it is told to."""
    path.write_text(
        '#!/bin/sh\nif [ "$2" = venv ]; then mkdir -p "$3/bin"; exec cp "$0" "$3/bin"; fi\n'
        f'if [ "$1" = -m ]; then shift 2; fi\necho "$1" >> "{log}"\n'
        'for word; do case $last in -w | --wheel-dir) mkdir -p "$word"; touch "$word/g.whl"; esac\n'
        'last=$word; done\n[ "$1" != install ] || [ -f "$last" ]\n'
    )
    path.chmod(0o755)


def test_the_action_builds_only_without_a_cached_wheel(tmp_path):
    stand_in(python := tmp_path / "python", log := tmp_path / "log")
    step, places = STEPS["install"], {"RUNNER_TEMP": str(tmp_path), "GITHUB_OUTPUT": os.devnull}
    for hit in ("", "true"):
        context = {"steps.python.outputs.python-path": str(python)}
        context["steps.restore.outputs.cache-hit"] = hit
        done = bash(step["run"], tmp_path, **places, **step_variables(step, context))
        assert done.returncode == 0, done.stdout
    assert log.read_text().split() == ["wheel", "install", "install"]


def test_the_wheels_key_follows_the_sources_alone(tmp_path):
    def key_after(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        places = {"GITHUB_ACTION_PATH": str(tmp_path), "GITHUB_OUTPUT": str(tmp_path / "output")}
        done = bash(STEPS["wheel"]["run"], ROOT, PYTHON=sys.executable, **places)
        assert done.returncode == 0, done.stdout
        return (tmp_path / "output").read_text().splitlines()[-1]

    first = key_after("gbndsl/core/a.py", "1")
    assert key_after("gbndsl/__pycache__/a.pyc", "1") == key_after("docs/a.md", "1") == first
    edited = [key_after(name, "2") for name in ("gbndsl/core/a.py", "setup.py", "grammar/g")]
    assert len({first, *edited}) == 4


def test_gitlab_builds_once_for_each_commit(tmp_path):
    stand_in(tmp_path / "pip", log := tmp_path / "log")
    job = gitlab_recipe()
    script = "\n".join([f'PATH="{tmp_path}:$PATH"', *job["before_script"]])
    for commit in "aab":
        done = bash(script, tmp_path, GBNC_COMMIT=commit)
        assert done.returncode == 0, done.stdout
    assert log.read_text().split() == ["wheel", "install", "install", "wheel", "install"]
    assert len(list((tmp_path / job["cache"]["paths"][0]).glob("*/*.whl"))) == 2


def gitlab_recipe():
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/recipes.md").read_text("utf-8"), re.S)
    (job,) = (each["gate"] for each in map(yaml.safe_load, blocks) if "gate" in each)
    return job


def gitlab_job(runner, **variables):
    job = gitlab_recipe()
    variables = {"TARGET_BRANCH_NAME": "main", "PROJECT_ID": "1", **variables}
    variables = {f"CI_MERGE_REQUEST_{key}": value for key, value in variables.items()}
    done = bash("\n".join(job["script"]), runner.workspace, CI_PROJECT_ID="1", **variables)
    report = ElementTree.parse(runner.workspace / job["artifacts"]["reports"]["junit"]).getroot()
    assert (report.get("failures") != "0") == (done.returncode == 1), done.stdout
    return done.returncode


@pytest.mark.parametrize("merged", [False, True])
@pytest.mark.parametrize(("mean", "status"), [(0.1, 0), (0.9, 1)])
def test_gitlab_gates_the_request_alone_under_the_targets_limits(
    repo, runner, merged, mean, status
):
    repo.commit({"b.gbn": model(0, "")})
    base = head(repo)
    repo.git("checkout", "-qb", "topic")
    repo.commit({"b.gbn": model(mean, "")})
    repo.git("checkout", "-q", "main")
    repo.commit({"a.gbn": model(5), "limits.gbn": 'import "b.gbn"\nassert drift() < 0.1\n'})
    target = head(repo) * merged
    repo.git("checkout", "-q", "topic")
    if merged:
        repo.git("merge", "-q", "--no-edit", "main")
    runner.checkout("--single-branch")
    assert gitlab_job(runner, DIFF_BASE_SHA=base, TARGET_BRANCH_SHA=target) == status


def test_gitlab_does_not_take_a_forks_branch_for_the_target(repo, runner):
    base = head(repo)
    repo.commit({"a.gbn": model(2)})
    assert gitlab_job(runner.checkout(), DIFF_BASE_SHA=base, PROJECT_ID="2") == 1


@pytest.fixture
def pre_commit(repo, tmp_path):
    """The shipped hooks, run on the installed gbnc and not in an environment of their own."""
    hooks = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text("utf-8"))
    local = {"repo": "local", "hooks": [hook | {"language": "system"} for hook in hooks]}
    repo.write({".pre-commit-config.yaml": yaml.safe_dump({"repos": [local]}), "a.gbn": model(0)})
    repo.git("add", "-A")
    repo.git("config", "user.name", "test")
    repo.git("config", "user.email", "test@example.invalid")

    def shell(command, status):
        done = bash(command, repo.top, PRE_COMMIT_HOME=str(tmp_path / "store"))
        assert done.returncode == status, done.stdout
        return done.stdout

    return shell


def test_the_hooks_pass_a_first_commit_and_stop_a_large_edit(repo, pre_commit):
    assert pre_commit("pre-commit install && git commit -m first", 0).count("Passed") == 3
    repo.write({"a.gbn": model(2)})
    assert "= 2 nats" in pre_commit("git commit -am second", 1)


def test_the_gate_hook_sees_only_what_is_committed(repo, pre_commit):
    repo.commit({".gitignore": "build/\n"})
    repo.write({"a.gbn": model(0.1)})
    repo.git("add", "a.gbn")
    strict = 'import "a.gbn"\nassert drift() < 0.001\n'
    repo.write({"a.gbn": model(9), "build/b.gbn": "node {", "c.gbn": "node {", "d.gbn": strict})
    assert "= 0.005 nats" in pre_commit("pre-commit run gbnc-diff --verbose", 0)


def test_the_gate_hook_gates_a_range_in_ci_and_at_a_push(repo, pre_commit, tmp_path):
    repo.commit()
    repo.git("clone", "-q", "--bare", ".", tmp_path / "remote")
    repo.git("remote", "add", "origin", tmp_path / "remote")
    request(repo)
    repo.commit()
    assert "= 2 nats" in pre_commit("pre-commit run gbnc-diff --from-ref main --to-ref HEAD", 1)
    repo.git("checkout", "-q", "main")
    assert "= 2 nats" in pre_commit("pre-commit install -t pre-push; git push origin topic:main", 1)


def test_no_hook_runs_after_a_checkout(repo, pre_commit):
    repo.commit()
    assert "gbnc" not in pre_commit("pre-commit run --hook-stage post-checkout", 0)
