"""Which arcs of a learned graph have a direction that the data settles."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gbndsl.core.arrays import Bools, Floats, Ints
from gbndsl.core.dag import Dag
from gbndsl.core.independence import reversible_arcs
from gbndsl.learning.search.problem import Constraints, SearchProblem, dag_of

TIE = 2.0
"""The lead in score that chance explains.

If two graphs of one size are d apart in KL over all the rows, the true one leads by about
N(d, 2 d). Whatever d is, it then trails by more than t with at most the probability
Phi(-sqrt(2 t)), which is 2.3% here.
"""

_ARCS_AT_ONCE = 256


def imposed_arcs(constraints: Constraints) -> Bools:
    """The arcs whose direction would come from the constraints or the kinds of their ends."""
    return np.asarray(constraints.required | ~constraints.allowed.T)


def unsettled_arcs(problem: SearchProblem, arcs: Bools) -> Bools:
    """The arcs that an equivalent graph reverses, or that a rival with a tied score lacks.

    A direction that follows only from an arc which such a rival lacks is not settled either.
    """
    imposed, dag = imposed_arcs(problem.constraints), dag_of(arcs)
    reversible = _reversible(arcs, imposed)
    compelled, doubted = arcs & ~reversible, np.zeros_like(arcs)
    children, parents = np.nonzero(compelled & ~imposed)
    for start in range(0, len(children), _ARCS_AT_ONCE):
        pairs = np.array([parents, children])[:, start : start + _ARCS_AT_ONCE]
        for pair, lost in _tied_rivals(problem, dag, arcs, compelled, pairs):
            doubted[pair] |= lost
    doubted &= ~imposed
    if doubted.any():
        reversible |= doubted | _reversible(arcs & ~doubted, imposed)
    return reversible


def _reversible(arcs: Bools, imposed: Bools) -> Bools:
    dag, marks = dag_of(arcs), np.zeros_like(arcs)
    marks[dag.children, dag.parents] = reversible_arcs(dag, imposed[dag.children, dag.parents])
    return marks


def _tied_rivals(
    problem: SearchProblem, dag: Dag, arcs: Bools, compelled: Bools, pairs: Ints
) -> Iterator[tuple[Ints, Bools]]:
    """The ends of each arc X -> Y that has a tied rival, and the parents that they lose in it.

    A rival has Y -> X, and the two nodes either keep their other parents or exchange them. It
    starts from the graph, or from an equivalent one in which X has only its compelled parents.
    """
    (required, allowed, most), (tails, heads) = problem.constraints, pairs
    places = np.arange(len(tails))
    others = arcs[heads]
    others[places, tails] = False

    def scores(families: Bools) -> Floats:
        found = problem.scorer.families(pairs.ravel(), families.reshape(-1, problem.size))
        return np.asarray(found.reshape(2, -1).sum(axis=0))

    for own in (arcs[tails], compelled[tails]):
        before = np.array([own, arcs[heads]])
        for rival in (np.array([own, others]), np.array([others, own])):
            rival[0, places, heads] = True
            legal = (required[pairs] <= rival) & (rival <= allowed[pairs])
            legal = legal.all(axis=(0, 2)) & (rival.sum(axis=2) <= most).all(axis=0)
            for at in np.flatnonzero(legal & (scores(rival) > scores(before) - TIE)).tolist():
                turned = np.flatnonzero(arcs[tails[at]] & ~own[at])
                if not (dag.descendants([tails[at], *turned]) & others[at]).any():  # no cycle
                    yield pairs[:, at], before[:, at] & ~rival[:, at]
