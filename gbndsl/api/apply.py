"""The job of `apply`."""

from __future__ import annotations

from gbndsl.api.editing import Edit, finished, spec_of
from gbndsl.api.spec import FilePath, Spec
from gbndsl.diagnostics import GbnError
from gbndsl.model import Result
from gbndsl.names import normalise, spell
from gbndsl.queries.context import Context, Edited
from gbndsl.queries.divergence import kl


def apply(source: FilePath | Spec, scenario: str, output: FilePath | None = None) -> Edit:
    """Make a scenario the declared network, and write the file to `output` if one is given.

    Only what the scenario changes is rewritten. Scenarios and questions that no longer make
    sense are commented out, each with a warning.
    """
    spec, name = spec_of(source), normalise(scenario)
    edited = spec.evaluator.scenario(name)
    try:
        result = kl(Context(spec.program.model), Edited(edited, spell(name)))
    except GbnError as error:  # the edit is sound even where its cost is out of reach
        result = Result(notes=(f"The KL was not computed: {error.diagnostics[0].message}.",))
    result = result._replace(expression=f"kl({spell(name)})", function="kl")
    return finished(spec.program, edited, result, output, name)
