"""Asking git about a repository: its revisions, its objects and its submodules."""

from __future__ import annotations

import hashlib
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
        self._folder_of_commands = store or top
        self._command = ["git", "-c", "core.fsmonitor=false", "-C", self._folder_of_commands]
        self._command += ["--git-dir=.", "--work-tree=."] if store else []
        self._environment = {key: each for key, each in os.environ.items() if key not in _PLACES}
        self._objects: _Objects | None = None
        self._blobs: dict[str, bytes] = {}
        self._found: dict[tuple[str, str], str] = {}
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
            raise Unavailable(f"git {arguments[0]} failed in {self.top}", _reason(done))
        return done.stdout

    def line(self, *arguments: str) -> str:
        return os.fsdecode(self.git(*arguments)).rstrip("\r\n")

    def records(self, command: str, *arguments: str, given: bytes = b"") -> list[str]:
        return os.fsdecode(self.git(command, "-z", *arguments, given=given)).split("\0")[:-1]

    @cached_property
    def empty_tree(self) -> str:
        return self.line("hash-object", "-t", "tree", "--stdin")

    @property
    def hash_algorithm(self) -> str:
        return "sha1" if len(self.empty_tree) == 40 else "sha256"

    def find(self, ref: str, kind: str = "commit") -> str:
        """The object's id, or "" if there is none."""
        if (ref, kind) not in self._found:
            options = ("--verify", "--quiet", "--end-of-options", f"{ref}^{{{kind}}}")
            self._found[ref, kind] = self._run("rev-parse", *options).stdout.decode().strip()
        return self._found[ref, kind]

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

    def merge_bases(self, ref: str, head: str | None = None) -> list[str]:
        """Where `head`, or the work tree, left `ref`, so that later work there is not counted."""
        target = self.resolve(ref)
        if target == self.empty_tree:
            return [target]
        # While a merge is being committed, the work tree already holds the other side too.
        tips = [head] if head else filter(None, map(self.find, ("HEAD", "MERGE_HEAD")))
        if bases := self.common_ancestors(target, *tips):
            return bases
        if self._is_shallow():
            raise GbnError(
                f"this clone is shallow, and does not reach back to where HEAD left {ref}",
                hint=f"fetch the history: {self._fetch_command(ref)}",
            )
        raise GbnError(
            f"HEAD and {ref} share no history", hint=f"compare directly: gbnc diff {ref}:PATH PATH"
        )

    def common_ancestors(self, *commits: str) -> list[str]:
        """The latest ones of the first commit and a merge of the others."""
        if len(commits) > 1 and len(set(commits)) == 1:
            return [commits[0]]
        return self._run("merge-base", "--all", *commits).stdout.decode().split()

    def last_in_line(self, base: str, first: str, second: str) -> str:
        """Of two commits that follow `base`, the one that follows the other too; or else ""."""
        for early, late in ((first, second), (second, first)):
            if self.common_ancestors(early, late) == [early]:
                return late if self.common_ancestors(base, early) == [base] else ""
        return ""

    def default_branch(self, remote: str) -> str:
        """The commit of the remote's default branch as last fetched, or "" if it is not known."""
        names = (f"refs/remotes/{remote}/{name}" for name in ("HEAD", "main", "master"))
        return next(filter(None, map(self.find, names)), "")

    def object_id(self, data: bytes) -> str:
        """The id that these bytes have as a blob."""
        digest = hashlib.new(self.hash_algorithm, b"blob %d\0" % len(data), usedforsecurity=False)
        digest.update(data)
        return digest.hexdigest()

    def remember(self, data: bytes) -> str:
        """Their id. `blob` then gives them for it, and need not ask git."""
        self._blobs[key := self.object_id(data)] = data
        return key

    def blob(self, object_id: str, label: str) -> bytes:
        """The bytes as stored, before any filter."""
        if object_id in self._blobs:
            return self._blobs[object_id]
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

    def large_file(self, key: str, label: str) -> bytes | None:
        """What Git LFS has fetched under this SHA-256, whatever its filter is set to skip."""
        path = os.path.join(self._large_files, key[:2], key[2:4], key)
        try:
            require_size(os.path.getsize(path), limits.MODEL_FILE_BYTES, label)
            with open(path, "rb") as file:
                data = file.read()
        except OSError:
            return None
        return data if hashlib.sha256(data).hexdigest() == key else None

    @cached_property
    def _large_files(self) -> str:
        common = os.path.join(self._folder_of_commands, self.line("rev-parse", "--git-common-dir"))
        return os.path.join(common, self.line("config", "--default=lfs", "lfs.storage"), "objects")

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
        self._command += ["-c", "core.sparseCheckout=false"]
        self._environment = repository._environment | {
            "GIT_OBJECT_DIRECTORY": self._folder,
            "GIT_INDEX_FILE": os.path.join(self._folder, "index"),
        }

    @classmethod
    def over(cls, repository: Repository) -> Scratch:
        return repository if isinstance(repository, Scratch) else cls(repository)

    def write_tree(self, entries: Mapping[str, tuple[str, str]]) -> str:
        """A tree of these files, each a mode and an object's id."""
        lines = "".join(f"{mode} {key}\t{name}\0" for name, (mode, key) in entries.items())
        self.git("read-tree", "--empty")
        self.git("update-index", "-z", "--index-info", given=os.fsencode(lines))
        return self.line("write-tree", "--missing-ok")

    def merge(self, base: str, ours: str, theirs: str) -> list[str]:
        """The index that `git merge` would leave, as `git ls-files --stage` lists it.

        `git merge-tree` would need no work tree, but git before 2.38 cannot merge with it.
        """
        base, ours, theirs = (f"{each}^{{tree}}" for each in (base, ours, theirs))
        empty = self._empty_checkout()
        empty.git("read-tree", ours)
        attributes = empty.git("ls-files", "-z", "--", ":(glob)**/.gitattributes")
        empty.git("checkout-index", "-u", "-z", "--stdin", given=attributes)
        done = empty._run("merge-recursive", "--diff-algorithm=histogram", base, "--", ours, theirs)
        if done.returncode not in (0, 1):
            raise Unavailable(f"git cannot work out a merge in {self.top}", _reason(done))
        return empty.records("ls-files", "--stage")

    def _empty_checkout(self) -> Repository:
        """With these objects and settings. A merge writes only the files that it changes."""
        import tempfile

        empty = Repository(tempfile.mkdtemp(dir=self._folder))
        empty._environment |= {"GIT_DEFAULT_HASH": self.hash_algorithm}
        empty.git("init", "--quiet", "--template=")
        os.mkdir(info := os.path.join(empty.top, ".git", "info"))
        with open(os.path.join(info, "attributes"), "wb") as file:
            file.write(b"* -filter\n")  # nothing reads the files, so Git LFS need not fetch them
        # They name the merge drivers, and the remote that has what a partial clone lacks.
        settings = os.path.join(self.top, self.line("rev-parse", "--git-path", "config"))
        empty._command = ["git", "-c", f"include.path={settings}", *self._command[1:]]
        empty._command += ["-C", empty.top, "--git-dir=.git", "--work-tree=."]
        empty._environment |= {"GIT_OBJECT_DIRECTORY": self._folder}
        return empty


def _reason(done: subprocess.CompletedProcess[bytes]) -> str:
    lines = done.stderr.decode(errors="replace").splitlines()
    return " ".join(filter(None, map(str.strip, lines)))
