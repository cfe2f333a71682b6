"""Each edit's own KL, and the marginals that moved, against dense algebra and enumeration."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from pytest import approx

import gbndsl
from gbndsl.analysis.gate.review import judge_change
from gbndsl.compiler.program import Program
from gbndsl.core.dag import Dag
from gbndsl.model import GaussianBlock, Model
from gbndsl.model.discrete import NoisyMax
from tests.oracles import discrete, mixed
from tests.oracles.gaussian import marginal_kl
from tests.oracles.networks import generators, random_dag, random_gaussian, random_table
from tests.support import gbnc


def judged(old, new):
    return judge_change(Program("old", old), Program("new", new), None)


def costs(file):
    return [(each["kind"], each["subject"], each["own_kl"]) for each in file["changes"]]


def nodes(names, form="mean"):
    return "".join(f"node {name} {{ {form} = 0, sd = 1 }}\n" for name in names)


def test_two_edits_to_one_node_in_every_format(compare):
    arcs = "arc A -> C = {}\narc B -> C = {}\n"
    old, new = (nodes("ABC") + arcs.format(*b) for b in ((1, 1), (1.001, -1)))
    file = compare(old, new)
    assert costs(file) == [
        ("coefficient", "B -> C", approx(2)),
        ("coefficient", "A -> C", approx(5e-7)),
    ]
    assert [each["share"] for each in file["changes"]] == approx([2.0000005] * 2)
    for form in ("text", "markdown", "github", "html"):
        shown = gbnc("diff", "old.gbn", "new.gbn", "--format", form).stdout
        assert (
            shown.rindex("from 1 to -1") < shown.rindex("from 1 to 1.001") < shown.rindex("5e-07")
        )


def with_gaussian_edit(model, change):
    """None if the edit closes a cycle."""
    node = model.index[change.node]
    if change.parent is None:
        field = "spreads" if change.kind in ("sd", "variance") else "locations"
        values = getattr(model.gaussian, field).copy()
        values[node] = change.new
        return Model.of(model.gaussian.replace(**{field: values}))
    weights = np.zeros((len(model), len(model)))
    weights[model.dag.parents, model.dag.children] = model.gaussian.coefficients
    weights[model.index[change.parent], node] = change.new or 0
    if change.kind == "arc reversed":
        weights[node, model.index[change.parent]] = 0
    dag, origin = Dag.from_arcs(len(model), *np.nonzero(weights))
    edited = Model.of(
        model.gaussian.replace(dag=dag, coefficients=weights[np.nonzero(weights)][origin])
    )
    return None if dag.find_cycle() else edited


@given(generators)
def test_each_gaussian_edit_costs_what_it_would_alone(generator):
    old = random_gaussian(generator)
    other = random_gaussian(generator, len(old))
    dag = random_dag(generator, len(old)) if generator.random() < 0.5 else old.dag
    new = Model.of(
        old.gaussian.replace(
            dag=dag,
            coefficients=generator.normal(size=dag.arc_count),
            locations=other.gaussian.locations,
            spreads=other.gaussian.spreads,
        )
    )
    changes = judged(old, new.renumbered(generator.permutation(len(old)))).changes
    alone = [with_gaussian_edit(old, change) for change in changes]
    pairs = list(zip(changes, alone, strict=True))
    tangled = {name for change, model in pairs if model is None for name in change.altered}
    for change, model in pairs:
        if change.node not in tangled:
            assert change.kl == approx(marginal_kl(old, model, old.names), rel=1e-7, abs=1e-10)
    listed = [each.kl for each in changes if each.kl is not None]
    assert listed == sorted(listed, reverse=True)


@settings(max_examples=25)
@given(generators)
def test_each_edit_to_a_mixed_row_costs_what_it_would_alone(generator):
    old = mixed.random_mixed(generator, 2, 3)
    new = mixed.perturbed(generator, old)
    for change in judged(old, new).changes:
        if change.node in old.discrete.index:
            continue
        part, switches = old.gaussian, dict(old.switches)
        if (node := part.index[change.node]) in switches:
            field = {"intercept": "intercepts", "coefficient": "coefficients"}.get(
                change.kind, "spreads"
            )
            values = getattr(switches[node], field).copy()
            rows = values.reshape(switches[node].intercepts.size, -1)
            parents = [part.names[each] for each in part.dag.parents_of(node)]
            column = parents.index(change.parent) if change.parent else 0
            rows[change.row if change.row >= 0 else slice(None), column] = change.new
            switches[node] = switches[node]._replace(**{field: values})
        else:
            part = with_gaussian_edit(Model.of(part), change).gaussian
        alone = Model(old.names, old.discrete, part, switches)
        assert change.kl == approx(mixed.divergences(old, alone)[0], rel=1e-7, abs=1e-10)


@given(generators)
def test_each_row_and_link_costs_what_it_would_alone(generator):
    old = discrete.random_network(generator, zeros=0)
    node = int(np.argmax(np.diff(old.dag.starts) * (old.cardinalities > 1)))
    was, parents = old.discrete.conditionals[node], old.dag.parents_of(node).tolist()
    is_noisy = isinstance(was, NoisyMax)
    rows = was.rows() if is_noisy else was.reshape(-1, was.shape[-1])
    fresh = random_table(generator, rows.shape)

    def with_rows(chosen):
        edited = rows.copy()
        edited[chosen] = fresh[chosen]
        if not is_noisy:
            return Model.of(
                old.discrete.with_families({node: (parents, edited.reshape(was.shape))})
            )
        *links, leak = np.split(edited, np.cumsum(was.shape[:-1], dtype=int))
        return Model.of(
            old.discrete.with_families(
                {node: (parents, NoisyMax(tuple(links), leak[0], was.ranking))}
            )
        )

    def kl(chosen):
        return discrete.kl(discrete.posterior(old), discrete.posterior(with_rows(chosen)))

    expected = sorted((kl(row) for row in range(len(rows)) if rows.shape[1] > 1), reverse=True)
    if len(expected) > 6 and not is_noisy:
        expected = sorted([*expected[:5], sum(expected[5:])], reverse=True)
    found = [each.kl for each in judged(old, with_rows(slice(None))).changes]
    assert found == approx(expected, abs=1e-12)


def test_arcs_from_added_and_removed_nodes_are_costed_with_those_marginalised_out(compare):
    plain, wide = nodes("C"), nodes("CUV") + "arc U -> C = 0.1\narc V -> C = 3\n"

    def kl(old, new):
        return approx((old / new - 1 + math.log(new / old)) / 2)

    assert costs(compare(plain, wide))[:2] == [
        ("arc added", "V -> C", kl(1, 10)),
        ("arc added", "U -> C", kl(1, 1.01)),
    ]
    assert costs(compare(wide, plain, status=1))[2:] == [
        ("arc removed", "V -> C", kl(10.01, 1.01)),
        ("arc removed", "U -> C", kl(10.01, 10)),
    ]


def test_arcs_into_a_node_with_rows(compare):
    old = (
        "node S [a, b] { 0.25, 0.75 }\nnode Z { mean = 1, sd = 1 }\n"
        "node X given S {\na: mean = 0, sd = 1\nb: mean = 2, sd = 1\n}\n"
        "node Y given S {\na: intercept = 0, sd = 1\nb: intercept = 0, sd = 2\n}\n"
    )
    new = old + "arc Z -> Y = 0.1\narc X -> Y given S {\na: 1\nb: 2\n}\n"
    expected = [approx(0.25 / 2 + 0.75 * 4 * 5 / 8), approx(0.02 * (0.25 / 2 + 0.75 / 8))]
    for kind, file in (("arc added", compare(old, new)), ("arc removed", compare(new, old))):
        assert costs(file) == [(kind, "X -> Y", expected[0]), (kind, "Z -> Y", expected[1])]


def test_a_table_and_its_new_parent_are_costed_together(compare):
    old = "node A [x, y] { 0.5, 0.5 }\nnode B [x, y] { 0.5, 0.5 }\n"
    new = "node A [x, y] { 0.49, 0.51 }\nnode B [x, y] given A {\nx: 0.1, 0.9\ny: 0.9, 0.1\n}\n"
    assert costs(compare(old, new)) == [
        ("arc added", "A -> B", approx(math.log(0.5 / 0.3))),
        ("table row", "P(B | A = x)", None),
        ("table row", "P(B | A = y)", None),
        ("table row", "P(A)", approx(math.log(0.25 / 0.2499) / 2)),
    ]


def test_a_row_has_its_own_kl_beside_a_removed_state(compare):
    old = "node A [x, y, z] { 0.4, 0.4, 0.2 }\nnode B [x, y] { 0.5, 0.5 }\n"
    new = "node A [x, y] { 0.5, 0.5 }\nnode B [x, y] { 0.1, 0.9 }\n"
    assert ("table row", "P(B)", approx(math.log(0.5 / 0.3))) in costs(compare(old, new, status=1))


def test_moving_a_mean_under_an_exact_node_that_holds_its_own_is_infinite(compare):
    old = nodes("AB") + "node C { mean = 0, sd = 0 }\narc A -> C = 1\n"
    new = old.replace("A { mean = 0", "A { mean = 1").replace("B { mean = 0", "B { mean = 2")
    assert costs(compare(old, new)) == [("mean", "A", "inf"), ("mean", "B", approx(2))]


@pytest.mark.parametrize("bystanders", [0, 1100])
def test_the_former_child_of_a_reversed_arc_moves(compare, bystanders):
    text = "node A { mean = 10, sd = 1 }\n" + nodes("BC", "intercept") + "arc B -> C = 0.1\n"
    text += nodes(f"N{at}" for at in range(bystanders))
    moved = compare(text + "arc A -> B = 5", text + "arc B -> A = 5")["moved"]
    assert [(row["node"], row["old mean"], row["new mean"]) for row in moved] == [
        ("B", 50, 0),
        ("C", 5, 0),
        ("A", 10, 10),
    ]


def test_rounding_does_not_move_a_constant(compare):
    old = "node A { mean = 0.1, sd = 0 }\nnode B { intercept = 0.2, sd = 0 }\narc A -> B = 1\n"
    new = "node A { mean = 0.3, sd = 0 }\nnode B { intercept = 0, sd = 0 }\narc A -> B = 1\n"
    assert [row["node"] for row in compare(old, new)["moved"]] == ["A"]


@pytest.mark.parametrize("seed", range(4))
def test_a_large_network_shows_the_marginals_that_truly_moved_most(seed):
    generator, size = np.random.default_rng(seed), 1050
    dag = Dag.from_parents(
        [sorted({*generator.integers(0, at, 2)}) if at else [] for at in range(size)]
    )
    names, sds = [f"N{at}" for at in range(size)], np.exp(generator.normal(0, 2, size))
    old = Model.of(
        GaussianBlock(names, dag, generator.normal(0, 0.7, dag.arc_count), sds * 0, sds**2)
    )
    new = Model.of(
        old.gaussian.replace(
            spreads=old.gaussian.spreads * np.where(generator.random(size) < 0.1, 1.5, 1)
        )
    )
    if seed % 2:
        new = Model.of(
            new.gaussian.replace(
                coefficients=old.gaussian.coefficients * generator.normal(1, 0.1, dag.arc_count)
            )
        )

    def dense_sds(model):
        weights = np.eye(size)
        weights[dag.parents, dag.children] = -model.gaussian.coefficients
        return np.sqrt(model.gaussian.variances @ np.linalg.inv(weights) ** 2)

    distances = np.abs(dense_sds(new) / dense_sds(old) - 1)
    shown = [old.index[row["node"]] for row in judged(old, new).moved]
    assert distances[shown] == approx(np.sort(distances)[:-6:-1])


def test_a_single_edit_costs_the_whole_kl(tmp_path):
    text = nodes("AB") + "arc A -> B = 2\n"
    (tmp_path / "a.gbn").write_text(text)
    (tmp_path / "b.gbn").write_text(text.replace("A { mean = 0", "A { mean = 1"))
    (change,) = gbndsl.diff(tmp_path / "a.gbn", tmp_path / "b.gbn").files[0].changes
    assert (change.kl, change.share) == approx((2.5, 0.5))
