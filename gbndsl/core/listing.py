"""Turning the paths given to a command into files."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator

from gbndsl.core.diagnostics import GbnError
from gbndsl.core.sources import FilePath, repository_root


def model_files(paths: Iterable[FilePath]) -> list[str]:
    """Each file once. A folder stands for the .gbn files under it, less those in hidden folders
    and those that git ignores.
    """
    files: list[str] = []
    for path in (os.fspath(each) for each in paths):
        found = sorted(_under(path)) if os.path.isdir(path) else [path]
        if not found:
            raise GbnError(f"there is no .gbn file under {path}", hint="name a file or a folder")
        files += found
    return list(dict.fromkeys(files))


def has_gbn_suffix(path: FilePath) -> bool:
    return os.fspath(path).lower().endswith(".gbn")


def _under(top: str) -> Iterator[str]:
    ignored: set[str] = set()
    for folder, folders, names in os.walk(top):
        if ".git" in (*folders, *names) or (folder == top and repository_root(top)):
            ignored.update(_ignored(folder))
        paths = {name: os.path.normpath(os.path.join(folder, name)) for name in (*folders, *names)}
        folders[:] = [name for name in folders if name[0] != "." and paths[name] not in ignored]
        models = (paths[name] for name in names if has_gbn_suffix(name))
        yield from (path for path in models if path not in ignored)


def _ignored(folder: str) -> list[str]:
    """Git names a folder that is wholly ignored, and not its files, so asking for one finds all."""
    from gbndsl.core.git import Repository, Unavailable

    options = ("--others", "--ignored", "--exclude-standard", "--directory")
    try:
        names = Repository(folder).records("ls-files", *options)
    except Unavailable:  # only the gate needs git
        return []
    if "./" in names:
        return []
    return [os.path.normpath(os.path.join(folder, name)) for name in names]
