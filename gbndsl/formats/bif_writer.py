"""Writes BIF with labelled rows, in the layout of the bnlearn repository."""

from __future__ import annotations

import re
from itertools import product

from gbndsl.diagnostics import Diagnostic
from gbndsl.formats.numbers import spell_rows
from gbndsl.formats.renaming import identifier, renamed, visible
from gbndsl.model.discrete import DiscreteModel


def write(model: DiscreteModel, name: str) -> tuple[str, list[Diagnostic]]:
    nodes, states, warnings = renamed(model, "BIF", _word, _word)
    lines = [f"network {identifier(name or 'unknown')} {{", "}"]
    for node, own in zip(nodes, states, strict=True):
        listed = ", ".join(own)
        lines += [f"variable {node} {{", f"  type discrete [ {len(own)} ] {{ {listed} }};", "}"]
    for index, node in enumerate(nodes):
        parents = model.dag.parents_of(index).tolist()
        rows = spell_rows(model.table(index), ", ")
        if parents:
            lines.append(
                f"probability ( {node} | {', '.join(nodes[each] for each in parents)} ) {{"
            )
            labels = product(*(states[parent] for parent in parents))
            lines += [f"  ({', '.join(a)}) {b};" for a, b in zip(labels, rows, strict=True)]
        else:
            lines += [f"probability ( {node} ) {{", f"  table {rows[0]};"]
        lines.append("}")
    return "\n".join([*lines, ""]), warnings


def _word(name: str) -> str:
    """Quotes would not help: other readers split at these characters even inside them."""
    return re.sub(r'(?:[\s,;|(){}"]|/(?=[/*]))+', "_", visible(name)) or "_"
