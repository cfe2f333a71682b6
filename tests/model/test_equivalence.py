"""Which definitions count as changed, against their truth tables."""

import numpy as np

from gbndsl.model.difference import Difference
from gbndsl.model.discrete import When
from gbndsl.model.equivalence import normal_form, redefined_nodes
from gbndsl.model.network import Model
from tests.oracles.discrete import build, random_event


def test_events_are_the_same_exactly_when_their_truth_tables_are():
    generator = np.random.default_rng(0)
    half = np.array([0.5, 0.5])
    inputs = build(A=((), half), B=((), half))
    whole = build(A=((), half), B=((), half), C=(("A", "B"), np.full((2, 2, 2), 0.5)))
    events = [When(random_event(generator, inputs), (2, 2, 2)) for _ in range(40)]
    models = [Model.of(whole.discrete.with_families({2: ([0, 1], each)})) for each in events]
    alike = 0
    for at, first in enumerate(models):
        for second in models[:at]:
            is_same = np.array_equal(first.discrete.table(2), second.discrete.table(2))
            assert redefined_nodes(Difference(first, second)).tolist() == [2] * (not is_same)
            for negated in (False, True):
                if normal_form(first, 2) == normal_form(second, 2, negated):
                    alike += 1
                    gap = first.discrete.table(2) != second.discrete.table(2)
                    assert (gap == negated).all()
    assert alike > 5
