"""Turning the paths given to a command into files."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator

from gbndsl.diagnostics import GbnError


def model_files(paths: Iterable[str | os.PathLike[str]]) -> list[str]:
    """Each file once. A folder stands for the .gbn files under it, but not in hidden folders."""
    files: list[str] = []
    for path in (os.fspath(each) for each in paths):
        found = sorted(_under(path)) if os.path.isdir(path) else [path]
        if not found:
            raise GbnError(f"there is no .gbn file under {path}", hint="name a file or a folder")
        files += found
    return list(dict.fromkeys(files))


def has_gbn_suffix(path: str | os.PathLike[str]) -> bool:
    return os.fspath(path).lower().endswith(".gbn")


def _under(top: str) -> Iterator[str]:
    for folder, folders, names in os.walk(top):
        folders[:] = [name for name in folders if not name.startswith(".")]
        models = (name for name in names if has_gbn_suffix(name))
        yield from (os.path.normpath(os.path.join(folder, name)) for name in models)
