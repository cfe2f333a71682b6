"""Writing a file again with its network edited: what `apply` and `prune` share."""

from __future__ import annotations

import os

from gbndsl.api.answers import Answer
from gbndsl.api.destination import Destination
from gbndsl.api.networks import Network, network_of
from gbndsl.api.spec import FilePath
from gbndsl.diagnostics import Diagnostic, GbnError
from gbndsl.frontend import loader
from gbndsl.frontend.program import Program
from gbndsl.frontend.rewrite import rewrite
from gbndsl.model import Model, Result
from gbndsl.queries.carrying import carry_over, without_under
from gbndsl.queries.check import checked
from gbndsl.queries.fixed import carried
from gbndsl.sources import Overlay


class Edit(Answer):
    """An edited `network`, the KL to it as `value`, and `warnings` about the file written."""

    def __init__(self, result: Result, network: Network, warnings: list[Diagnostic]) -> None:
        super().__init__(result)
        self.network = network
        self.warnings = warnings


def finished(
    program: Program, edited: Model, result: Result, out: FilePath | None, applied: str | None
) -> Edit:
    warnings = list(program.diagnostics)
    if out is not None:
        path = os.fspath(out)
        warnings += _write(program, edited, path, applied)
        facts, notes = {**result.facts, "output": path}, (*result.notes, f"Wrote {path}.")
        result = result._replace(facts=facts, notes=notes)
    fixed = carried(program.fixed, program.model, edited)
    return Edit(result, network_of(edited, program.name, fixed), warnings)


def _write(program: Program, edited: Model, out: str, applied: str | None) -> list[Diagnostic]:
    destination = Destination(program, out)
    if not destination.keeps_text:
        return destination.write_network(edited)
    path = destination.path
    dropped, warnings = carry_over(program, edited, applied)
    text = rewrite(program, edited, path, without_scenario=applied, without=dropped)
    if applied is not None:
        text = without_under(text, applied)
    if errors := checked(loader.load(path, Overlay({path: text}))).errors:
        refusal = Diagnostic(f"{path} was not written, since it would have the mistakes above")
        raise GbnError([*errors, refusal])
    destination.write(text.encode("utf-8"))
    return warnings
