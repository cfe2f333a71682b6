import numpy as np
from hypothesis import given, settings

from gbndsl.core.independence import reversible_arcs, structural_distance
from tests.oracles.networks import generators, random_dag
from tests.oracles.structures import dag_from, reversible_by_enumeration


@settings(max_examples=150)
@given(generators)
def test_reversible_arcs_agree_with_enumeration(generator):
    dag = random_dag(generator, 5, density=generator.uniform(0.4, 0.9))
    fixed = generator.random(dag.arc_count) < generator.choice([0, 0.25])
    assert reversible_arcs(dag, fixed).tolist() == reversible_by_enumeration(dag, fixed).tolist()


def test_a_collider_settles_its_arcs_and_those_below_it():
    assert not reversible_arcs(dag_from(4, (0, 2), (1, 2), (2, 3))).any()


def test_one_fixed_arc_settles_a_long_chain():
    chain = dag_from(300, *((node + 1, node) for node in range(299)))
    assert reversible_arcs(chain).all()
    assert not reversible_arcs(chain, np.arange(299) == 298).any()


def test_distance_counts_reversed_missing_and_added_arcs_once_each():
    first, second = dag_from(4, (0, 1), (1, 2), (2, 3)), dag_from(4, (1, 0), (1, 2), (0, 3))
    assert structural_distance(first, second) == 3
    assert structural_distance(first, second, up_to_equivalence=True) == 2
