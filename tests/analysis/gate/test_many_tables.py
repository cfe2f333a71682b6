"""Edits to many tables are costed together, and each must get its own cost and place."""

import math

import numpy as np
import pytest

import gbndsl
from gbndsl.analysis.gate import costs
from gbndsl.analysis.gate.fingerprints import fingerprint
from gbndsl.model.alignment import with_states

ROOT = "node S [a, b] { 0.25, 0.75 }\n"
EVERY_FORM = """
node Z [z, a, m] { 0.2, 0.3, 0.5 }
node B [y, n] { 0.25, 0.75 }
node T [q, c, k] given Z, B {
  z, y: 0.1, 0.2, 0.7
  a, n: 0.6, 0.4, 0
  else: 0.3, 0.45, 0.25
}
node F [none, severe, mild] given Z, B noisy_max(none < mild < severe) {
  Z = a: 0.1, 0.2, 0.7
  B = y: 0.5, 0.125, 0.375
  leak: 0.9, 0.04, 0.06
}
node C [yes, no] when Z = m or B = n
node V { intercept = 1, sd = 2 }
node U given T {
  q: intercept = -0.0, sd = 1
  else: intercept = 2, sd = 3
}
node A { intercept = 0, sd = 1 }
arc V -> A given Z, B {
  z, n: 4
  m, y: 5
  else: 6
}
arc U -> A = 7
"""


def test_each_changed_row_has_its_cost_and_line(repo):
    def text(step):
        return ROOT + "".join(
            f"node N{k} [y, n] given S {{\n b: 0.5, 0.5\n"
            f" a: {0.5 + k * step}, {0.5 - k * step}\n}}\n"
            for k in range(1, 121)
        )

    repo.commit({"m.gbn": text(0)})
    repo.write({"m.gbn": text(2**-9)})
    changes = repo.gate(status=0)["m.gbn"]["changes"]
    for k, change in zip(range(120, 0, -1), changes, strict=True):
        assert (change["subject"], change["line"]) == (f"P(N{k} | S = a)", 4 * k)
        assert change["own_kl"] == pytest.approx(-math.log1p(-((k / 256) ** 2)) / 8, rel=1e-9)


def test_nodes_with_the_same_switches_share_one_inference(repo, monkeypatch):
    def text(step):
        return ROOT + "".join(
            f"node P{k} ~ normal({k}, sd = 1)\nnode X{k} {{ intercept = 0, sd = 1 }}\n"
            f"arc P{k} -> X{k} given S {{\n a: {1 + step}\n b: 3\n}}\n"
            for k in range(5)
        )

    calls, moments = [], costs._row_moments
    monkeypatch.setattr(costs, "_row_moments", lambda *given: calls.append(1) or moments(*given))
    repo.commit({"m.gbn": text(0)})
    repo.write({"m.gbn": text(1)})
    found = {each["node"]: each["own_kl"] for each in repo.gate(status=0)["m.gbn"]["changes"]}
    assert found == pytest.approx({f"X{k}": 0.25 * (k * k + 1) / 2 for k in range(5)})
    assert len(calls) == 1


@pytest.mark.parametrize("seed", range(8))
def test_the_stored_fingerprint_holds_in_any_order_of_nodes_and_states(seed):
    model, generator = gbndsl.loads(EVERY_FORM).network.model, np.random.default_rng(seed)
    states = zip(model.discrete.names, model.discrete.states, strict=True)
    shuffled = {name: tuple(generator.permutation(own).tolist()) for name, own in states}
    model = with_states(model, shuffled).renumbered(generator.permutation(len(model)))
    assert fingerprint([b"a\r\n"], model) == "01e59512f3af"


@pytest.mark.parametrize("name", ["Z", "T", "F"])
def test_one_edited_entry_is_found_among_tables_of_every_form(repo, name):
    row = {"Z": "0.2, 0.3, 0.5", "T": "0.6, 0.4, 0", "F": "0.5, 0.125, 0.375"}[name]
    first, second, third = row.split(", ")
    repo.commit({"m.gbn": EVERY_FORM})
    repo.write({"m.gbn": EVERY_FORM.replace(row, f"{second}, {first}, {third}")})
    assert {each["node"] for each in repo.gate(status=0)["m.gbn"]["changes"]} == {name}
