"""The clinical example, through the commands."""

import json

import pytest

import gbndsl
from tests.inference.mixed.support import pairs, value
from tests.support import SPECS, gbnc

CLINICAL = SPECS / "clinical.gbn"


def diff_against(path):
    result = gbnc("diff", CLINICAL, path, "--format", "json")
    return result.exit_code, json.loads(result.stdout)["files"][0]


def test_the_gate_catches_a_small_edit_that_halves_a_diagnosis(tmp_path):
    text = CLINICAL.read_text("utf-8").replace("4.8, sd = 0.3", "4.85, sd = 0.33")
    (tmp_path / "new.gbn").write_text(text, "utf-8")
    status, found = diff_against(tmp_path / "new.gbn")
    assert status == 1
    assert found["by_node"] == {"HbA1c": pytest.approx(found["kl"])}
    assert found["kl"] < 0.05


def test_an_applied_scenario_costs_its_kl(tmp_path):
    assert gbnc("apply", CLINICAL, "simpler", "-o", tmp_path / "new.gbn").exit_code == 0
    status, found = diff_against(tmp_path / "new.gbn")
    assert status == 0
    assert found["kl"] == pytest.approx(gbndsl.load(CLINICAL).query("kl(simpler)").value)


def test_pruning_keeps_within_its_budget(tmp_path):
    assert gbnc("prune", CLINICAL, "--max-kl", 0.03, "-o", tmp_path / "new.gbn").exit_code == 0
    assert 0.01 < diff_against(tmp_path / "new.gbn")[1]["kl"] <= 0.03


def test_an_added_switch_is_integrated_out(tmp_path):
    (tmp_path / "old.gbn").write_text("node R0 { mean = 1.5, variance = 1.75 }", "utf-8")
    (tmp_path / "new.gbn").write_text(pairs(1), "utf-8")
    result = gbnc("diff", tmp_path / "old.gbn", tmp_path / "new.gbn", "--format", "json")
    expected = value(
        pairs(1) + "\nscenario s { remove arc S0 -> R0 refit }\nscenario same {}",
        "kl(same, R0) under s",
    )
    assert json.loads(result.stdout)["files"][0]["kl"] == pytest.approx(expected)
    assert expected > 1e-3


def test_a_mean_can_be_set_though_a_row_never_occurs():
    text = pairs(1, "Age").replace("0.25, 0.75", "0, 1") + "\nscenario s { set mean R0 = 4 }"
    assert value(text, "mean(R0) under s") == 4
