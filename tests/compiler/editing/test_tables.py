import numpy as np
import pytest
from pytest import approx

import gbndsl
from tests.analysis.queries.support import CLINIC, PATIENTS, WEATHER, ask


def edited(text, edits):
    return gbndsl.loads(f"{text}scenario s {{ {edits} }}").scenario("s")


@pytest.mark.parametrize(
    ("edits", "row"),
    [
        ("set P(Season = wet) = 0.75", [0.75, 0.15, 0.1]),
        ("shift P(Season = wet) by 0.25", [0.75, 0.15, 0.1]),
        ("scale P(Season = wet) by 0", [0, 0.6, 0.4]),
        ("set P(Season = wet) = 0.1, set P(Season = dry) = 0.2", [0.1, 0.2, 0.7]),
        ("set P(Season = wet) = 0.3, set P(Season = dry) = 0.7", [0.3, 0.7, 0]),
        ("set P(Season = wet) = 1, set P(Season = wet) = 0.2", [0.2, 0.4, 0.4]),
        ("set P(Season = wet) = 2, scale P(Season = wet) by 0.375", [0.75, 0.15, 0.1]),
        (
            "set P(Season = wet) = 0.9, set P(Season = dry) = 0.5, set P(Season = wet) = 0.1",
            [0.1, 0.5, 0.4],
        ),
        ("set P(Season) = [0.1, 0.2, 0.7]", [0.1, 0.2, 0.7]),
        ("set P(Season) = [mild = 0.7, wet = 0.1, dry = 0.2]", [0.1, 0.2, 0.7]),
        ("set P(Season) = [0.333, 0.333, 0.333]", [1 / 3] * 3),
        ("set P(Season) = [0.2, 0.2, 0.6], set P(Season = wet) = 0.6", [0.6, 0.1, 0.3]),
    ],
)
def test_the_rest_of_a_row_rescales_around_what_was_set(edits, row):
    assert edited(WEATHER, edits).table("Season") == approx(row, rel=1e-14, abs=0)


def test_entries_set_by_a_base_scenario_stay_set():
    text = WEATHER + "scenario a { set P(Season = wet) = 0.1 }\n"
    spec = gbndsl.loads(text + "scenario b extends a { set P(Season = dry) = 0.2 }")
    assert spec.scenario("a").table("Season") == approx([0.1, 0.54, 0.36])
    assert spec.scenario("b").table("Season") == approx([0.1, 0.2, 0.7])
    assert spec.scenario("a").table("Season") == approx([0.1, 0.54, 0.36])


def test_one_row_of_an_else_changes_alone_and_other_tables_are_shared():
    spec = gbndsl.loads(WEATHER + "scenario s { set P(Sky = grey | Season = wet) = 0 }")
    model, declared = spec.scenario("s").model, spec.network.model
    assert model.discrete.table(1).tolist() == [[0.5, 0, 0.5], [1, 0, 0], [0.2, 0.6, 0.2]]
    assert model.dag is declared.dag
    assert model.discrete.conditionals[0] is declared.discrete.conditionals[0]


@pytest.mark.parametrize(
    ("edits", "old", "new"),
    [
        ("set link P(Damp = yes | Leak = yes) = 0.5", "Leak = yes: 0.9", "Leak = yes: 0.5"),
        ("set link P(Damp = no) = 0.75", "leak: 0.05", "leak: 0.25"),
        ("set link P(Damp | Sky = grey) = [0.2, 0.8]", "leak:", "Sky = grey: 0.2\nleak:"),
    ],
)
def test_a_link_edit_means_the_same_edit_to_the_text(edits, old, new):
    wanted = gbndsl.loads(WEATHER.replace(old, new)).network.table("Damp")
    assert edited(WEATHER, edits).table("Damp") == approx(wanted)


def test_setting_a_row_of_a_noisy_node_changes_that_row_alone():
    wanted = gbndsl.loads(WEATHER).network.table("Damp").copy()
    wanted[1, 0] = 0.5
    edit = "set P(Damp = yes | Leak = yes, Sky = grey) = 0.5"
    assert edited(WEATHER, edit).table("Damp") == approx(wanted)


def test_arcs_between_tables_are_refitted():
    network = edited(CLINIC, "remove arc Smoker -> Cancer refit, set P(Smoker = yes) = 1")
    assert network.table("Cancer") == approx([0.055, 0.945])
    network = edited(CLINIC, "reverse arc Asia -> Tuberculosis refit")
    assert network.table("Asia")[0, 0] == approx(0.0005 / 0.0104)
    assert gbndsl.kl(gbndsl.loads(CLINIC), network).value == approx(0, abs=1e-15)
    edits = "add arc Asia -> Smoker refit, set P(Smoker = yes | Asia = yes) = 0.9"
    assert edited(CLINIC, edits).table("Smoker") == approx(np.array([[0.9, 0.1], [0.5, 0.5]]))


@pytest.mark.parametrize(
    ("edits", "replacements"),
    [
        ("shift intercept Height [Sex = male] by 2", {"178": "180"}),
        ("set mean Height = 170", {"178": "170", "165": "170"}),
        ("scale variance Height by 4", {"sd = 6": "sd = 12", "sd = 7": "sd = 14"}),
        ("set sd Pressure [Smoker = yes, Sex = male] = 20", {"sd = 12": "sd = 20"}),
        ("set mean Pressure [Sex = male, Smoker = yes] = 140", {"110": "115"}),
        ("set mean Risk = 13.6", {"intercept = 0": "intercept = 1"}),
        (
            "set intercept Age = 40, scale arc Age -> Pressure by 2",
            {"= 50": "= 40", "= 0.5": "= 1"},
        ),
        ("remove arc Age -> Pressure", {"arc Age -> Pressure = 0.5": ""}),
        (
            "add arc Height -> Pressure = 0.1",
            {"node Risk": "arc Height -> Pressure = 0.1\nnode Risk"},
        ),
        ("set P(Smoker = yes) = 0.4", {"0.2, 0.8": "0.4, 0.6"}),
        (
            "set arc Age -> Pressure [Sex = male] = 0.7",
            {"Pressure = 0.5": "Pressure given Sex {\nmale: 0.7\nfemale: 0.5\n}"},
        ),
    ],
)
def test_an_edit_to_a_mixed_network_means_the_same_edit_to_the_text(edits, replacements):
    text = PATIENTS
    for old, new in replacements.items():
        text = text.replace(old, new)
    network = edited(PATIENTS, edits)
    assert gbndsl.kl(gbndsl.loads(PATIENTS), network).value > 1e-3
    assert gbndsl.kl(gbndsl.loads(text), network).value == approx(0, abs=1e-20)


def test_a_discrete_parent_of_a_gaussian_node_goes_by_refit():
    text = PATIENTS + "scenario s { remove arc Sex -> Height refit }"
    assert ask(text, "mean(Height | Sex = male) under s").value == approx(171.5)
    assert ask(text, "variance(Height) under s").value == approx(42.5 + 6.5**2)


def test_a_row_that_is_set_may_miss_1_only_by_the_rounding_of_its_digits():
    thirds = WEATHER + "scenario s { set P(Season) = [0.33, 0.33, 0.33] }"
    assert ask(thirds, "P(Season = wet) under s").value == approx(1 / 3)
    for edits in (
        "set P(Leak) = [0.001, 0.9999]",
        "set P(Season = wet) = 0.001\nset P(Season = dry) = 0.9999",
    ):
        with pytest.raises(gbndsl.GbnError, match=r"sum to 1\.0009"):
            gbndsl.loads(f"{WEATHER}scenario s {{\n{edits}\n}}")
