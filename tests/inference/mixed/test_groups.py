import numpy as np
import pytest
from pytest import approx

from benchmarks.sweep_networks import network
from gbndsl.core import limits
from gbndsl.inference.mixed.configurations import switches_of
from gbndsl.inference.mixed.groups import NodeGroup, group_mixtures
from gbndsl.inference.mixed.posterior import posterior_of
from gbndsl.model import Evidence


@pytest.mark.parametrize("shape", ["ladder", "islands"])
def test_groups_solved_together_match_each_solved_alone(shape):
    model = network("mixed", shape, 60)
    posterior = posterior_of(model, Evidence({3: 0.5, 20: -1.0, 41: 2.0, 59: 0}, {7: 1.0}))
    dag = model.gaussian.dag
    groups = [
        NodeGroup(np.array([5, *dag.parents_of(node), node]), switches_of(model, node))
        for node in range(dag.node_count)
    ]
    with limits.memory_limit(2**19):  # too little for all the groups at once
        found = dict(group_mixtures(posterior, groups))
    for number, group in enumerate(groups):
        alone = posterior.mixture(*group)
        assert found[number].scope == alone.scope
        for ours, theirs in zip(found[number][1:], alone[1:], strict=True):
            assert ours == approx(theirs, rel=1e-9, abs=1e-12)
