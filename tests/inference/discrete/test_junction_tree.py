import math
from itertools import combinations

import numpy as np
import pytest

from gbndsl.inference.discrete.factors import Scopes
from gbndsl.inference.discrete.junction_tree import eliminate


def checked_fill(sizes, scopes, late, attempt):
    """The edges that the order adds, once its cliques are confirmed by eliminating from sets."""
    found = eliminate(sizes, Scopes.of(scopes), late, attempt, math.inf)
    assert sorted(found.order) == list(range(len(sizes)))
    assert late[found.order].tolist() == sorted(late)
    around = [set() for _ in sizes]
    for scope in scopes:
        for variable in scope:
            around[variable] |= set(scope) - {variable}
    fill = cells = 0
    for step, variable in enumerate(found.order.tolist()):
        clique = around[variable]
        assert set(found.separators[step].tolist()) == clique
        fill += sum(other not in around[one] for one, other in combinations(clique, 2))
        cells += math.prod(sizes[[variable, *clique]].tolist())
        for other in clique:
            around[other] = (around[other] | clique) - {other, variable}
    assert found.cells == pytest.approx(cells)
    return fill


@pytest.mark.parametrize("attempt", range(5))
def test_every_attempt_gives_the_cliques_of_its_order(attempt):
    generator = np.random.default_rng(attempt)
    scopes = [generator.choice(40, 2, replace=False).tolist() for _ in range(70)]
    checked_fill(generator.integers(2, 5, 40), scopes, generator.random(40) < 0.2, attempt)


@pytest.mark.parametrize("attempt", [0, 1, 3, 4])
def test_a_chordal_graph_gains_no_edge(attempt):
    generator, cliques = np.random.default_rng(attempt), [[0, 1, 2, 3]]
    for variable in range(4, 40):
        host = cliques[generator.integers(len(cliques))]
        cliques.append([*generator.permutation(host)[: generator.integers(1, 4)], variable])
    scopes = [generator.permutation(clique).tolist() for clique in cliques]
    assert checked_fill(generator.integers(2, 5, 40), scopes, np.zeros(40, bool), attempt) == 0


def test_far_more_edges_can_be_added_than_there_were():
    leaves, late = range(1, 61), np.arange(61) > 0
    assert checked_fill(np.full(61, 2), [[0, leaf] for leaf in leaves], late, 0) == math.comb(60, 2)
