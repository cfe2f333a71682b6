import numpy as np
from hypothesis import given

from gbndsl.core.dag import Dag
from tests.oracles.networks import generators, random_dag


def arcs_of(dag):
    return set(zip(dag.parents.tolist(), dag.children.tolist(), strict=True))


@given(generators)
def test_order_and_reachability_match_matrix_powers(kernel_mode, generator):
    dag = random_dag(generator, 9, density=0.25)
    position = np.argsort(dag.order)
    assert (position[dag.parents] < position[dag.children]).all()
    steps = np.eye(9)
    steps[dag.parents, dag.children] = 1
    reaches = np.linalg.matrix_power(steps, 9) > 0
    assert (dag.ancestors([2, 5]) == reaches[:, [2, 5]].any(axis=1)).all()
    assert (dag.descendants([3]) == reaches[3]).all()


@given(generators)
def test_a_cycle_is_found_as_a_path_of_real_arcs(generator):
    dag = random_dag(generator, 8, density=0.6)
    top = int(dag.order[0])
    bottom = int(np.flatnonzero(dag.descendants([top]))[-1])
    closed, _ = dag.with_parents({top: [bottom]})
    cycle = closed.find_cycle()
    assert set(zip(cycle, cycle[1:] + cycle[:1], strict=True)) <= arcs_of(closed)
    assert dag.find_cycle() is None


def test_a_deep_chain_declared_backwards_needs_no_recursion():
    dag = Dag.from_parents([[node + 1] for node in range(19_999)] + [[]])
    assert dag.order.tolist() == list(range(19_999, -1, -1))


def test_renumbering_keeps_the_arcs_among_the_nodes_kept():
    dag, origin = Dag.from_parents([[], [0], [1, 0], [2]]).renumbered(np.array([2, 0, 1]))
    assert (dag.parents_of(0).tolist(), origin.tolist()) == ([2, 1], [1, 2, 0])
