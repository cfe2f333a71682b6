"""The job of `prune`."""

from __future__ import annotations

import math

from gbndsl.api.arguments import ModelSource, program_of
from gbndsl.api.editing import Edit, finished
from gbndsl.api.spec import FilePath
from gbndsl.diagnostics import GbnError
from gbndsl.model import Table
from gbndsl.names import spell_list
from gbndsl.queries import pruning
from gbndsl.queries.context import Context, Edited
from gbndsl.queries.divergence import kl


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
    return finished(program, pruned, result, out, None)
