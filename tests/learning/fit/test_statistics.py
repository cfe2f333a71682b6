"""What the factors say of each column, and what the cases with missing cells reach."""

import numpy as np
import pytest

import gbndsl
from gbndsl.learning.fit.statistics import SufficientStatistics, stacks_of
from gbndsl.learning.fit.tables import PartialCases

SWITCHED = """node S [a, b] { 0.5, 0.5 }
node X { mean = 0, sd = 1 }
node Y given S { sd = 1\n a: intercept = 0\n b: intercept = 1 }
arc X -> Y = 1"""


def test_marginals_take_in_whole_rows_and_loose_cells():
    model, generator = gbndsl.loads(SWITCHED).program.model, np.random.default_rng(0)
    side = (np.arange(50) % 3 == 0).astype(np.int32)
    values = generator.exponential(size=(2, 50)) + 20 * side
    loose = np.array([[1, np.nan, 7], [np.nan, np.nan, -4]])
    moments = SufficientStatistics(stacks_of(model.gaussian.dag, model.switches, ()))
    moments.add(values, [side])
    cells = np.hstack([values, loose])
    means, variances = moments.marginals(loose)
    assert means == pytest.approx(np.nanmean(cells, axis=1))
    assert variances == pytest.approx(np.nanvar(cells, axis=1))


def test_a_row_is_reached_by_one_whole_case_that_has_the_node():
    """Two cases are known to be in row 0 and lack the node. Half of the four others have it."""
    cases = PartialCases([np.array([0, 0, -1, -1, -1, -1])], [2], np.array([-1, -1, 0, 1, -1, -1]))
    assert not cases.shown.any()
    assert cases.reach(np.array([3.9, 2.1])).tolist() == [False, True]
    assert cases.reach(np.array([4.1, 1.9])).tolist() == [True, False]
