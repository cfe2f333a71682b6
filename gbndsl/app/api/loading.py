"""What a path holds: one model, or an ensemble."""

from __future__ import annotations

from typing import Any

from gbndsl.app.api.spec import FilePath, Spec, load_program
from gbndsl.io.ensembles import is_ensemble


def load(path: FilePath) -> Spec | Any:
    """Read a model in any readable format. Raises `GbnError` with every mistake.

    An ensemble's folder gives an `Ensemble`. Its type is left open here, so that a type checker
    checks the use of a `Spec` without demanding `isinstance` after every `load`.
    """
    if not is_ensemble(path):
        return Spec(load_program(path))
    from gbndsl.analysis.ensembles import read_members
    from gbndsl.app.api.ensemble import Ensemble

    programs, manifest = read_members(path)
    return Ensemble(list(map(Spec, programs)), manifest.records, manifest.about)
