"""Evidence names and inline observations, in any mix, to one `Evidence`."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gbndsl.analysis.scenarios.lookup import Lookup
from gbndsl.core.arrays import Floats
from gbndsl.core.diagnostics import Diagnostic, GbnError, Label, Mistakes, Span
from gbndsl.model import NO_EVIDENCE, Evidence, Reading
from gbndsl.syntax.statements import (
    Attribute,
    Likelihood,
    Logic,
    Name,
    Observation,
    Relation,
    Term,
)


class _Exact(NamedTuple):
    node: int
    value: float
    forced: bool
    span: Span


class _Weights(NamedTuple):
    node: int
    weights: Floats
    span: Span


_Finding = _Exact | _Weights | Reading


class EvidenceReader:
    """Reads each named block once, however many questions use it."""

    def __init__(self, lookup: Lookup) -> None:
        self._lookup = lookup
        self._blocks: dict[str, tuple[list[_Finding], Evidence] | GbnError] = {}

    def read(self, terms: Iterable[Term]) -> Evidence:
        """A block that is named twice counts once; two readings of one node both count."""
        mistakes = Mistakes()
        findings: list[_Finding] = []
        distinct = {term.text if isinstance(term, Name) else id(term): term for term in terms}
        for term in distinct.values():
            with mistakes:
                if not isinstance(term, Name):
                    findings.append(self._finding(term))
                elif len(distinct) == 1:
                    return self._block(term)[1]
                else:
                    findings += self._block(term)[0]
        return self._combined(findings, mistakes)

    def _block(self, name: Name) -> tuple[list[_Finding], Evidence]:
        block = self._lookup.program.evidence.get(name.text)
        if block is None:
            raise self._lookup.unknown(name, "evidence")
        if name.text not in self._blocks:
            mistakes = Mistakes()
            findings = mistakes.each(self._finding, block.items)
            try:
                self._blocks[name.text] = findings, self._combined(findings, mistakes)
            except GbnError as error:
                self._blocks[name.text] = error
        read = self._blocks[name.text]
        if isinstance(read, GbnError):
            raise GbnError(read.diagnostics)
        return read

    def _finding(self, term: Term) -> _Finding:
        lookup = self._lookup
        if isinstance(term, Likelihood):
            return self._likelihood(term)
        if not isinstance(term, Observation):
            hint = "give the name of an evidence block, or an observation such as `X = 2`"
            if isinstance(term, Relation | Logic):
                hint += "; to condition on an event E, divide P(A and E) by P(E)"
            raise GbnError("evidence is needed here", term.span, hint)
        node = lookup.node(term.node)
        if not lookup.is_discrete(node):
            value = lookup.number(node, term.value)
        elif term.noise:
            name = lookup.spelt(node)
            hint = f"for an uncertain finding write `{name} likelihood [...]`, a weight to a state"
            raise GbnError(f"{name} is discrete, so it has no noisy reading", term.span, hint)
        else:
            value = lookup.state(node, term.value)
        if term.noise and term.forced:
            raise GbnError("`do` forces an exact value", term.span, "leave out the noise, or `do`")
        if term.noise and (variance := _noise_variance(term.noise)):
            return Reading(node, value, variance)
        return _Exact(node, value, term.forced, term.span)

    def _likelihood(self, term: Likelihood) -> _Weights:
        node = self._lookup.node(term.node)
        name = self._lookup.spelt(node)
        if not self._lookup.is_discrete(node):
            hint = f"for a noisy reading write `{name} = 4 sd 0.5`"
            raise GbnError(f"{name} is Gaussian, so it has no states to weigh", term.span, hint)
        weights = self._lookup.by_state(node, term.weights)
        if not weights.any():
            hint = "give some state a weight above 0"
            raise GbnError(f"this rules out every state of {name}", term.span, hint)
        return _Weights(node, weights, term.span)

    def _combined(self, findings: list[_Finding], mistakes: Mistakes) -> Evidence:
        exact: dict[int, _Exact] = {}
        weighed: dict[int, _Weights] = {}
        for finding in findings:
            with mistakes:
                if isinstance(finding, _Exact):
                    self._require_agreement(exact.setdefault(finding.node, finding), finding)
                elif isinstance(finding, _Weights):
                    weighed[finding.node] = self._product(weighed.get(finding.node), finding)
        for node in weighed:
            if node in exact and not weighed[node].weights[int(exact[node].value)]:
                problem = "a likelihood rules out the state that it is given here"
                mistakes.add(self._conflict(problem, weighed[node], exact[node]))
        mistakes.raise_any()
        if not findings:
            return NO_EVIDENCE
        return Evidence(
            {node: each.value for node, each in exact.items() if not each.forced},
            {node: each.value for node, each in exact.items() if each.forced},
            tuple(each for each in findings if isinstance(each, Reading)),
            {node: each.weights for node, each in weighed.items()},
        )

    def _require_agreement(self, first: _Exact, second: _Exact) -> None:
        if first.forced != second.forced:
            raise self._conflict("it is both observed and forced with `do`", first, second)
        if first.value != second.value:
            raise self._conflict("it is given two different values", first, second)

    def _product(self, first: _Weights | None, second: _Weights) -> _Weights:
        """Likelihoods are independent findings, so they multiply."""
        if first is None:
            return second
        possible = (first.weights > 0) & (second.weights > 0)
        if not possible.any():
            raise self._conflict("its likelihoods together rule out every state", first, second)
        with np.errstate(over="ignore", under="ignore"):
            weights = first.weights * second.weights
        if not np.all(np.isfinite(weights) & ((weights > 0) == possible)):
            problem = "the product of this node's likelihoods is too large or too small to hold"
            raise GbnError(problem, second.span, "scale each so that its largest weight is 1")
        return second._replace(weights=weights)

    def _conflict(self, why: str, first: _Exact | _Weights, second: _Exact | _Weights) -> GbnError:
        problem = f"contradictory evidence on {self._lookup.spelt(first.node)}: {why}"
        other = Label(first.span, "this is the other finding")
        return GbnError([Diagnostic(problem, second.span, "keep one of the two", (other,))])


def _noise_variance(noise: Attribute) -> float:
    """0 for a reading without noise."""
    spread = noise.value.value
    if spread < 0:
        problem = f"the {noise.key.text} of a reading cannot be negative"
        raise GbnError(problem, noise.value.span, "leave it out for an exact observation")
    variance = spread * spread if noise.key.text == "sd" else spread
    if math.isinf(variance) or (spread and not variance):
        problem = "the square of this sd is too large or too small to hold"
        raise GbnError(problem, noise.value.span, "keep it between 1e-150 and 1e150")
    return variance
