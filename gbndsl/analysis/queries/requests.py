"""A call with its arguments resolved and checked. Nothing here computes an answer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from gbndsl.analysis.queries.arguments import Arguments
from gbndsl.analysis.queries.evidence import EvidenceReader
from gbndsl.analysis.queries.registry import FUNCTIONS, Function
from gbndsl.analysis.scenarios.library import Scenario, Scenarios, require_grid_size
from gbndsl.analysis.scenarios.lookup import Lookup
from gbndsl.analysis.scenarios.steps import Axis
from gbndsl.compiler.program import Program
from gbndsl.core.diagnostics import GbnError, Mistakes, suggest
from gbndsl.core.names import counted, spell
from gbndsl.model import NO_EVIDENCE, Evidence
from gbndsl.syntax.statements import Call, Name, NameList, Term


class Request(NamedTuple):
    """`arguments` are as the function takes them, but a scenario is not yet a network.

    Those of `drift` are its nodes; that of `change` and `ratio` is the inner `Call`.
    """

    function: Function
    arguments: tuple[Any, ...]
    evidence: Evidence
    under: Scenario | None
    axes: tuple[Axis, ...]
    evidence_terms: tuple[Term, ...]


class Binder:
    def __init__(self, program: Program) -> None:
        self.lookup = Lookup(program)
        self.scenarios = Scenarios(self.lookup)
        self.evidence = EvidenceReader(self.lookup)

    def bind(self, call: Call) -> Request:
        """Raises one `GbnError` with every mistake in the call."""
        function = function_of(call)
        mistakes = Mistakes()
        reader = Arguments(self, call)
        arguments = _read_arguments(reader, function, call, mistakes)
        program = self.lookup.program
        if program.model.kind not in function.networks and not program.broken_names:
            mistakes.add(_wrong_network(function, program.model.kind, call))
        evidence, under = NO_EVIDENCE, None
        with mistakes:
            if function.after_bar == "evidence":
                evidence = self.evidence.read(reader.given)
                if reader.findings and not mistakes.failed:
                    arguments = [self.evidence.read([*reader.given, *reader.findings])]
            elif function.after_bar == "nodes":
                arguments.append(reader.group_of(call.given))
            elif call.given:
                problem = f"{function.name} takes nothing after a bar"
                raise GbnError(problem, call.given[0].span, _usage(function))
        with mistakes:
            if reader.under:
                under = self.scenarios.get(reader.under)
                if function.compares_versions:
                    raise _under_versions(function, reader.under)
        mistakes.raise_any()
        scenarios = [each for each in (under, *arguments) if isinstance(each, Scenario)]
        axes = tuple(dict.fromkeys(axis for scenario in scenarios for axis in scenario.axes))
        require_grid_size(axes, call.span)
        terms = (*reader.findings, *reader.given) if function.after_bar == "evidence" else ()
        return Request(function, tuple(arguments), evidence, under, axes, terms)


def function_of(call: Call) -> Function:
    name = call.function
    if name.text not in FUNCTIONS:
        hint = suggest(name.text, FUNCTIONS, "functions")
        raise GbnError(f"there is no function {spell(name.text)}", name.span, hint)
    return FUNCTIONS[name.text]


def _read_arguments(
    reader: Arguments, function: Function, call: Call, mistakes: Mistakes
) -> list[Any]:
    slots = function.takes.split()
    repeats = function.takes.endswith(("*", "+"))
    terms = _flattened(call.arguments, len(slots) - 1) if repeats else call.arguments
    least = sum(not slot.endswith("*") for slot in slots)
    if len(terms) < least or (len(terms) > least and not repeats):
        wanted = ("at least " if repeats else "") + counted(least, "argument")
        where = " before the bar" * bool(call.given)
        problem = f"{function.name} takes {wanted}{where}, but has {len(terms)}"
        mistakes.add(GbnError(problem, call.span, _usage(function)))
        terms = terms[:least]
    arguments = []
    for position, term in enumerate(terms):
        slot = slots[min(position, len(slots) - 1)]
        with mistakes:
            arguments.append(getattr(reader, slot.rstrip("*+"))(term))
            if slot in ("node*", "node+", "gaussian+", "discrete*", "discrete+"):
                reader.require_distinct([term])
    return arguments


def _flattened(terms: Sequence[Term], start: int) -> Sequence[Term]:
    """Where any number of nodes may stand, a [list] is its names."""
    rest = (each.names if isinstance(each, NameList) else (each,) for each in terms[start:])
    return [*terms[:start], *(term for group in rest for term in group)]


def _usage(function: Function) -> str:
    return f"write {function.signature}"


def _wrong_network(function: Function, kind: str, call: Call) -> GbnError:
    wanted = " and ".join(function.networks)
    problem = f"{function.name} is for {wanted} networks, and this one is {kind}"
    instead = "kl, jeffreys or hellinger" if "scenario" in function.takes else "posterior"
    return GbnError(problem.replace("gaussian", "Gaussian"), call.function.span, f"use {instead}")


def _under_versions(function: Function, scenario: Name) -> GbnError:
    return GbnError(
        f"{function.name} compares the two declared versions, so it takes no scenario",
        scenario.span,
        f"`under` goes inside, as in `change(mean(X) under {spell(scenario.text)})`",
    )
