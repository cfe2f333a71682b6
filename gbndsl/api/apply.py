"""The job of `apply`."""

from __future__ import annotations

from gbndsl.api.arguments import program_of
from gbndsl.api.editing import Edit, finished
from gbndsl.api.spec import FilePath, Spec
from gbndsl.diagnostics import GbnError
from gbndsl.model import Result
from gbndsl.names import normalise, spell
from gbndsl.queries.context import Context, Edited
from gbndsl.queries.divergence import kl
from gbndsl.queries.evaluator import Evaluator


def apply(source: FilePath | Spec, scenario: str, out: FilePath | None = None) -> Edit:
    """Make a scenario the declared network, and write the file to `out` if one is given.

    Only what the scenario changes is rewritten. Scenarios and questions that no longer make
    sense are commented out, each with a warning.
    """
    program, name = program_of(source), normalise(scenario)
    edited = Evaluator(program).scenario(name)
    try:
        result = kl(Context(program.model), Edited(edited, spell(name)))
    except GbnError as error:  # the edit is sound even where its cost is out of reach
        result = Result(notes=(f"The KL was not computed: {error.reason}.",))
    result = result._replace(expression=f"kl({spell(name)})", function="kl")
    return finished(program, edited, result, out, name)
