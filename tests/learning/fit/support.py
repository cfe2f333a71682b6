"""Rows drawn from a network, and structures without numbers."""

import numpy as np

from gbndsl.core.dag import Dag
from gbndsl.inference import rows_for
from gbndsl.model import NO_EVIDENCE, GaussianBlock, Model


def draws(model, count, seed=0):
    return rows_for(model).sample(count, NO_EVIDENCE, np.random.default_rng(seed))


def structure(parents, names="abcdefgh", **options):
    dag, unknown = Dag.from_parents(parents), np.full(len(parents), np.nan)
    slopes = np.full(dag.arc_count, np.nan)
    return Model.of(GaussianBlock(names[: len(parents)], dag, slopes, unknown, unknown, **options))
