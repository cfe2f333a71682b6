"""`apply` and `prune`: writing a file again with its network edited."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping

from gbndsl.analysis import pruning
from gbndsl.analysis.queries.context import Context, Edited
from gbndsl.analysis.queries.divergence import kl
from gbndsl.analysis.queries.evaluator import Evaluator
from gbndsl.app.api.answers import Answer
from gbndsl.app.api.files import Destination
from gbndsl.app.api.networks import ModelSource, Network, Spec, network_of, program_of
from gbndsl.compiler import loader
from gbndsl.compiler.program import Program
from gbndsl.compiler.writing.rewrite import rewrite_file
from gbndsl.core.diagnostics import Diagnostic, GbnError
from gbndsl.core.names import normalise, spell, spell_list
from gbndsl.core.sources import FilePath
from gbndsl.model import Model, Result, Table
from gbndsl.model.parameters import carried_marks, nodes_losing_marks


class Edit(Answer):
    """An edited `network`, the KL to it as `value`, and `warnings` about the file written."""

    def __init__(self, result: Result, network: Network, warnings: list[Diagnostic]) -> None:
        super().__init__(result)
        self.network = network
        self.warnings = warnings


def _finished(
    program: Program,
    edited: Model,
    result: Result,
    out: FilePath | None,
    applied: str | None,
    numbers: Mapping[int, float],
) -> Edit:
    warnings = list(program.diagnostics)
    if out is not None:
        path = os.fspath(out)
        warnings += [
            *_write(program, edited, path, applied, numbers),
            *_lost_marks(program, edited),
        ]
        facts, notes = {**result.facts, "output": path}, (*result.notes, f"Wrote {path}.")
        result = result._replace(facts=facts, notes=notes)
    fixed = carried_marks(program.fixed, program.model, edited)
    return Edit(result, network_of(edited, program.name, fixed), warnings)


def _lost_marks(program: Program, edited: Model) -> list[Diagnostic]:
    return [
        Diagnostic(
            f"{spell(edited.names[node])} now has other rows, so it loses some `fixed` marks",
            program.places.node(node) if program.places else None,
            "in the new file, mark the numbers that `fit` must keep",
            severity="warning",
        )
        for node in nodes_losing_marks(program.fixed, program.model, edited)
    ]


def _write(
    program: Program, edited: Model, out: str, applied: str | None, numbers: Mapping[int, float]
) -> list[Diagnostic]:
    destination = Destination(program, out)
    if not destination.keeps_text:
        return destination.write_network(edited)
    path = destination.path
    text, warnings = rewrite_file(program, edited, path, applied, numbers)
    if errors := loader.load_text(text, path).errors:
        refusal = Diagnostic(f"{path} was not written, since it would have the mistakes above")
        raise GbnError([*errors, refusal])
    destination.write(text.encode("utf-8"))
    return warnings


def apply(source: FilePath | Spec, scenario: str, out: FilePath | None = None) -> Edit:
    """Make a scenario the declared network, and write the file to `out` if one is given.

    Only what the scenario changes is rewritten. Scenarios and questions that no longer make
    sense are commented out, each with a warning.
    """
    program, name = program_of(source), normalise(scenario)
    evaluator = Evaluator(program)
    edited = evaluator.scenario(name)
    shared = evaluator.networks.numbers_at(program.scenarios[name], {})
    try:
        result = kl(Context(program.model), Edited(edited, spell(name)))
    except GbnError as error:  # the edit is sound even where its cost is out of reach
        result = Result(notes=(f"The KL was not computed: {error.reason}.",))
    result = result._replace(expression=f"kl({spell(name)})", function="kl")
    return _finished(program, edited, result, out, name, shared.changes if shared else {})


def prune(
    source: ModelSource,
    max_kl: float,
    out: FilePath | None = None,
    *,
    refit: bool = False,
    keep_connected: bool = False,
) -> Edit:
    """Remove as many arcs as KL(declared ‖ pruned) <= `max_kl` allows, in nats.

    The result's `rows` are the removed arcs. With `refit`, a child's other parameters make up
    for them; a child that loses a discrete parent is always refitted.
    """
    if not 0 <= max_kl < math.inf:
        problem = f"the KL budget must be a finite number that is not negative, not {max_kl}"
        raise GbnError(problem, hint="give it in nats, such as 0.1")
    program = program_of(source)
    context, dag = Context(program.model), program.model.dag
    pruned, arcs, alone, too_wide = pruning.prune(program.model, max_kl, refit, keep_connected)
    result = kl(context, Edited(pruned, "pruned"))
    ends = {"from": context.names(dag.parents[arcs]), "to": context.names(dag.children[arcs])}
    summary = f"Removed {len(arcs):,} of {dag.arc_count:,} arcs within a KL of {max_kl:g}."
    if too_wide:
        names = spell_list(program.model.names[node] for node in too_wide)
        summary += f" Arcs are kept whose removal would make a large table of {names}."
    result = result._replace(
        expression="KL(declared ‖ pruned)",
        function="prune",
        rows=Table({**ends, "kl_alone": alone}, "Arcs removed"),
        tables={},
        facts={**result.facts, "max_kl": max_kl, "removed": len(arcs)},
        notes=(summary, *result.notes[1:]),
    )
    return _finished(program, pruned, result, out, None, {})
