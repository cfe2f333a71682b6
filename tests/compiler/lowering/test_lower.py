import numpy as np
import pytest
from hypothesis import given

from gbndsl.compiler.loader import load_text
from gbndsl.compiler.lowering.lower import lower, valid_model
from gbndsl.core.diagnostics import GbnError
from gbndsl.model.draft import Arcs, Draft, GaussianNodes, SwitchedNode, TableNode, nowhere
from tests.oracles.networks import generators, random_table


def nodes(names, locations=None):
    count = len(names)
    forms = np.zeros(count, dtype=bool)
    locations = np.zeros(count) if locations is None else np.array(locations)
    return GaussianNodes(names, locations, np.ones(count), forms, forms, nowhere)


def test_ends_may_be_names_in_any_normal_form_or_positions():
    names = ["e\u0301", "b"]
    for ends in ((["é"], ["b"]), (["e\u0301"], ["b"]), (np.array([0]), np.array([1]))):
        model = valid_model(Draft([Arcs(*ends, np.array([2.0]), nowhere), nodes(names, [3.0, 1])]))
        assert (model.names, model.gaussian.means.tolist()) == (("é", "b"), [3, 7])


def test_arrays_without_places_get_every_mistake_by_name():
    arcs = Arcs(["a", "b"], ["b", "a"], np.array([1, np.inf]), nowhere)
    with pytest.raises(GbnError) as raised:
        valid_model(Draft([nodes(["a", "b"], [np.nan, 0]), arcs]))
    assert {each.message for each in raised.value.diagnostics} == {
        "the intercept of a is NaN",
        "the coefficient of b -> a is not finite",
        "the network has a cycle: a -> b -> a",
    }


def test_a_table_that_is_wrong_throughout_is_cut_short():
    part = nodes([f"N{at}" for at in range(1500)])._replace(spreads=np.full(1500, -1.0))
    found = lower(Draft([part])).diagnostics
    assert (len(found), found[-1].message[:17]) == (1001, "500 more mistakes")


@given(generator=generators)
def test_normalising_twice_changes_nothing(generator):
    width = int(generator.integers(1, 300))
    row = random_table(generator, (width,), 0.3).round(int(generator.integers(5, 12)))

    def lowered(row):
        table = TableNode("S", tuple(map(str, range(width))), (), row, None)
        return valid_model(Draft([table])).discrete.conditionals[0]

    once = lowered(row)
    assert once == pytest.approx(row / row.sum(), rel=1e-12)
    assert lowered(once).tobytes() == once.tobytes()


def test_a_wrong_row_is_named_by_its_parents_states():
    parts = [
        TableNode("A", ("x", "y"), (), np.array([0.5, 0.5]), None),
        TableNode("B", ("u", "v"), ("A",), np.array([[1, 0], [0.5, 0.48]]), None),
        TableNode("C", ("u", "v"), ("A",), np.array([1.0, 0]), None),
    ]
    assert [each.message for each in lower(Draft(parts)).diagnostics] == [
        "the row of B for A = y sums to 0.98, not 1",
        "the table of C has the shape (2,), not (2, 2)",
    ]


def test_a_switched_node_from_arrays():
    slopes = np.array([[5.0], [6.0]])
    switched = SwitchedNode(
        "Y", ("S",), ("X",), np.array([1.0, 2]), slopes, np.array([3.0, 4]), True, None
    )
    coin = TableNode("S", ("y", "n"), (), np.array([0.5, 0.5]), None)
    model = valid_model(Draft([switched, coin, nodes(["X"])]))
    assert model.dag.parents_of(0).tolist() == [1, 2]
    assert [np.ravel(each).tolist() for each in model.switches[0]] == [[0], [1, 2], [5, 6], [3, 4]]


def test_rows_are_matched_by_label():
    model = load_text("""
        node C [u, v] given A, B {
          else: 1/4, 3/4
          2, x: v = 0.9, u = 0.1
        }
        node B [x, y, z] { z = 0.5, x = 0.499, y = 0 }
        node A [1, 2] { 0.5, 0.5 }
    """).model
    assert model.discrete.table(0)[..., 0].tolist() == [[0.25, 0.25, 0.25], [0.1, 0.25, 0.25]]
    assert model.discrete.table(1) == pytest.approx([499 / 999, 0, 500 / 999], rel=1e-15)


def test_noisy_or_means_what_the_textbook_says():
    model = load_text("""
        node A [y, n] { 0.5, 0.5 }
        node B [y, n] { 0.5, 0.5 }
        node F [on, off] given A, B noisy_or(on) { B = n: 0.4, A = y: 0.8, leak: 0.1 }
    """).model
    assert model.discrete.table(2)[..., 1] == pytest.approx(0.9 * np.outer([0.2, 1], [1, 0.6]))


def test_a_node_has_the_discrete_parents_of_its_arcs_too():
    model = load_text("""
        node A [a, b] { 0.5, 0.5 }
        node B [x, y, z] { 1, 0, 0 }
        node X { mean = 0, sd = 1 }
        node Y given B { intercept = 1, sd = 2
          y: sd = 3
          else: intercept = 4 }
        arc X -> Y given A, B { b, z: 7
          else: 8 }
    """).model
    switch = model.switches[1]
    assert switch.parents == (1, 0)
    assert switch.intercepts.tolist() == [[4, 4], [1, 1], [4, 4]]
    assert switch.spreads.tolist() == [[2, 2], [3, 3], [2, 2]]
    assert switch.coefficients[..., 0].tolist() == [[8, 8], [8, 8], [8, 7]]
