"""Files as they were at a git revision, read without a checkout."""

from __future__ import annotations

import os
import shlex
import subprocess
from functools import cached_property
from typing import NamedTuple

from gbndsl import limits
from gbndsl.diagnostics import GbnError
from gbndsl.sources.reading import repository_root, require_size

_LINK, _SUBMODULE = "120000", "160000"
_MOST_LINKS = 40


class Entry(NamedTuple):
    mode: str
    object_id: str


class Repository:
    """The work tree around a folder. Paths given and returned are from the current folder."""

    def __init__(self, folder: str = ".") -> None:
        top = repository_root(os.path.realpath(folder))
        if top is None:
            raise GbnError(
                f"{os.path.abspath(folder)} is not inside a git repository",
                hint="run this in the repository, or compare two files: gbnc diff OLD NEW",
            )
        self.top = top

    def git(self, *arguments: str) -> bytes:
        done = self._run(*arguments)
        if done.returncode:
            reason = done.stderr.decode(errors="replace").strip().partition("\n")[0]
            raise GbnError(f"git {arguments[0]} failed", hint=reason)
        return done.stdout

    def revision(self, ref: str) -> Revision:
        return Revision(self, self._commit(ref), ref)

    def merge_base(self, ref: str) -> Revision:
        """Where the current branch left `ref`, so that later work on `ref` is not counted."""
        # While a merge is being committed, the work tree already holds the other side too.
        merging = self._verify("MERGE_HEAD")
        tips = [self._commit("HEAD"), *([merging] if merging else [])]
        base = self._run("merge-base", self._commit(ref), *tips).stdout.decode().strip()
        if base:
            return Revision(self, base, ref)
        if self._is_shallow():
            raise GbnError(
                f"this clone is shallow, and does not reach back to where HEAD left {ref}",
                hint=f"fetch the history: {self._fetch_command(ref)}",
            )
        raise GbnError(
            f"HEAD and {ref} share no history", hint=f"compare directly: gbnc diff {ref}:PATH PATH"
        )

    def changed_since(self, revision: Revision) -> set[str]:
        """Tracked files that differ in the work tree, by their path from the top."""
        options = ("--name-only", "--no-renames", "--no-ext-diff", "-z")
        return set(_names(self.git("diff", *options, revision.commit, "--")))

    def listed_files(self) -> list[str]:
        """Tracked files and those that are not ignored, by their path from the top."""
        listing = self.git("ls-files", "--cached", "--others", "--exclude-standard", "-z")
        return sorted(set(_names(listing)))

    def from_top(self, path: str) -> str:
        return os.path.relpath(path, self.top).replace(os.sep, "/")

    def from_here(self, name: str) -> str:
        return os.path.relpath(os.path.join(self.top, name))

    def _run(self, *arguments: str) -> subprocess.CompletedProcess[bytes]:
        command = ["git", "-C", self.top, *arguments]
        try:
            return subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL)
        except (OSError, ValueError) as error:
            raise GbnError(f"cannot run git: {error}", hint="install git, on the PATH") from None

    def _verify(self, ref: str) -> str:
        options = ("--verify", "--quiet", "--end-of-options")
        return self._run("rev-parse", *options, f"{ref}^{{commit}}").stdout.decode().strip()

    def _commit(self, ref: str) -> str:
        if commit := self._verify(ref):
            return commit
        if not ref.strip("0"):  # what CI gives for an unset variable, or a branch's first push
            raise GbnError(
                f"the revision to compare with is {'all zeros' if ref else 'empty'}",
                hint="outside a pull request, name a branch or a tag, such as origin/main",
            )
        shallow = "this clone is shallow; " if self._is_shallow() else ""
        hint = f"{shallow}check the name, or fetch it: {self._fetch_command(ref)}"
        raise GbnError(
            f"git knows no revision {ref}", hint="make a first commit" if ref == "HEAD" else hint
        )

    def _is_shallow(self) -> bool:
        return self.git("rev-parse", "--is-shallow-repository").strip() == b"true"

    def _fetch_command(self, ref: str) -> str:
        remotes = self.git("remote").decode().split() or ["origin"]
        name = ref.partition("~")[0].partition("^")[0]
        remote, _, branch = name.partition("/")
        if remote in remotes and branch:
            wanted = [remote, f"+refs/heads/{branch}:refs/remotes/{name}"]
        else:
            local = [] if self._verify(name) else [f"{name}:{name}"]
            wanted = ["origin" if "origin" in remotes else remotes[0], *local]
        return shlex.join(["git", "fetch", *["--unshallow"] * self._is_shallow(), *wanted])


class Revision:
    """A `Source` over one commit. It never looks at the work tree."""

    def __init__(self, repository: Repository, commit: str, ref: str) -> None:
        self.repository = repository
        self.commit = commit
        self.ref = ref
        self._blobs: dict[str, bytes] = {}

    @cached_property
    def entries(self) -> dict[str, Entry]:
        """Every file, by its path from the top."""
        entries = {}
        for line in _names(self.repository.git("ls-tree", "-r", "-z", self.commit)):
            header, _, name = line.partition("\t")
            mode, _, object_id = header.split()
            entries[name] = Entry(mode, object_id)
        return entries

    def read(self, path: str, named_by: str | None = None) -> bytes:
        name = self.identity(path)
        if name in self.entries:
            return self._blob(self.entries[name], self.label(path))
        if outer := self._first_on_the_way(name, _SUBMODULE):
            inner = Repository(self.repository.from_here(outer))
            commit = self.entries[outer].object_id
            return Revision(inner, commit, self.ref).read(self.repository.from_here(name))
        if name.split("/")[0] == "..":
            raise GbnError(
                f"{path} leads outside the repository, so it has no version at {self.ref}",
                hint="move the file into the repository",
            )
        raise GbnError(
            f"there is no file {name} at {self.ref}",
            hint="check the path, and that the file was committed then",
        )

    def identity(self, path: str) -> str:
        """The path from the top, with that revision's symbolic links followed."""
        name = self.repository.from_top(path)
        for _ in range(_MOST_LINKS):
            link = self._first_on_the_way(name, _LINK)
            if not link:
                break
            target = os.fsdecode(self._blob(self.entries[link], link))
            folder = os.path.join(self.repository.top, os.path.dirname(link))
            name = self.repository.from_top(os.path.join(folder, target) + name[len(link) :])
        return name

    def label(self, path: str) -> str:
        return f"{self.ref}:{self.repository.from_top(path)}"

    def _first_on_the_way(self, name: str, mode: str) -> str:
        steps = name.split("/")
        prefixes = ("/".join(steps[:count]) for count in range(1, len(steps) + 1))
        known = (prefix for prefix in prefixes if prefix in self.entries)
        return next((prefix for prefix in known if self.entries[prefix].mode == mode), "")

    def _blob(self, entry: Entry, label: str) -> bytes:
        key = entry.object_id
        if key not in self._blobs:
            command = ["git", "-C", self.repository.top, "cat-file", "blob", key]
            with subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
            ) as git:
                assert git.stdout is not None
                data = git.stdout.read(limits.MODEL_FILE_BYTES + 1)
                require_size(len(data), limits.MODEL_FILE_BYTES, label)
            if git.returncode:
                raise GbnError(f"git cannot read {label}", hint="fetch that revision in full")
            self._blobs[key] = data
        return self._blobs[key]


def _names(listing: bytes) -> list[str]:
    return os.fsdecode(listing).split("\0")[:-1]
