"""Edits to many tables are costed together, and each must get its own cost and place."""

import math

import pytest

from gbndsl.analysis.gate import costs

ROOT = "node S [a, b] { 0.25, 0.75 }\n"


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
