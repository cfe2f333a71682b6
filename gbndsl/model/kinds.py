"""The kind of a network. It has a file of its own, so that the import contract says who asks."""

from __future__ import annotations

from typing import Literal

from gbndsl.model.network import Model


def kind_of(model: Model) -> Literal["gaussian", "discrete", "mixed"]:
    return "gaussian" if not model.discrete else "mixed" if model.gaussian else "discrete"


def kind_in_words(model: Model) -> str:
    """The word that fills "a ... network" in a message: Gaussian, discrete or mixed."""
    return kind_of(model).replace("gaussian", "Gaussian")
