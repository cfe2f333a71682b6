"""One offline page about a model."""

from __future__ import annotations

import os
from collections.abc import Iterable

from gbndsl.api.arguments import Given, ModelSource, terms_of
from gbndsl.api.draw import pictured
from gbndsl.api.labels import spelt
from gbndsl.api.spec import FilePath
from gbndsl.diagnostics import Diagnostic, GbnError, SourceText
from gbndsl.model.outcome import Outcome
from gbndsl.report.markup import tag
from gbndsl.report.pictures.model_page import render_model_page
from gbndsl.report.pictures.survey import Survey
from gbndsl.sources import write_text
from gbndsl.syntax.parser import parse_question


class Report:
    """What `write_report` returns. A notebook shows the page."""

    def __init__(self, html: str, outcome: Outcome) -> None:
        self.html = html
        self.outcome = outcome

    @property
    def passed(self) -> bool:
        """Whether every question was answered, and every assertion held."""
        return self.outcome.passed

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        """What the page says could not be computed, and the file's warnings."""
        return self.outcome.diagnostics

    def _repr_html_(self) -> str:
        frame = tag("iframe", srcdoc=self.html, sandbox="allow-scripts", width="100%", height=800)
        return str(frame)


def write_report(
    source: ModelSource,
    out: FilePath | None = None,
    *,
    queries: str | Iterable[str] = (),
    evidence: Given = None,
) -> Report:
    """Make the page, with any further queries and evidence, and save it to `out`.

    A part that cannot be computed says so on the page. Mistakes in the model raise `GbnError`.
    """
    if out is not None and os.path.splitext(out)[1].lower() not in (".html", ".htm", ""):
        hint = "end its name in .html; `gbnc draw` writes pictures, and a browser prints to PDF"
        raise GbnError(f"cannot write a report in the format of {os.fspath(out)}", hint=hint)
    spec = pictured(source, out)
    texts = [queries] if isinstance(queries, str) else queries
    questions = [parse_question(SourceText("<query>", text)) for text in texts]
    survey = Survey(spec.evaluator, questions, terms_of(spelt(spec.program.model, evidence)))
    html = render_model_page(survey)
    if out is not None:
        write_text(out, html)
    return Report(html, survey.outcome)
