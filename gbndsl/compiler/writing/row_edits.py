"""Splicing new numbers into written rows, and new parents into a discrete node."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from gbndsl.compiler.lowering.mistakes import DraftMistakes
from gbndsl.compiler.lowering.rows import States, lay_out
from gbndsl.compiler.writing.changes import Changes
from gbndsl.compiler.writing.splicing import Splice
from gbndsl.compiler.writing.text import spell_numbers, spell_strength
from gbndsl.core.arrays import Floats, Ints
from gbndsl.core.names import spell, spell_number, spell_state
from gbndsl.model.difference import differs
from gbndsl.model.discrete import NoisyMax
from gbndsl.syntax.statements import (
    AttributeRow,
    DiscreteNode,
    Entries,
    Link,
    Name,
    NoisyNode,
    Number,
    Row,
)

Written = TypeVar("Written", Row, AttributeRow)
_GAP = r"(?:[\s,=]|#[^\r\n]*+)*+"
_NUMBER = re.compile(rf"{_GAP}([^\s,#/}}]++(?:\s*+/\s*+[^\s,#}}]++)?)")
_END_OF_STATES = re.compile(rf"{_GAP}\]")


class Editor:
    """What the edits of every kind of declaration share."""

    def __init__(self, splice: Splice, changes: Changes) -> None:
        self.splice = splice
        self.old, self.new = changes.old, changes.new

    def written_rows(
        self, node: Name, given: Sequence[Name], rows: Sequence[Row | AttributeRow]
    ) -> Ints:
        """The row that holds in each configuration of `given`, as the compiler lays them out."""
        block = self.old.discrete
        known = {
            name.text: States(name.text, block.states[block.index[name.text]]) for name in given
        }
        layout = lay_out(node, given, rows or None, 1, known, DraftMistakes())
        assert layout.rows is not None
        return layout.rows.ravel()

    def set_number(self, number: Number, value: float) -> None:
        if number.value.hex() != float(value).hex():
            self.splice.replace(number.start, number.end, spell_number(value))

    def set_rows(
        self,
        node: Name,
        given: Sequence[Name],
        rows: Sequence[Written],
        numbers: tuple[Floats, Floats],
        edit: Callable[[Written, Floats], None],
        spell: Callable[[Written, Floats], str],
    ) -> None:
        """`numbers` are the old and the new ones, a line for each configuration of `given`.

        `edit` changes a row in place; `spell` gives the body of a new row that is like it.
        """
        old, new = numbers
        parents = [self.old.discrete.index[parent.text] for parent in given]
        owners = self.written_rows(node, given, rows)
        otherwise = next((at for at, row in enumerate(rows) if row.labels is None), -1)
        changed = np.count_nonzero(differs(old, new), axis=1) > 0
        for line in np.flatnonzero(changed & (owners != otherwise)).tolist():
            edit(rows[owners[line]], new[line])
        covered = np.flatnonzero(owners == otherwise)
        if otherwise >= 0 and not len(covered) and "?" in rows[otherwise].span.text:
            self.splice.remove(rows[otherwise].span)
        if not changed[covered].any():
            return
        row, stays = rows[otherwise], ~changed[covered]
        if not stays.any():
            keys = [line.tobytes() for line in new[covered]]
            common, count = Counter(keys).most_common(1)[0]
            stays = np.array([key == common for key in keys]) & (count > 1 or len(keys) == 1)
            if stays.any():
                edit(row, new[covered[stays][0]])
        leaving = covered[~stays].tolist()
        if leaving:
            labelled = zip(self.new.labels(parents, leaving), leaving, strict=True)
            lines = [f"{label}: {spell(row, new[line])}" for label, line in labelled]
            if not stays.any():
                self.splice.replace(row.span.start, row.span.end, lines.pop())
            if lines:
                self.splice.insert_before(row.span, "\n".join(lines))


class TableEditor(Editor):
    def edit(self, statement: DiscreteNode | NoisyNode) -> None:
        old, new = self.old.discrete, self.new.discrete
        node = old.index[statement.name.text]
        before, after = old.conditionals[node], new.conditionals[node]
        same_parents = old.dag.parents_of(node).tolist() == new.dag.parents_of(node).tolist()
        if isinstance(statement, NoisyNode):
            assert isinstance(before, NoisyMax)
            if (
                same_parents
                and isinstance(after, NoisyMax)
                and self._edit_links(statement, node, before, after)
            ):
                return
        elif same_parents and statement.rows and not isinstance(after, NoisyMax):
            assert not isinstance(before, NoisyMax)
            lines = before.reshape(-1, before.shape[-1]), after.reshape(-1, before.shape[-1])
            self._edit_rows(statement, statement.rows, lines, old.states[node])
            return
        closing = _END_OF_STATES.match(self.splice.text, statement.states[-1].end)
        assert closing is not None
        self.splice.replace_body(statement.span, closing.end(), self.new.discrete_body(node))

    def _edit_rows(
        self,
        statement: DiscreteNode,
        rows: tuple[Row, ...],
        numbers: tuple[Floats, Floats],
        states: tuple[str, ...],
    ) -> None:
        def edit(row: Row, values: Floats) -> None:
            self._set_entries(row.entries, values, states)

        def spell_row(row: Row, values: Floats) -> str:
            texts = spell_numbers(values)
            if row.entries.labels:
                labels = (label.text for label in row.entries.labels)
                texts = [f"{spell_state(label)} = {texts[states.index(label)]}" for label in labels]
            return ", ".join(texts) + " fixed" * row.fixed

        self.set_rows(statement.name, statement.given, rows, numbers, edit, spell_row)

    def _set_entries(self, entries: Entries, values: Floats, states: tuple[str, ...]) -> None:
        """An entry that keeps its value keeps its spelling, such as 1/3."""
        source, position, end = entries.span
        if len(entries.values) != len(values):  # one `?` for the whole row
            self.splice.replace(position, end, ", ".join(spell_numbers(values)))
            return
        index = {state: at for at, state in enumerate(states)}
        for at, written in enumerate(entries.values):
            label = entries.labels[at] if entries.labels else None
            found = _NUMBER.match(source.text, label.end if label else position)
            assert found is not None
            position = found.end()
            self.set_number(
                Number(written, source, *found.span(1)), values[index[label.text] if label else at]
            )

    def _edit_links(
        self, statement: NoisyNode, node: int, before: NoisyMax, after: NoisyMax
    ) -> bool:
        """False if the node's form cannot hold the new numbers."""
        rows, is_or = after.rows(), statement.gate == "noisy_or"
        changed = np.flatnonzero(differs(before.rows(), rows).any(axis=1)).tolist()
        strengths = {row: spell_strength(rows[row], after.ranking) for row in changed}
        if (
            before.ranking != after.ranking
            or not statement.links
            or (is_or and not all(strengths.values()))
        ):
            return False
        causes = self.new.causes(self.new.discrete.dag.parents_of(node).tolist())
        written = {_cause(link): link for link in statement.links}
        for row in changed:
            link = written.get(causes[row])
            if link and is_or:
                self.splice.replace(
                    link.entries.span.start, link.entries.span.end, strengths[row] or ""
                )
            elif link:
                self._set_entries(link.entries, rows[row], self.new.discrete.states[node])
            else:
                body = strengths[row] if is_or else ", ".join(spell_numbers(rows[row]))
                last = statement.links[-1]
                place = self.splice.insert_after if last.parent else self.splice.insert_before
                place(last.span, f"{causes[row]}: {body}")
        return True


def _cause(link: Link) -> str:
    if link.parent and link.state:
        return f"{spell(link.parent.text)} = {spell_state(link.state.text)}"
    return "leak"
