"""An ensemble as a model: several networks over the same nodes that answer together."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from gbndsl.app.api.answers import Answer, Shown
from gbndsl.app.api.ensemble import manifest_of
from gbndsl.app.api.ensemble_answers import pooled
from gbndsl.app.api.labels import Labels
from gbndsl.app.api.spec import FilePath, Spec
from gbndsl.compiler import loader
from gbndsl.compiler.checker import compile_question, with_network
from gbndsl.compiler.program import Program
from gbndsl.compiler.writing.text import write_model
from gbndsl.core.diagnostics import GbnError, whole_file
from gbndsl.core.names import counted
from gbndsl.core.sources import Folder, resolve
from gbndsl.learning import ensembles
from gbndsl.learning.ensembles import Committee, ErrorRecord
from gbndsl.model import Result, Table
from gbndsl.model.alignment import aligned
from gbndsl.report.blocks import Block
from gbndsl.report.layout import result_blocks

if TYPE_CHECKING:
    from gbndsl.app.api.predict import Prediction
    from gbndsl.io.tables.reader import TableSource


class Ensemble(Shown):
    """Members have equal weight. With error records, `predict` weighs their votes."""

    def __init__(
        self,
        members: Sequence[Spec],
        records: Sequence[ErrorRecord] = (),
        about: Sequence[str] = (),
        texts: Sequence[str] = (),
    ) -> None:
        self.members = tuple(members)
        self.about = tuple(about)
        self.predictor = Committee([member.program.model for member in members], records)
        self._records = records
        self._texts = texts

    @property
    def combine(self) -> str:
        return "vote" if self._records else "average"

    @property
    def arcs(self) -> Table:
        """The share of the members that has each arc, and that links its ends either way."""
        counts = Counter(arc for member in self.members for arc in member.network.arcs)
        links = {arc: count + counts[arc[1], arc[0]] for arc, count in counts.items()}
        arcs = sorted(counts, key=lambda arc: (-links[arc], sorted(arc), -counts[arc], arc))
        return Table(
            {
                "from": [parent for parent, _ in arcs],
                "to": [child for _, child in arcs],
                "frequency": [counts[arc] / len(self.members) for arc in arcs],
                "either_way": [links[arc] / len(self.members) for arc in arcs],
            }
        )

    def query(self, expression: str) -> Answer:
        """The members' combined answer, and how far they disagree."""
        return Answer(self.result(expression))

    def result(self, expression: str, label: str = "<query>") -> Result:
        members = [member.evaluator for member in self.members]
        questions = [compile_question(member.program, expression, label) for member in members]
        first = questions[0]
        if first.function != "arcs":
            return pooled(members, questions)
        if (first.keyword, first.text) != ("query", "arcs()"):
            raise GbnError("arcs takes no arguments", first.span, "write `arcs()`")
        return self._frequencies()

    def predict(self, data: TableSource, targets: Labels = (), **options: Any) -> Prediction:
        """As `gbndsl.predict`, with a column for the disagreement on each target."""
        from gbndsl.app.api.predict import predict

        return predict(self, data, targets, **options)

    def save(self, folder: FilePath) -> None:
        texts = self._texts or [write_model(model) for model in self.predictor.members]
        ensembles.write_ensemble(manifest_of(folder), self.about, texts, self._records)

    def _frequencies(self) -> Result:
        notes = (f"Over {counted(len(self.members), 'member')}.", *self.about)
        return Result("arcs()", "arcs", rows=self.arcs, notes=notes)

    def _blocks(self) -> Iterator[Block]:
        return result_blocks(self._frequencies())


class _Listed(Folder):
    """A manifest reaches no further than a model's import does."""

    def __init__(self, manifest_path: str) -> None:
        self._manifest_path = manifest_path

    def read(self, path: str, named_by: str | None = None) -> bytes:
        return super().read(path, named_by or self._manifest_path)


def read_ensemble(path: str) -> Ensemble:
    listed = ensembles.read_manifest(path)
    place = whole_file(path)
    members: dict[str, Spec] = {}
    first: Program | None = None
    for name in dict.fromkeys(listed.files):
        try:
            program = loader.load(resolve(name, path), _Listed(path))
        except GbnError as error:
            raise error.at(place) from None
        if program.errors:
            raise GbnError(program.diagnostics)
        first = first or program
        members[name] = Spec(_like(program, first))
    assert first is not None
    ensembles.require_records(path, listed, first.model)
    return Ensemble([members[name] for name in listed.files], listed.records, listed.about)


def _like(program: Program, first: Program) -> Program:
    try:
        model = aligned(program.model, first.model)
    except GbnError as error:
        names = " and ".join(os.path.basename(each.path) for each in (first, program))
        raise GbnError(
            f"the members {names} do not match: {error.reason}",
            hint="give every member the same nodes and states",
        ) from None
    return program if model is program.model else with_network(program, model)
