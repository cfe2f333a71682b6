import numpy as np
import pytest
from hypothesis import given, settings
from pytest import approx

import gbndsl
from gbndsl.core.dag import Dag
from gbndsl.model import GaussianBlock, Model
from gbndsl.model.families import with_families
from tests.analysis.queries.support import MACHINE, MACHINE_BY_INTERCEPT, ask, mistakes, refusal
from tests.oracles.edits import Text, normal_kl
from tests.oracles.networks import generators, random_gaussian
from tests.support import calls_during


def edited(text, edits):
    return gbndsl.loads(f"{text}scenario s {{ {edits} }}").scenario("s").model


@settings(max_examples=120)
@given(generators)
def test_a_scenario_means_the_same_edit_to_the_text(generator):
    text = Text(random_gaussian(generator))
    declared, before = str(text), text.moments()
    edits = [text.edit_at_random(generator) for _ in range(generator.integers(1, 10))]
    cut = generator.integers(len(edits) + 1)
    spec = gbndsl.loads(
        f"{declared}scenario base {{ {', '.join(edits[:cut])} }}\n"
        f"scenario s extends base {{ {', '.join(edits[cut:])} }}"
    )
    if generator.random() < 0.5:
        spec.scenario("base")
    result = Text(spec.scenario("s").model)
    assert result.arcs == approx(text.arcs, rel=1e-8, abs=1e-9)
    for got, wanted in zip(result.nodes, text.nodes, strict=True):
        assert got == approx(wanted, rel=1e-8, abs=1e-9)
    assert spec.query("kl(s)").value == approx(normal_kl(before, text.moments()), 1e-7, 1e-9)
    assert str(Text(spec.network.model)) == declared


@pytest.mark.parametrize(
    "edits",
    [
        "",
        "shift sd X3 by 0, scale sd X7 by 1, shift mean X6 by 0",
        "set mean X6 = 5, set intercept X7 = 3, scale mean X4 by 1",
        "remove arc X1 -> X4, add arc X1 -> X4 = 1",
        "reverse arc X6 -> X7, reverse arc X7 -> X6",
    ],
)
@pytest.mark.parametrize("text", [MACHINE, MACHINE_BY_INTERCEPT], ids=["mean", "intercept"])
def test_edits_that_change_nothing_cost_exactly_nothing(text, edits):
    assert ask(f"{text}scenario s {{ {edits} }}", "kl(s)").value == 0


def test_translation_sees_the_edits_before_it(kernel_mode):
    model = edited(MACHINE_BY_INTERCEPT, "set mean X6 = 0, shift mean X2 by 1, set mean X7 = 1")
    assert model.gaussian.means.tolist() == [1, 4, 2, 3, 6, 8, 1]
    assert not model.gaussian.by_mean.any()


def test_only_the_result_must_be_valid():
    assert (
        edited(MACHINE, "shift variance X7 by -5, shift variance X7 by 4").gaussian.variances[6]
        == 1
    )
    assert edited(MACHINE, "set sd X7 = -2, scale sd X7 by -1").gaussian.variances[6] == 4
    model = edited(MACHINE, "add arc X7 -> X1 = 1, set intercept X1 = 0, remove arc X6 -> X7")
    assert model.gaussian.means[0] == 8
    edits = "add arc X7 -> X6 = 1, set mean X4 = 0, remove arc X6 -> X7"
    assert edited(MACHINE_BY_INTERCEPT, edits).gaussian.means[3] == 0


def test_a_refit_may_leave_a_cycle_for_a_later_edit_to_mend():
    model = edited(MACHINE_BY_INTERCEPT, "add arc X7 -> X6 refit, remove arc X6 -> X7")
    assert Text(model).arcs[6, 5] == approx(1 / 3)


def test_a_mean_cannot_be_found_on_a_cycle_of_intercepts():
    edits = "add arc X7 -> X6 = 1, set mean X7 = 0, remove arc X6 -> X7"
    (mistake,) = mistakes(f"{MACHINE_BY_INTERCEPT}scenario s {{ {edits} }}")
    assert "X6 -> X7 -> X6" in mistake.message
    assert mistake.related[-1].span.text == "set mean X7 = 0"


def test_a_cycle_is_shown_with_the_line_of_each_arc():
    (mistake,) = mistakes(MACHINE + "scenario s { add arc X7 -> X4 = 1 }\nscenario t extends s {}")
    assert "X4 -> X6 -> X7 -> X4" in mistake.message
    assert mistake.span.text == "add arc X7 -> X4 = 1"
    assert {12, 14} <= {label.span.line for label in mistake.related}


def test_a_variance_that_only_refit_reveals_as_negative_is_refused_when_used():
    text = MACHINE + "scenario s { remove arc X6 -> X7 refit, shift variance X7 by -100 }"
    mistake = refusal(text, "kl(s)")
    assert "variance of X7 at -1" in mistake.message
    assert mistake.span.text == "shift variance X7 by -100"


def test_the_graph_and_untouched_columns_are_shared():
    spec = gbndsl.loads(MACHINE + "scenario s { scale arc X1 -> X4 by 2 }")
    model, declared = spec.scenario("s").model, spec.network.model
    assert model.dag is declared.dag
    assert np.shares_memory(model.gaussian.spreads, declared.gaussian.spreads)


def test_many_edits_build_the_network_once():
    count = 300
    dag = Dag.from_parents([[], *([node] for node in range(count - 1))])
    names = [f"N{node}" for node in range(count)]
    chain = Model.of(GaussianBlock(names, dag, np.ones(count - 1), np.zeros(count), np.ones(count)))
    edits = ", ".join(f"set mean N{node} = {node}" for node in range(count))
    spec = gbndsl.loads(f"{Text(chain)}scenario s {{ {edits} }}")
    assert calls_during(lambda: spec.scenario("s"))[with_families.__code__] == 1
    assert spec.scenario("s").means.tolist() == list(range(count))


def test_a_deep_chain_of_extends_needs_no_recursion():
    chain = "".join(
        f"scenario s{n + 1} extends s{n} {{ shift mean X1 by 1 }}\n" for n in range(1500)
    )
    assert ask(f"{MACHINE}{chain}scenario s0 {{}}", "mean(X1) under s1500").value == 1501


@pytest.mark.parametrize(
    ("spread", "edit", "words"),
    [
        ("variance = 1", "scale sd A by 1e-200", "too small to hold"),
        ("variance = 1", "set sd A = 1e-200", "too small to hold"),
        ("variance = 1e-200", "scale variance A by 1e-200", "too small to hold"),
        ("sd = 1e-100", "scale sd A by 1e-300", "too small to hold"),
        ("sd = 1", "scale sd A by 1e-160", "too large or too small"),
        ("variance = 1", "scale sd A by 1e200", "too large to hold"),
        ("sd = 1", "scale arc A -> B by 1e-200", "too small to hold"),
        ("sd = 1", "shift mean A by 1", "lost in rounding"),
    ],
)
def test_an_edit_that_doubles_cannot_hold_is_a_mistake(spread, edit, words):
    text = f"node A {{ mean = 1e17, {spread} }}\nnode B {{ mean = 0, sd = 1 }}\n"
    (mistake,) = mistakes(f"{text}arc A -> B = 1e-200\nscenario s {{ {edit} }}")
    assert words in mistake.message


@pytest.mark.parametrize(
    ("spread", "edit", "variance"),
    [
        ("variance = 1e300", "scale sd A by 1e-200", 1e-100),
        ("variance = 1e-300", "scale sd A by 1e200", 1e100),
        ("variance = 1", "scale sd A by 0", 0),
        ("sd = 0.1", "shift variance A by -0.01", 0),
    ],
)
def test_an_edit_is_made_wherever_its_result_can_be_held(spread, edit, variance):
    text = f"node A {{ mean = 0, {spread} }}\nscenario s {{ {edit} }}"
    assert ask(text, "variance(A) under s").value == approx(variance, rel=1e-14, abs=0)
