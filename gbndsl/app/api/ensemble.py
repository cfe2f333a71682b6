"""Recognising an ensemble. Every query asks, so nothing heavy is imported until one is found."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gbndsl.app.api.ensemble_model import Ensemble

MANIFEST = "ensemble.json"


def manifest_of(path: str | os.PathLike[str]) -> str:
    """An ensemble goes by its folder or by its manifest."""
    name = os.fspath(path)
    return name if os.path.basename(name) == MANIFEST else os.path.join(name, MANIFEST)


def is_ensemble(path: str | os.PathLike[str]) -> bool:
    return os.path.isfile(manifest_of(path))


def load_ensemble(path: str | os.PathLike[str]) -> Ensemble | None:
    """None if the path is not an ensemble's."""
    if not is_ensemble(path):
        return None
    from gbndsl.app.api.ensemble_model import read_ensemble

    return read_ensemble(manifest_of(path))
