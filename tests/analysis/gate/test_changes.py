"""What `gbnc diff` lists, and what it says each change costs."""

import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from pytest import approx

import gbndsl
from gbndsl.analysis.gate.drift import drift
from gbndsl.analysis.gate.fingerprints import fingerprint
from gbndsl.analysis.gate.versions import Rename, Renaming, translated
from gbndsl.inference import inference_for
from gbndsl.inference.gaussian.total_effects import few_marginals
from gbndsl.model import NO_EVIDENCE, Evidence, Model
from gbndsl.model.discrete import DiscreteBlock
from tests.oracles.gaussian import marginal_kl
from tests.oracles.networks import generators, random_discrete, random_gaussian
from tests.support import CORPUS, SPECS, expected_values, needs_corpus

MACHINE = (SPECS / "machine.gbn").read_text("utf-8")
WEATHER = """\
node Season [wet, dry] { 0.25, 0.75 }
node Rain [yes, no] given Season {
  wet: 0.8, 0.2
  else: 0.1, 0.9
}
"""


def described(file):
    return [change["description"] for change in file["changes"]]


def test_changes_come_worst_first_with_lines_and_shares(compare):
    new = MACHINE.replace("arc X2 -> X5 = 2\n", "").replace("X5 -> X6 = 2", "X5 -> X6 = 1")
    file = compare(MACHINE, new)
    assert described(file) == ["coefficient X5 -> X6 from 2 to 1", "arc removed X2 -> X5 = 2"]
    assert [(each["file"], each["line"], each["share"]) for each in file["changes"]] == [
        ("new.gbn", 17, approx(5)),
        ("old.gbn", 15, approx(0.5)),
    ]
    assert file["by_node"] == approx({"X6": 5, "X5": 0.5})
    assert {row["node"] for row in file["moved"]} == {"X5", "X6", "X7"}
    assert not file["limited"]


def test_other_forms_orders_and_comments_are_no_change(compare):
    old = "node A { mean = 0.1, sd = 0.1 }\nnode B { mean = 0.7, variance = 0 }\narc A -> B = 3\n"
    new = """arc A -> B = 3.0 # same
    node B { intercept = 0.4, sd = 0 }
    node A { variance = 0.01, intercept = 1e-1 }"""
    for file in (compare(old, new, "--max-kl", "0"), compare(new, old, "--max-kl", "0")):
        assert (file["kl"], file["changes"], file["status"]) == (0, [], "unchanged")


def test_a_tiny_edit_is_a_change(compare):
    file = compare(
        MACHINE, MACHINE.replace("X7 = 1", "X7 = 1.000000001"), "--max-kl", "0", status=1
    )
    assert described(file) == ["coefficient X6 -> X7 from 1.0 to 1.000000001"]
    assert file["kl"] == approx(97e-18 / 4, rel=1e-6, abs=0)


def test_a_free_reversal_is_flagged_and_seen_by_do(compare):
    old = "node A { mean = 0, variance = 1 }\nnode B { mean = 0, variance = 1 }\narc A -> B = 1\n"
    new = (
        "node A { mean = 0, variance = 0.5 }\nnode B { mean = 0, variance = 2 }\narc B -> A = 0.5\n"
    )
    file = compare(old, new, "--max-kl", "1e-12")
    (reversal,) = (each for each in described(file) if "reversed" in each)
    assert "`do`" in reversal
    file = compare(old, new + "assert change(mean(B | do A = 2)) < 1", status=1)
    assert file["results"][0]["value"] == approx(2)


def test_do_is_applied_before_an_added_confounder_is_marginalised(compare):
    old = (
        "node A { mean = 0, variance = 2 }\nnode B { mean = 0, variance = 1.5 }\narc A -> B = 0.5\n"
    )
    new = """node U { mean = 0, variance = 1 }
    node A { mean = 0, variance = 1 }
    node B { mean = 0, variance = 1 }
    arc U -> A = 1
    arc U -> B = 1
    query drift(B | do A = 2)"""
    file = compare(old, new)
    assert file["kl"] == approx(0, abs=1e-15)
    assert file["results"][0]["value"] == approx((math.log(2 / 1.5) + (1.5 + 1) / 2 - 1) / 2)


def test_a_removed_node_fails_and_the_rest_is_still_measured(compare):
    new = "\n".join(line for line in MACHINE.splitlines() if "X7" not in line)
    file = compare(MACHINE, new.replace("mean = 5", "mean = 6"), status=1)
    assert (file["failures"], file["kl"]) == (["node removed: X7"], approx(0.5))


def test_an_assertion_on_a_node_of_one_version_alone(compare):
    wider = MACHINE + "node Y { mean = 0, sd = 1 }\nassert drift(Y) < 1\nassert change(sd(Y)) < 1\n"
    assert [each["skipped"] for each in compare(MACHINE, wider)["results"]] == [True, True]
    assert [each["passed"] for each in compare(wider, MACHINE, status=1)["results"]] == [False] * 2


def test_an_exact_node_in_other_units_costs_nothing(compare):
    old = "node C { mean = 21.3, sd = 3.3 }\nnode D { intercept = 0.7, sd = 0 }\narc C -> D = 0.9\n"
    new = """node F { mean = 70.34, sd = 5.94 }
    node D { intercept = -15.3, sd = 0 }
    arc F -> D = 0.5
    renamed C -> F scale 1.8 offset 32"""
    assert compare(old, new, "--max-kl", "0")["kl"] == 0


@pytest.mark.parametrize(
    ("names", "lines"),
    [
        ("BA", "renamed A -> B\nrenamed B -> A"),
        ("ZB", "renamed A -> M\nrenamed M -> Z"),
        ("BC", "renamed A -> B\nrenamed B -> C"),
        ("AB", "renamed Gone -> A scale 5"),
    ],
)
def test_swapped_chained_and_stale_renames(compare, names, lines):
    text = "node {0} {{ mean = 1, sd = 1 }}\nnode {1} {{ mean = 5, sd = 2 }}\narc {0} -> {1} = 3\n"
    assert compare(text.format(*"AB"), text.format(*names) + lines)["kl"] == 0


def test_ratio_sees_a_rare_event_that_kl_does_not(compare):
    old = "node D [yes, no] { 0.00001, 0.99999 }\nassert ratio(P(D = yes)) < 2\n"
    file = compare(
        old, old.replace("0.00001, 0.99999", "0.0005, 0.9995"), "--max-kl", "0.001", status=1
    )
    assert [(each["passed"], each["value"]) for each in file["results"]][1] == (False, approx(50))


def test_the_worst_row_weighs_how_often_it_is_used(compare):
    new = WEATHER.replace("0.8, 0.2", "0.6, 0.4").replace("0.1, 0.9", "0.22, 0.78")
    assert [(each["description"], each["line"]) for each in compare(WEATHER, new)["changes"]] == [
        ("table row P(Rain | Season = dry) from 0.1, 0.9 to 0.22, 0.78", 4),
        ("table row P(Rain | Season = wet) from 0.8, 0.2 to 0.6, 0.4", 3),
    ]


def test_reordered_and_renamed_states_cost_nothing(compare):
    new = WEATHER.replace("[wet, dry] { 0.25, 0.75 }", "[dry, monsoon] { 0.75, 0.25 }")
    file = compare(WEATHER, new.replace("wet:", "monsoon:") + "renamed Season = wet -> monsoon")
    assert file["kl"] == 0
    assert [each["kind"] for each in file["changes"]] == ["state renamed", "states reordered"]


def test_a_new_state_falls_to_else_and_a_removed_one_fails(compare):
    wider = WEATHER.replace("[wet, dry] { 0.25, 0.75 }", "[wet, dry, mild] { 0.125, 0.375, 0.5 }")
    file = compare(WEATHER, wider)
    assert file["kl"] == approx(math.log(2))
    assert "else rows Rain (newly covered by else: Season = mild)" in described(file)
    file = compare(wider, WEATHER, status=1)
    assert (file["failures"], file["kl"]) == (
        ["state removed: Season = mild"],
        approx(0, abs=1e-15),
    )


def test_a_changed_link_of_a_noisy_node(compare):
    old = (SPECS / "diagnosis.gbn").read_text("utf-8")
    file = compare(old, old.replace("Cold = yes: 0.2", "Cold = yes: 0.3"))
    assert described(file) == ["link P(Chills | Cold = yes) from 0.2, 0.8 to 0.3, 0.7"]


def with_some_nodes_unshared(generator, model, suffix):
    own = [name for name in model.names[1:] if generator.random() < 0.3]
    return translated(model, Renaming({name: Rename(name + suffix) for name in own}, {}))


@given(generators)
def test_kl_over_shared_gaussian_nodes_matches_the_dense_formula(generator):
    old, new = (with_some_nodes_unshared(generator, random_gaussian(generator), s) for s in "ab")
    shared = [name for name in old.names if name in new.index]
    result = drift(old, new)
    assert result.value == approx(marginal_kl(old, new, shared), rel=1e-8)
    assert sum(result.by_node.values()) == approx(result.value)


def test_an_added_hub_takes_the_route_without_shares():
    leaves = [f"L{number}" for number in range(80)]
    text = "".join(f"node {leaf} {{ mean = 0, sd = 1 }}\n" for leaf in leaves)
    hub = "node H { mean = 0, sd = 2 }\n" + "".join(f"arc H -> {leaf} = 0.1\n" for leaf in leaves)
    old, new = (gbndsl.loads(each).network.model for each in (text, text + hub))
    assert drift(old, new).value == approx(marginal_kl(old, new, leaves))


@given(generators)
def test_kl_over_shared_discrete_nodes_matches_their_joint_tables(generator):
    old = random_discrete(generator, zeros=0)
    tables = [
        generator.dirichlet(np.ones(t.shape[-1]), t.shape[:-1]) for t in old.discrete.conditionals
    ]
    new = Model.of(DiscreteBlock(old.names, old.dag, old.discrete.states, tables))
    new = with_some_nodes_unshared(generator, new, "b")
    nodes = np.array([node for node, name in enumerate(old.names) if name in new.index])
    p, q = (inference_for(model).joint(nodes, NO_EVIDENCE).table for model in (old, new))
    assert drift(old, new).value == approx((p * np.log(p / q)).sum(), abs=1e-12)


@given(generators)
def test_a_change_of_units_keeps_every_posterior(generator):
    model = random_gaussian(generator)
    scales, offsets = generator.uniform(0.1, 9, (2, len(model))) * generator.choice([-1, 1])
    units = {name: Rename(name, scales[at], offsets[at]) for at, name in enumerate(model.names)}
    converted, nodes = translated(model, Renaming(units, {})), np.arange(1, len(model))
    before = inference_for(model).marginals(nodes, Evidence({0: 1.0}))
    after = inference_for(converted).marginals(nodes, Evidence({0: scales[0] + offsets[0]}))
    assert after.means == approx(scales[1:] * before.means + offsets[1:])
    assert after.variances == approx(scales[1:] ** 2 * before.variances)
    assert drift(translated(converted, Renaming(units, {}).inverse()), model).value < 1e-20


@given(generators)
def test_the_fingerprint_ignores_order_and_sees_each_number(generator):
    old, new = random_gaussian(generator), random_gaussian(generator)
    assert fingerprint(old, new) == fingerprint(
        old, new.renumbered(generator.permutation(len(new)))
    )
    nudged = Model.of(new.gaussian.replace(spreads=np.nextafter(new.gaussian.spreads, 9)))
    assert len({fingerprint(old, new), fingerprint(new, old), fingerprint(old, nudged)}) == 3


def test_fingerprints_are_stored_in_files_so_they_never_change():
    old, new = (gbndsl.loads(text).network.model for text in (MACHINE, WEATHER))
    assert fingerprint(old, new) == "b5685b1f6671"


@given(generators)
def test_diff_of_apply_is_the_scenarios_kl_and_diff_of_fmt_is_empty(tmp_path_factory, generator):
    model, folder = random_gaussian(generator), tmp_path_factory.mktemp("applied")
    edits = [f"shift mean {model.names[0]} by 0.3", f"scale sd {model.names[1]} by 1.7"]
    if model.dag.arc_count:
        parent, child = (model.names[each[0]] for each in (model.dag.parents, model.dag.children))
        edits.append(f"remove arc {parent} -> {child}" + " refit" * int(generator.integers(2)))
    text = gbndsl.GaussianNetwork(model).to_text() + f"scenario s {{ {', '.join(edits)} }}"
    original, applied, messy = (Path(folder, name) for name in ("a.gbn", "b.gbn", "c.gbn"))
    original.write_text(text)
    gbndsl.apply(original, "s", applied)
    expected = gbndsl.load(original).query("kl(s)").value
    assert gbndsl.diff(original, applied).files[0].kl == approx(expected, rel=1e-12)
    messy.write_text(text.replace(" = ", "="))
    gbndsl.fmt(messy)
    assert messy.read_text() != text.replace(" = ", "=")
    assert gbndsl.diff(original, messy, max_kl=0).files[0].status == "unchanged"


@needs_corpus
@pytest.mark.parametrize(
    "expected", [each for each in expected_values("gaussian") if "rounded_copy" in each.values[0]]
)
def test_rounded_copies_differ_by_the_reference_kl(expected):
    copy = expected["rounded_copy"]
    for original in expected["files"][:2]:
        comparison = gbndsl.diff(CORPUS / original, CORPUS / copy["file"])
        assert comparison.files[0].kl == approx(copy["kl"], rel=1e-9, abs=0)


@given(generators)
def test_screened_marginals_match_the_engine(generator):
    model = random_gaussian(generator, 150)
    model = Model.of(model.gaussian.replace(coefficients=model.gaussian.coefficients / 8))
    nodes = generator.choice(150, 5, replace=False)
    expected = inference_for(model).marginals(nodes, NO_EVIDENCE)
    assert few_marginals(model.gaussian, nodes).variances == approx(expected.variances)


def test_a_large_network_shows_a_far_node_whose_mean_moved_most(compare):
    lines = [f"node N{at} {{ intercept = 0, sd = {int(at == 0)} }}" for at in range(1100)]
    lines += [f"arc N{at} -> N{at + 1} = 1" for at in range(1099)]
    old = "\n".join([*lines, "node Gap { intercept = 0, sd = 0.001 }", "arc N0 -> Gap = -1"])
    old += "\narc N1099 -> Gap = 1"
    new = old.replace("N500 { intercept = 0,", "N500 { intercept = 0.5,")
    file = compare(old, new)
    assert file["kl"] == "inf"
    assert file["moved"][0] == {
        "node": "Gap",
        "old mean": 0,
        "new mean": 0.5,
        "old sd": 0.001,
        "new sd": 0.001,
    }


def test_a_rename_without_its_line_is_given_the_line(compare):
    old = "node A [x, y] { 0.5, 0.5 }\nnode B [x, y] { 0.5, 0.5 }\n"
    new = "node A [x, z] { 0.5, 0.5 }\nnode C [x, y] { 0.5, 0.5 }\n"
    notes = compare(old, new, status=1)["notes"]
    lines = [note.split("`")[1] for note in notes if "rename" in note]
    assert lines == ["renamed B -> C", "renamed A = y -> z"]
    assert compare(old, new + "\n".join(lines))["kl"] == 0


def test_both_versions_measure_a_removed_state_alike(compare):
    old = "node A [x, y, z] { 0.4, 0.4, 0.2 }\nassert drift() < 0.1\n"
    new = "node A [x, y] { 0.5, 0.5 }\nassert drift() < 0.1\n"
    (result,) = compare(old, new, status=1)["results"]
    assert result["value"] == approx(0, abs=1e-15)


@pytest.mark.parametrize(
    "limit", ["drift(Rain | Season = mild)", "change(P(Rain = yes | Season = mild))"]
)
def test_a_limit_given_a_new_state_waits_for_the_next_change(compare, limit):
    wider = WEATHER.replace("[wet, dry] { 0.25, 0.75 }", "[wet, dry, mild] { 0.125, 0.375, 0.5 }")
    wider += f"assert {limit} < 0.1\n"
    (result,) = compare(WEATHER, wider)["results"]
    assert result["notes"] == ["Not gated: in the old version, Season has no state mild."]
    (result,) = compare(wider, WEATHER, status=1)["results"]
    assert result["passed"] is False


def test_a_drift_that_is_integrated_says_to_within_what(compare):
    mixture = "node S [a, b] { 0.5, 0.5 }\nnode X given S {\nsd = 1\na: mean = -1\nb: mean = 1\n}\n"
    file = compare("node X { mean = 0, sd = 1 }\n", mixture)
    points, weights = np.polynomial.hermite_e.hermegauss(100)
    assert file["kl"] == approx(0.5 - weights @ np.log(np.cosh(points)) / weights.sum())
    assert any(note.startswith("Integrated numerically") for note in file["notes"])


def test_a_node_that_keeps_none_of_its_states_is_infinitely_far(compare):
    file = compare(WEATHER, WEATHER.replace("[yes, no]", "[some, none]"), status=1)
    assert (file["kl"], file["notes"][0]) == (
        "inf",
        "The versions have no state of Rain in common.",
    )
