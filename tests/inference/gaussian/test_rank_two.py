"""The formulas of docs/mathematics.md, run as written, against the code and against real edits."""

import re

import numpy as np
from hypothesis import given, settings
from pytest import approx

from gbndsl.inference import inference_for
from gbndsl.inference.gaussian.analysis import AncestralPart
from gbndsl.inference.gaussian.rank_two import EvidenceTerms
from gbndsl.model import NO_EVIDENCE, Evidence, Model
from tests.oracles import gaussian as oracle
from tests.oracles.networks import generators, random_gaussian
from tests.support import ROOT

PAGE = (ROOT / "docs" / "mathematics.md").read_text("utf-8")
FORMULAS = compile(
    "".join(re.findall(r"^```formulas\n(.*?)^```$", PAGE, re.DOTALL | re.MULTILINE)), "page", "exec"
)
NUMPY = {name: getattr(np, name) for name in ("array", "outer", "eye", "trace", "log")} | {
    name: getattr(np.linalg, name) for name in ("inv", "solve", "det", "cholesky")
}
OF_EVIDENCE = (
    "regressor_mean",
    "regressor_variance",
    "regressor_effect",
    "score",
    "information",
    "held_regressor_mean",
    "held_score",
)


def close(expected):
    return approx(expected, rel=1e-6, abs=1e-7)


def edited(block, arc, t, added_variance):
    coefficients, variances = block.coefficients.copy(), block.variances.copy()
    coefficients[arc] += t
    variances[block.dag.children[arc]] += added_variance
    return block.replace(coefficients=coefficients, spreads=variances, by_sd=None)


def on_the_page(block, evidence, targets, arc, t, added_variance):
    units, parent, child = np.eye(len(block)), block.dag.parents[arc], block.dag.children[arc]
    equations = units.copy()
    equations[block.dag.children, block.dag.parents] = -block.coefficients
    findings = [(node, value, 0.0) for node, value in evidence.observed.items()]
    nodes, values, noise = np.array([*findings, *evidence.readings]).reshape(-1, 3).T
    constant = -block.means[parent] * block.by_mean[child]
    names = NUMPY | {
        "A": equations,
        "V": np.diag(block.variances),
        "intercepts": block.intercepts,
        "H": units[nodes.astype(int)],
        "R": np.diag(noise),
        "e": values,
        "Y": units[targets],
        "u": units[child],
        "g": units[parent],
        "constant": constant,
        "h": edited(block, arc, 1, 0).intercepts - block.intercepts - constant * units[child],
        "t": t,
        "added_variance": added_variance,
    }
    exec(FORMULAS, names)
    return names


def questions(generator):
    """For each arc of a random network: the question, an edit, and what the page makes of it."""
    model = random_gaussian(generator)
    targets, evidence = oracle.random_evidence(generator, model)
    block, targets, evidence = model.gaussian, np.sort(targets), evidence._replace(forced={})
    for arc, child in enumerate(block.dag.children):
        edit = generator.normal(), generator.uniform(-0.9, 2) * block.variances[child]
        yield block, targets, evidence, arc, edit, on_the_page(block, evidence, targets, arc, *edit)


def terms_in_code(block, targets, evidence, arc, scale=None):
    """None for an arc that cannot matter to the targets."""
    part = AncestralPart(block, targets, evidence)
    at = np.flatnonzero(part.arcs == arc)
    return part.adjoints(scale).arcs().take(at) if len(at) else None


@given(generators)
@settings(max_examples=20)
def test_the_page_gives_the_posterior_of_the_edited_network(generator):
    for block, targets, evidence, arc, edit, page in questions(generator):
        models = Model.of(block), Model.of(edited(block, arc, *edit))
        (mean, covariance, _), after = (oracle.posterior(each, evidence) for each in models)
        assert page["mean_change"] == close((after[0] - mean)[targets])
        assert page["covariance_change"] == close((after[1] - covariance)[np.ix_(targets, targets)])
        assert page["kl"] == close(oracle.kl(*models, targets, evidence))


@given(generator=generators)
@settings(max_examples=20)
@np.errstate(all="ignore")
def test_the_code_has_the_terms_and_the_kl_of_the_page(route, generator):
    for block, targets, evidence, arc, edit, page in questions(generator):
        joint = terms_in_code(block, None, evidence, arc)
        for name in OF_EVIDENCE:
            assert getattr(joint, name)[0] == close(page[name]), name
        terms = terms_in_code(block, targets, evidence, arc)
        if terms is None:
            assert page["kl"] == close(0)
            continue
        assert terms.information_given_targets[0] == close(page["information_given_targets"])
        assert terms.kl(*(np.array([each]) for each in edit))[0] == close(page["kl"])
        if page["p"] @ page["p"] > 1e-12:  # the code skips an equation that reaches no target
            for name in ("regressor_variance_given_targets", "regressor_effect_given_targets"):
                assert getattr(terms, name)[0] == close(page[name]), name


@given(generators)
@settings(max_examples=20)
@np.errstate(all="ignore")
def test_the_code_moves_one_target_as_the_page_does(generator):
    for block, targets, evidence, arc, edit, page in questions(generator):
        terms = terms_in_code(block, targets[:1], evidence, arc, scale=1.0)
        if terms is None:
            continue
        assert terms.effect[0] == close(page["effect"][0])
        mean, variance = terms.moment_changes(*(np.array([each]) for each in edit))
        assert mean[0] == close(page["mean_change"][0])
        assert variance[0] == close(page["covariance_change"][0, 0])
        part = AncestralPart(block, targets[:1], evidence)
        found = part.parameter_updates(standardised=False).derivatives()
        places = {"variance": len(block) + block.dag.children[arc], "t": 2 * len(block) + arc}
        for moment, column in zip(("mean", "variance"), found, strict=True):
            for by, place in places.items():
                expected = page[f"d_{moment}_by_{by}"][0]
                assert part.over_whole_network(column, 0.0)[place] == close(expected)


@given(generators)
@settings(max_examples=10)
def test_the_determinant_ratio_is_least_at_the_middle_turning_point(generator):
    terms = EvidenceTerms(*generator.uniform([0.1, -2, 0.1], [3, 2, 3])[:, None])
    points = np.concatenate(terms.turning_points())
    ratios = terms.determinant_ratio(points, 0.0)
    assert points[0] < points[1] < points[2]
    assert ratios[[0, 2]] == approx([2 * ratios[1]] * 2)
    assert ratios[1] <= terms.determinant_ratio(np.linspace(-20, 20, 4001), 0.0).min()


@np.errstate(all="ignore")
def test_an_edit_is_infinite_just_where_it_changes_an_exact_relation():
    """Exact node 3 has a parent that varies, a constant 0 and a constant 2.

    Node 5 is exact too, and holds its mean, so an arc into its parent 4 changes its intercept.
    """
    families = [{}, {}, {}, {0: 1, 1: 1, 2: 1}, {2: 1}, {4: 1}]
    block = oracle.network(families, [1, 0, 0, 0, 1, 0], [0, 0, 2, 0, 0, 0]).gaussian
    block = block.replace(by_mean=np.arange(6) == 5)
    terms = AncestralPart(block, None, NO_EVIDENCE).adjoints().arcs()
    for t, added_variance in ((0, 0), (0.5, 0), (0, 0.5)):
        models = (Model.of(edited(block, arc, t, added_variance)) for arc in range(5))
        expected = [inference_for(Model.of(block)).kl(each).value for each in models]
        assert terms.kl(np.full(5, t), np.full(5, added_variance)) == approx(expected)


@np.errstate(all="ignore")
def test_the_kl_keeps_its_digits_where_a_precision_all_but_vanishes():
    block = oracle.network([{}, {0: 1}], [1, 1]).gaussian
    terms = AncestralPart(block, np.array([1]), NO_EVIDENCE).adjoints().arcs()
    found = terms.kl(np.zeros(1), np.array([2e12]))[0]
    assert found == approx((np.log1p(1e12) + 1 / (1 + 1e12) - 1) / 2, rel=1e-12)


def test_an_edit_that_all_but_fixes_a_target_is_ill_conditioned():
    block = oracle.network([{}, {0: 1}], [1, 1e-9]).gaussian
    terms = AncestralPart(block, np.array([1]), NO_EVIDENCE).adjoints().arcs()
    assert terms.is_ill_conditioned(np.array([-1, -0.5]), np.zeros(2)).tolist() == [True, False]


def test_natural_steps_are_those_of_the_page():
    """Node 2 is a constant with a child; 3 and 4 are constants with no arc."""
    families = [{}, {0: 2, 2: -0.5}, {}, {}, {}]
    block = oracle.network(families, [4, 9, 0, 0, 0], [0, 0, 1, -7, 0]).gaussian
    steps = AncestralPart(block, None, NO_EVIDENCE).natural_steps()
    assert steps == approx([2, 5, 10, 7, 1, 4, 9, 100, 49, 1, 5 / 2, 5 / 10])


@np.errstate(all="ignore")
def test_an_edit_that_moves_a_target_with_no_variance_is_infinite():
    block = oracle.network([{}, {0: 2}], [1, 0]).gaussian
    terms = AncestralPart(block, np.array([1]), Evidence({0: 1.0})).adjoints().arcs()
    assert terms.kl(np.array([0.0, 0.1]), np.zeros(2)).tolist() == [0, np.inf]
