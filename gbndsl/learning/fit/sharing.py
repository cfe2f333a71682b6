"""The numbers that a switched node writes once, and so keeps as one number when fitted."""

from __future__ import annotations

from gbndsl.compiler.program import Program
from gbndsl.model.entries import Entry, Kind
from gbndsl.syntax.statements import Arc, GaussianNode

_KINDS = {"mean": Kind.INTERCEPT, "intercept": Kind.INTERCEPT, "variance": Kind.SD, "sd": Kind.SD}


def shared_parameters(program: Program) -> list[Entry]:
    """An arc with no number at all, like an `else` row, is fitted row by row."""
    model = program.model
    if not model.switches:
        return []
    statements = [each for document in program.documents for each in document.statements]
    switched = {s.name.text: s for s in statements if isinstance(s, GaussianNode) and s.given}
    by_row = {
        (each.parent.text, each.child.text)
        for each in statements
        if isinstance(each, Arc) and each.coefficient is None
    }
    shared = []
    for name, declaration in switched.items():
        node = model.index[name]
        once = {_KINDS[each.key.text] for each in declaration.attributes}
        once -= {_KINDS[each.key.text] for row in declaration.rows for each in row.attributes}
        shared += [Entry(kind, node) for kind in once]
        shared += [
            Entry(Kind.ARC, node, parent)
            for parent in model.dag.parents_of(node).tolist()
            if not model.is_discrete[parent] and (model.names[parent], name) not in by_row
        ]
    return shared
