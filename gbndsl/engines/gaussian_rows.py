"""Many rows at once, for a linear Gaussian network."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, cast

import numpy as np

from gbndsl import limits
from gbndsl.arrays import Ints
from gbndsl.engines import inference_for
from gbndsl.engines.gaussian_inference import GaussianInference
from gbndsl.engines.protocol import Predictions
from gbndsl.gaussian.rows import condition_rows
from gbndsl.gaussian.sampling import sample_posterior, sample_prior
from gbndsl.model import Evidence, GaussianModel
from gbndsl.model.dataset import DataSet

if TYPE_CHECKING:
    from numpy.random import Generator

_BYTES_FOR_EACH_CELL = 48
_NO_PAIRS = np.empty((0, 2), dtype=np.int64)


class GaussianRows:
    def __init__(self, model: GaussianModel) -> None:
        self.model = model

    def sample(self, count: int, evidence: Evidence, generator: Generator) -> DataSet:
        model = self.model
        if evidence.observed or evidence.readings:
            self._require_room(count)
            inference = cast(GaussianInference, inference_for(model))
            posterior, _ = inference.posterior(np.arange(len(model)), evidence)
            draws = sample_posterior(posterior, count, generator)
        else:
            limits.require_memory(8 * count * len(model), f"a sample of {count:,} rows")
            draws = sample_prior(model.intervened(evidence.forced), count, generator)
        return DataSet(model.names, ((),) * len(model), tuple(draws))

    def predict(self, data: DataSet, targets: Ints) -> Predictions:
        self._require_room(data.row_count)
        values = np.array(data.columns)
        truth = values[targets]
        values[targets] = np.nan
        found = condition_rows(self.model, values, np.column_stack([targets, targets]))
        means, log_likelihood = found.means[targets], found.log_density
        variances = np.where(np.isnan(means), np.nan, found.covariances[found.kinds].T)
        rows = np.flatnonzero(~np.isnan(truth).all(axis=0) & (log_likelihood > -np.inf))
        if len(targets) == 1:  # its own density completes the row's, with no second solve
            with np.errstate(all="ignore"):
                misfit = (truth[0, rows] - means[0, rows]) ** 2 / variances[0, rows]
                added = -(misfit + np.log(2 * math.pi * variances[0, rows])) / 2
            plain = np.isfinite(added)
            log_likelihood[rows[plain]] += added[plain]
            rows = rows[~plain]
        if len(rows):
            values[targets] = truth
            log_likelihood[rows] = condition_rows(
                self.model, values[:, rows], _NO_PAIRS
            ).log_density
        return Predictions(tuple(np.stack([means, variances], axis=2)), log_likelihood)

    def _require_room(self, count: int) -> None:
        size = _BYTES_FOR_EACH_CELL * count * len(self.model)
        limits.require_memory(size, f"solving {count:,} rows at once")
