"""Functions that ask about the graph alone."""

from __future__ import annotations

from itertools import pairwise

from gbndsl.graph.separation import minimal_imap, open_path
from gbndsl.model import Result, Table
from gbndsl.names import counted, spell
from gbndsl.queries.context import Context

_ENDS_SHOWN = 12


def independent(context: Context, first: list[int], second: list[int], given: list[int]) -> Result:
    dag, names = context.model.dag, context.model.names
    path = open_path(dag, first, second, given)
    if path is None:
        return Result(value=True)

    def drawn(nodes: list[int]) -> str:
        return spell(names[nodes[0]]) + "".join(
            f" {'<-' if dag.arc_index(before, node) is None else '->'} {spell(names[node])}"
            for before, node in pairwise(nodes)
        )

    is_long = len(path) > 2 * _ENDS_SHOWN
    shown = " ... ".join(
        map(drawn, [path[:_ENDS_SHOWN], path[-_ENDS_SHOWN:]] if is_long else [path])
    )
    facts = {"path": [names[node] for node in path]}
    return Result(value=False, facts=facts, notes=(f"Open path: {shown}",))


def imap(context: Context, *order: int) -> Result:
    model = context.model
    families = minimal_imap(model.dag, order)
    parents = {
        model.names[node]: [model.names[parent] for parent in family]
        for node, family in zip(order, families, strict=True)
    }
    arcs = [(parent, child) for child, family in parents.items() for parent in family]
    note = f"This order needs {counted(len(arcs), 'arc')}"
    if len(order) == len(model):
        note += f"; the network has {model.dag.arc_count:,}"
    rows = Table({"from": [arc[0] for arc in arcs], "to": [arc[1] for arc in arcs]})
    return Result(rows=rows, facts={"parents": parents}, notes=(f"{note}.",))
