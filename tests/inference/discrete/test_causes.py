"""Arcs into noisy nodes that are too large to write out."""

import math

import pytest
from pytest import approx

import gbndsl
from gbndsl.core import limits
from gbndsl.inference.discrete import noisy_max as wide
from tests.support import gbnc

# A and B share an ancestor, C has one of its own, and D has a state that never occurs.
SMALL = """
node R [a, b] { 0.3, 0.7 }
node Q [a, b] { 0.6, 0.4 }
node A [a, b] given R { a: 0.9, 0.1
  b: 0.2, 0.8 }
node B [a, b] given R { a: 0.5, 0.5
  b: 0, 1 }
node C [a, b] given Q { a: 0.25, 0.75
  b: 0.7, 0.3 }
node D [a, b, c] { 0.1, 0.9, 0 }
node S [mid, low, high] given D, A, C, B noisy_max(low < mid < high) {
  A = a: 0.2, 0.5, 0.3
  B = b: 0.4, 0.6, 0
  C = a: 0, 0, 1
  D = a: 0.7, 0, 0.3
  D = c: 0.1, 0.1, 0.8
}
node T [a, b] given S { mid: 0.5, 0.5
  low: 0.1, 0.9
  high: 0.8, 0.2 }
"""
SHARED = "node C0 [on, off] given C1 { on: 0.5, 0.5\n off: 0.1, 0.9 }\n"


def causes(count, first=0):
    names = [f"C{number}" for number in range(count)]
    links = ", ".join(f"{name} = on: 0.2" for name in names)
    text = "".join(f"node {name} [on, off] {{ 0.1, 0.9 }}\n" for name in names[first:])
    return text + f"node E [on, off] given {', '.join(names)} noisy_or(on) {{ {links} }}\n"


def entropy(count, leak):
    """Of E given its causes, by the number that are on."""
    total = 0.0
    for on in range(count + 1):
        off = (1 - leak) * 0.8**on
        own = -sum(each * math.log(each) for each in (off, 1 - off) if each)
        total += math.comb(count, on) * 0.1**on * 0.9 ** (count - on) * own
    return total


def costs(answer):
    return {(row["from"], row["to"]): row["kl"] for row in answer.to_dict()["rows"]}


@pytest.mark.parametrize("about", ["", "| T = a", "C, Q | T = a", "T | do D = a", "| do C = b"])
def test_costs_agree_with_those_of_the_full_table(about, monkeypatch):
    expected = costs(gbndsl.loads(SMALL).query(f"rank_arcs({about})"))
    spec = gbndsl.loads(SMALL)
    monkeypatch.setattr(wide, "_MOST_EXPANDED_CELLS", 0)
    monkeypatch.setattr(limits, "TABLE_CELLS", 10)
    found = costs(spec.query(f"rank_arcs({about})"))
    assert found.pop(("A", "S")) is found.pop(("B", "S")) is None
    assert found == approx({arc: expected[arc] for arc in found}, abs=1e-11)


def test_fifty_causes_are_ranked_and_refitted():
    spec = gbndsl.loads(causes(50) + "scenario fewer { remove arc C7 -> E refit }")
    expected = entropy(49, 0.02) - entropy(50, 0)
    assert list(costs(spec.query("rank_arcs()")).values()) == approx([expected] * 50, abs=1e-11)
    assert spec.query("kl(fewer)").value == approx(expected, abs=1e-11)
    assert spec.query("P(E = off) under fewer").value == approx(0.98**50)


def test_causes_with_a_common_ancestor_come_last_with_a_note(tmp_path):
    spec = gbndsl.loads(SHARED + causes(50, first=1))
    answer = spec.query("rank_arcs()")
    ranked = list(costs(answer).items())
    assert ranked[-2:] == [(("C0", "E"), None), (("C1", "E"), None)]
    assert all(cost > 0 for _, cost in ranked[:-2])
    assert "arcs into E have no KL" in answer.notes[-1]
    with pytest.raises(gbndsl.GbnError, match="the table of E would have"):
        gbndsl.loads(SHARED + causes(50, first=1) + "scenario s { remove arc C0 -> E refit }")
    spec.network.save(tmp_path / "model.gbn")
    done = gbnc("report", str(tmp_path / "model.gbn"), "-o", str(tmp_path / "page.html"))
    assert (done.exit_code, "warning" in done.output) == (0, False)


def test_prune_folds_causes_into_the_leak():
    two, three = (entropy(50 - gone, 1 - 0.98**gone) - entropy(50, 0) for gone in (2, 3))
    answer = gbndsl.prune(gbndsl.loads(causes(50)), (two + three) / 2)
    assert (len(answer.rows), answer.value) == (2, approx(two))


def test_diff_of_a_new_cause_and_of_a_table_that_turns_noisy(tmp_path):
    def compared(old, new):
        (tmp_path / "old.gbn").write_text(old, "utf-8")
        (tmp_path / "new.gbn").write_text(new, "utf-8")
        return gbndsl.diff(tmp_path / "old.gbn", tmp_path / "new.gbn").files[0]

    leaky = causes(49).replace("noisy_or(on) {", "noisy_or(on) { leak: 0.02,")
    assert compared(leaky, causes(50)).kl == approx(0, abs=1e-11)
    plain = causes(50).split("node E")[0] + "node E [on, off] { 0.5, 0.5 }"
    assert compared(causes(50), plain).kl == approx(math.log(2) - entropy(50, 0))
    assert compared(plain, causes(50)).kl == math.inf
