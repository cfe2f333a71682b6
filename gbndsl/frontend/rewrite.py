"""A program's own text, changed only where an edited network differs from the declared one."""

from __future__ import annotations

import codecs
from collections.abc import Collection

from gbndsl.diagnostics import SourceText
from gbndsl.frontend.arc_edits import ArcEditor
from gbndsl.frontend.changes import Changes
from gbndsl.frontend.equation_edits import EquationEditor
from gbndsl.frontend.inlining import Inliner
from gbndsl.frontend.program import Program
from gbndsl.frontend.splicing import Splice
from gbndsl.frontend.table_edits import TableEditor
from gbndsl.frontend.writer import write_model
from gbndsl.model import Model
from gbndsl.model.parameters import Parameter
from gbndsl.sources.collector import collector_paused
from gbndsl.syntax.parser import parse
from gbndsl.syntax.statements import DiscreteNode, Document, GaussianNode, NoisyNode, Statement


@collector_paused()
def rewrite(
    program: Program,
    edited_model: Model,
    out_path: str,
    *,
    without_scenario: str | None = None,
    without: Collection[Statement] = (),
) -> str:
    """Text that, saved at `out_path`, compiles to exactly `edited_model`.

    Imports and tables that hold a changed declaration are written out in it; the others are
    still named. Over the program's own file, that would lose the line, and is an error. The
    statements in `without` become comments; `without_scenario` is dropped, unless it is one.
    """
    if program.walk is None or not program.documents:
        return write_model(edited_model, program.name)
    changes = Changes(program.model, edited_model)
    text = Inliner(program, changes, out_path, without_scenario, without).text()
    if changes.nodes or changes.arcs or changes.rewired:
        document = program.documents[0]
        if text != document.source.text:
            document = parse(SourceText(out_path, text))
        text = _splice_changes(document, changes, program.fixed)
    return "\ufeff" * program.walk.files[0].data.startswith(codecs.BOM_UTF8) + text


def _splice_changes(document: Document, changes: Changes, fixed: Collection[Parameter]) -> str:
    splice = Splice(document.source)
    equations, tables = EquationEditor(splice, changes, fixed), TableEditor(splice, changes, fixed)
    arcs = ArcEditor(equations, changes, document.statements)
    arcs.edit()
    for statement in document.statements:
        if isinstance(statement, GaussianNode) and statement.name.text in changes.nodes:
            equations.edit_node(statement, statement.name.text in arcs.reshaped)
        elif (
            isinstance(statement, DiscreteNode | NoisyNode) and statement.name.text in changes.nodes
        ):
            tables.edit(statement)
    return splice.result()
