"""A loaded file: its network, and the evidence, scenarios and questions beside it."""

from __future__ import annotations

import os
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

from gbndsl.analysis.queries.evaluator import Evaluator
from gbndsl.compiler import loader
from gbndsl.compiler.program import Program
from gbndsl.core import kernels
from gbndsl.core.diagnostics import Diagnostic, GbnError

if TYPE_CHECKING:
    from gbndsl.app.api.answers import Answer, Answers
    from gbndsl.app.api.networks import Network

FilePath: TypeAlias = str | os.PathLike[str]


class Spec:
    """What `load` returns."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.evaluator = Evaluator(program)

    def __reduce__(self) -> tuple[Any, ...]:
        return Spec, (self.program,)

    @cached_property
    def network(self) -> Network:
        from gbndsl.app.api.networks import network_of

        return network_of(self.program.model, self.program.name, self.program.fixed)

    @property
    def evidence_names(self) -> list[str]:
        return list(self.program.evidence)

    @property
    def scenario_names(self) -> list[str]:
        return list(self.program.scenarios)

    @property
    def warnings(self) -> tuple[Diagnostic, ...]:
        return self.program.diagnostics

    def scenario(self, name: str) -> Network:
        """The network with this scenario's edits made."""
        from gbndsl.app.api.networks import network_of
        from gbndsl.model.parameters import carried_marks

        program, edited = self.program, self.evaluator.scenario(name)
        return network_of(edited, program.name, carried_marks(program.fixed, program.model, edited))

    def query(self, expression: str) -> Answer:
        """Evaluate an expression of the language; one that compares is an assertion."""
        from gbndsl.app.api.answers import Answer

        kernels.policy.questions += 1
        return Answer(self.evaluator.ask(expression))

    def run(self) -> Answers:
        """Evaluate the file's queries and assertions, as `gbnc run` does."""
        from gbndsl.app.api.run import answers_of, run_program

        return answers_of(run_program(self.evaluator))

    def _repr_svg_(self) -> str:
        from gbndsl.app.api.pictures import glance

        return glance(self)

    def __repr__(self) -> str:
        return f"<Spec {self.program.path}: {self.network!r}>"


def loads(text: str) -> Spec:
    """Read .gbn text. Its imports are relative to the current folder."""
    return Spec(_sound(loader.load_text(text)))


def load_program(path: FilePath, allow_unknown: bool = False) -> Program:
    return _sound(loader.load(os.fspath(path), allow_unknown=allow_unknown))


def _sound(program: Program) -> Program:
    if program.errors:
        raise GbnError(program.diagnostics)
    return program
