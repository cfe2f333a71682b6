"""The formulas of docs/mathematics.md, run as written, against the code and against real edits."""

import re

import numpy as np
from hypothesis import given, settings
from pytest import approx

from gbndsl.inference.gaussian.ancestral_part import AncestralPart
from gbndsl.model import Model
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
