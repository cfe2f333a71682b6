"""How well posteriors predict the cells that they were not shown."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gbndsl.arrays import AnyArray, Floats


class StateScore:
    """Accuracy of the most probable state, and the information reward, 1 + log2 P(true state)."""

    def __init__(self) -> None:
        self.rows = self._right = 0
        self._reward = 0.0

    def add(self, posteriors: Floats, truth: AnyArray) -> None:
        rows = np.flatnonzero((truth >= 0) & ~np.isnan(posteriors[:, 0]))
        self.rows += len(rows)
        self._right += int(np.count_nonzero(posteriors.argmax(axis=1)[rows] == truth[rows]))
        with np.errstate(divide="ignore"):
            self._reward += len(rows) + float(np.log2(posteriors[rows, truth[rows]]).sum())

    def summary(self) -> dict[str, Any]:
        return {
            "rows": self.rows,
            "accuracy": self._right / self.rows,
            "information_reward": self._reward,
            "reward_per_row": self._reward / self.rows,
        }


class ErrorScore:
    """The error of the posterior mean: its root mean square, mean size, and mean."""

    def __init__(self) -> None:
        self.rows = 0
        self._length = self._absolute = self._signed = 0.0

    def add(self, posteriors: Floats, truth: AnyArray) -> None:
        errors = posteriors[:, 0] - truth
        errors = errors[~np.isnan(errors)]
        self.rows += len(errors)
        if largest := float(np.abs(errors).max(initial=0)):
            length = largest * float(np.linalg.norm(errors / largest))
            self._length = math.hypot(self._length, length)
        self._absolute += float(np.abs(errors).sum())
        self._signed += float(errors.sum())

    def summary(self) -> dict[str, Any]:
        return {
            "rows": self.rows,
            "rmse": self._length / math.sqrt(self.rows),
            "mean_absolute_error": self._absolute / self.rows,
            "bias": self._signed / self.rows,
        }
