import numpy as np
import pytest
from hypothesis import given, settings

import gbndsl
from gbndsl.inference.mixed.families import families_with_moments, with_value
from tests.oracles.mixed import divergences, random_mixed
from tests.oracles.networks import generators


def family_of(text, name):
    model = gbndsl.loads(text).network.model
    return families_with_moments(model, [int(model.local[model.node(name)])])[0]


@settings(max_examples=8)
@given(generators)
def test_each_end_of_a_tolerance_has_the_kl_of_the_budget(generator):
    model, budget = random_mixed(generator, 2, 3, zeros=0), generator.choice([1e-4, 0.02, 0.1])
    (family,) = families_with_moments(model, [0])
    down, up = family.tolerances(budget)
    for at in generator.permutation(len(down))[:5]:
        for end in (family.current[at] - down[at], family.current[at] + up[at]):
            edited = with_value(model, family.parameters.at(at), end)
            assert divergences(model, edited)[0] == pytest.approx(budget)


@np.errstate(all="ignore")
def test_a_switch_between_equal_point_masses_costs_nothing():
    rows = "a, a: mean = 1, sd = 0\nb, a: mean = 1, sd = 0\nelse: mean = 0, sd = 1"
    switches = "node S [a, b] { 0.5, 0.5 }\nnode T [a, b] { 0.5, 0.5 }"
    text = f"{switches}\nnode X given S, T {{\n{rows}\n}}"
    plain, refitted = family_of(text, "X").arc_costs()
    assert plain == refitted == [0, np.inf]


@pytest.mark.parametrize(("constant", "size"), [(-4, 4), (0, 1)])
def test_a_constant_parent_is_measured_by_its_own_size(constant, size):
    text = f"""node S [a, b] {{ 0.5, 0.5 }}
        node C {{ mean = {constant}, sd = 0 }}
        node X given S {{
          a: intercept = 0, sd = 2
          b: intercept = 1, sd = 3
        }}
        arc C -> X = 0.5"""
    assert family_of(text, "X").natural_steps() == pytest.approx([2, 3, 4, 9, 2 / size, 3 / size])


@settings(max_examples=8)
@given(generators)
def test_the_kl_of_setting_one_number_agrees_with_enumeration(generator):
    model = random_mixed(generator, 2, 3, zeros=0)
    node = max(model.switches, key=lambda each: len(model.gaussian.dag.parents_of(each)))
    (family,) = families_with_moments(model, [node])
    for at in generator.permutation(len(family.current))[:5]:
        entry, value = family.parameters.at(at), family.current[at] + 0.7
        expected = divergences(model, with_value(model, entry, value))[0]
        assert family.kl(entry, np.array([value])) == pytest.approx([expected])
