"""Asking git about a repository: its revisions, its objects and its submodules."""

from __future__ import annotations

import io
import os
import shlex
import subprocess
import weakref
from collections.abc import Callable, Mapping
from functools import cache, cached_property
from typing import IO, NamedTuple

from gbndsl.core import limits
from gbndsl.core.diagnostics import Diagnostic, GbnError
from gbndsl.core.sources import repository_root, require_size

# Git sets these for a hook, and they would turn a command in any other repository to that one.
_PLACES = (
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE"),
    *("GIT_OBJECT_DIRECTORY", "GIT_PREFIX"),
)


class Unavailable(Exception):
    """Git cannot give a file. This says nothing of the file, so it is not a `GbnError`, which a
    loader would record as a mistake in the model that names it.
    """

    def __init__(self, problem: str, hint: str) -> None:
        super().__init__(problem, hint)
        self.diagnostic = Diagnostic(problem, hint=hint)


class _Objects(NamedTuple):
    """A running `git cat-file --batch`, since a process for each file is slow."""

    requests: io.RawIOBase
    answers: IO[bytes]
    close: Callable[[], object]


class Repository:
    """A `name` is a path from `top`, with forward slashes. A `path` is from the current folder.

    `store` is the git folder of a submodule that is not checked out.
    """

    def __init__(self, top: str, store: str | None = None) -> None:
        self.top = top
        self._command = ["git", "-c", "core.fsmonitor=false", "-C", store or top]
        self._command += ["--git-dir=.", "--work-tree=."] if store else []
        self._environment = {key: each for key, each in os.environ.items() if key not in _PLACES}
        self._objects: _Objects | None = None
        self.from_top: Callable[[str], str] = cache(
            lambda path: os.path.relpath(path, top).replace(os.sep, "/")
        )
        self.from_here: Callable[[str], str] = cache(
            lambda name: os.path.relpath(os.path.join(top, name))
        )

    @classmethod
    def here(cls) -> Repository:
        top = repository_root(os.path.realpath("."))
        if top is None:
            raise GbnError(
                f"{os.getcwd()} is not inside a git repository",
                hint="run this in the repository, or compare two files: gbnc diff OLD NEW",
            )
        repository = cls(top)
        store = os.path.realpath(repository.line("rev-parse", "--absolute-git-dir"))
        # During `git commit -a` or `git commit PATH`, what is being committed has its own index.
        index = os.path.realpath(os.environ.get("GIT_INDEX_FILE") or top)
        if os.path.dirname(index) == store:
            repository._environment["GIT_INDEX_FILE"] = index
        return repository

    def git(self, *arguments: str, given: bytes = b"") -> bytes:
        done = self._run(*arguments, given=given)
        if done.returncode:
            message = done.stderr.decode(errors="replace").splitlines()
            reason = " ".join(filter(None, map(str.strip, message)))
            raise Unavailable(f"git {arguments[0]} failed in {self.top}", reason)
        return done.stdout

    def line(self, *arguments: str) -> str:
        return os.fsdecode(self.git(*arguments)).rstrip("\r\n")

    def records(self, command: str, *arguments: str, given: bytes = b"") -> list[str]:
        return os.fsdecode(self.git(command, "-z", *arguments, given=given)).split("\0")[:-1]

    @cached_property
    def empty_tree(self) -> str:
        return self.line("hash-object", "-t", "tree", "--stdin")

    def find(self, ref: str, kind: str = "commit") -> str:
        """The object's id, or "" if there is none."""
        options = ("--verify", "--quiet", "--end-of-options")
        return self._run("rev-parse", *options, f"{ref}^{{{kind}}}").stdout.decode().strip()

    def resolve(self, ref: str) -> str:
        """The commit, or the empty tree if `ref` names that or a branch with no commit yet."""
        if commit := self.find(ref):
            return commit
        if self.find(ref, "tree") == self.empty_tree or self._is_unborn(ref):
            return self.empty_tree
        if not ref.strip("0"):  # what CI gives for an unset variable, or a branch's first push
            raise GbnError(
                f"the revision to compare with is {'all zeros' if ref else 'empty'}",
                hint="outside a pull request, name a branch or a tag, such as origin/main",
            )
        shallow = "this clone is shallow; " if self._is_shallow() else ""
        hint = f"{shallow}check the name, or fetch it: {self._fetch_command(ref)}"
        raise GbnError(f"git knows no revision {ref}", hint=hint)

    def merge_base(self, ref: str, head: str | None = None) -> str:
        """Where `head`, or the work tree, left `ref`, so that later work there is not counted."""
        target = self.resolve(ref)
        if target == self.empty_tree:
            return target
        # While a merge is being committed, the work tree already holds the other side too.
        tips = [head] if head else filter(None, map(self.find, ("HEAD", "MERGE_HEAD")))
        if base := self.common_ancestor(target, *tips):
            return base
        if self._is_shallow():
            raise GbnError(
                f"this clone is shallow, and does not reach back to where HEAD left {ref}",
                hint=f"fetch the history: {self._fetch_command(ref)}",
            )
        raise GbnError(
            f"HEAD and {ref} share no history", hint=f"compare directly: gbnc diff {ref}:PATH PATH"
        )

    def common_ancestor(self, *commits: str) -> str:
        """Of the first commit and a merge of the others, or "" if there is none."""
        return self._run("merge-base", *commits).stdout.decode().strip()

    def default_branch(self, remote: str) -> str:
        """The commit of the remote's default branch as last fetched, or "" if it is not known."""
        names = (f"refs/remotes/{remote}/{name}" for name in ("HEAD", "main", "master"))
        return next(filter(None, map(self.find, names)), "")

    def blob(self, object_id: str, label: str) -> bytes:
        """The bytes as stored, before any filter."""
        self._objects = requests, answers, close = self._objects or self._start_reading()
        try:
            requests.write(f"{object_id}\n".encode())
            header = answers.readline().split()
        except OSError:
            header = []
        if header[1:2] == [b"blob"] and (size := int(header[2])) <= limits.MODEL_FILE_BYTES:
            data = answers.read(size)
            if answers.read(1):
                return data
        close()
        self._objects = None
        if header[1:2] == [b"blob"]:
            require_size(int(header[2]), limits.MODEL_FILE_BYTES, label)
        raise Unavailable(f"git cannot read {label}", "fetch that revision in full")

    def submodule(self, name: str, commit: str, settings: str | None) -> Repository:
        """The submodule's repository, which has `commit`. `settings` is the .gitmodules blob."""
        top, path = os.path.join(self.top, name), self.from_here(name)
        if os.path.exists(os.path.join(top, ".git")):
            inner = Repository(top)
        elif store := self._store_of(name, settings):
            inner = Repository(top, store)
        else:
            raise Unavailable(
                f"the submodule {path} is not checked out, so its models cannot be compared",
                "run: git submodule update --init --recursive",
            )
        if not inner.find(commit):
            fetch = ["git", "-C", path, "fetch", *["--unshallow"] * inner._is_shallow()]
            raise Unavailable(
                f"the submodule {path} lacks the commit {commit[:7]}, "
                "so its models cannot be compared",
                f"fetch it: {shlex.join([*fetch, 'origin', commit])}",
            )
        return inner

    def _store_of(self, name: str, settings: str | None) -> str | None:
        """Git keeps the objects of a submodule that was removed, under the submodule's title."""
        if settings is None:
            return None
        for record in self.records("config", "--blob", settings, "--list"):
            key, _, value = record.partition("\n")
            if value == name and key.endswith(".path") and ".." not in key:
                title = key.removeprefix("submodule.").removesuffix(".path")
                store = f"{self.line('rev-parse', '--absolute-git-dir')}/modules/{title}"
                return store if os.path.isdir(store) else None
        return None

    def _start_reading(self) -> _Objects:
        process = subprocess.Popen(
            [*self._command, "cat-file", "--batch"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=self._environment,
        )
        assert isinstance(process.stdin, io.BufferedWriter) and process.stdout is not None
        close = weakref.finalize(self, process.__exit__, None, None, None)
        return _Objects(process.stdin.raw, process.stdout, close)

    def _run(self, *arguments: str, given: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        command = [*self._command, *arguments]
        try:
            return subprocess.run(command, capture_output=True, input=given, env=self._environment)
        except (OSError, ValueError) as error:
            raise Unavailable(f"cannot run git: {error}", "install git, on the PATH") from None

    def _is_unborn(self, ref: str) -> bool:
        branch = self._run("symbolic-ref", "--quiet", "--short", "HEAD").stdout
        is_current = bool(branch) and ref in ("HEAD", os.fsdecode(branch).strip())
        return is_current and bool(self._run("rev-parse", "--verify", "--quiet", "HEAD").returncode)

    def _is_shallow(self) -> bool:
        return self.git("rev-parse", "--is-shallow-repository").strip() == b"true"

    def _fetch_command(self, ref: str) -> str:
        remotes = self.git("remote").decode().split() or ["origin"]
        name = ref.partition("~")[0].partition("^")[0]
        remote, _, branch = name.partition("/")
        if remote in remotes and branch:
            wanted = [remote, f"+refs/heads/{branch}:refs/remotes/{name}"]
        else:
            local = [] if self.find(name) else [f"{name}:{name}"]
            wanted = ["origin" if "origin" in remotes else remotes[0], *local]
        return shlex.join(["git", "fetch", *["--unshallow"] * self._is_shallow(), *wanted])


class Scratch(Repository):
    """A repository whose new objects go to a temporary folder. The real one is only read."""

    def __init__(self, repository: Repository) -> None:
        import shutil
        import tempfile

        super().__init__(repository.top)
        self._folder = tempfile.mkdtemp(prefix="gbnc-")
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        objects = os.path.join(self.top, repository.line("rev-parse", "--git-path", "objects"))
        os.mkdir(os.path.join(self._folder, "info"))
        with open(os.path.join(self._folder, "info", "alternates"), "wb") as file:
            file.write(os.fsencode(objects) + b"\n")
        self._command += ["-c", "core.splitIndex=false", "-c", f"core.hooksPath={self._folder}"]
        self._environment = repository._environment | {"GIT_OBJECT_DIRECTORY": self._folder}
        for role in ("AUTHOR", "COMMITTER"):
            self._environment |= {f"GIT_{role}_NAME": "gbnc", f"GIT_{role}_EMAIL": "gbnc"}

    def write_commit(self, entries: Mapping[str, tuple[str, str]], parent: str) -> str:
        """A commit of these files, each a mode and an object's id."""
        lines = "".join(f"{mode} {key}\t{name}\0" for name, (mode, key) in entries.items())
        environment = self._environment
        self._environment = environment | {"GIT_INDEX_FILE": os.path.join(self._folder, "index")}
        try:
            self.git("read-tree", "--empty")
            self.git("update-index", "-z", "--index-info", given=os.fsencode(lines))
            tree = self.line("write-tree", "--missing-ok")
        finally:
            self._environment = environment
        return self.line("commit-tree", "--no-gpg-sign", "-m", "gbnc", "-p", parent, tree)

    def merge(self, first: str, second: str) -> tuple[str, list[str]]:
        """The tree that `git merge` would give, and the names of the files that conflict."""
        options = ("--write-tree", "--name-only", "--no-messages", "--allow-unrelated-histories")
        done = self._run("merge-tree", "-z", *options, first, second)
        if done.returncode not in (0, 1) or not done.stdout:
            raise Unavailable(
                "git cannot work out the merge: "
                + done.stderr.decode(errors="replace").strip().partition("\n")[0],
                "this needs git 2.38 or later; or merge the target into this branch first",
            )
        tree, *conflicts = filter(None, os.fsdecode(done.stdout).split("\0"))
        return tree, conflicts
