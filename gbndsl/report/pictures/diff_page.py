"""The page that `gbnc diff --format html` prints: old and new on one graph, then the verdict."""

from __future__ import annotations

from collections.abc import Iterator

from markupsafe import Markup

from gbndsl.gate.records import FileVerdict, Verdict
from gbndsl.report.attempts import Attempts
from gbndsl.report.blocks import Block, Heading
from gbndsl.report.html import element
from gbndsl.report.layout import ALL_ROWS, USUAL_ROWS, RowLimits
from gbndsl.report.markup import joined, tag
from gbndsl.report.pictures.lettering import short_number
from gbndsl.report.pictures.scene import Framing, frame_of, scene_of
from gbndsl.report.pictures.sketch import Remark, overlaid, sketch_of
from gbndsl.report.pictures.svg import render_svg
from gbndsl.report.pictures.views import arc_costs
from gbndsl.report.verdict import closing_line, same_changes, verdict_blocks

_MOST_PICTURES = 24
_MOST_SEEDS = 24


def render_diff_page(verdict: Verdict, show_all: bool = False) -> str:
    from gbndsl.report.pictures.page import render_page

    return render_page(
        "diff.html",
        verdict.diagnostics,
        title="What changed",
        subtitle=closing_line(verdict) if verdict.baseline else "Nothing could be compared",
        status=verdict.exit_status,
        changes=list(_sections(verdict, ALL_ROWS if show_all else USUAL_ROWS)),
    )


def render_diff_fragment(verdict: Verdict) -> Markup:
    """For a notebook."""
    closing = Heading(closing_line(verdict), "pass" if verdict.passed else "fail", level=1)
    return tag("div", _sections(verdict, USUAL_ROWS), element(closing))


def _sections(verdict: Verdict, limits: RowLimits) -> Iterator[Markup]:
    """For each distinct change: its title, the decision on it, its picture and its tables."""
    for number, group in enumerate(same_changes(verdict.files)):
        title, *blocks, _ = verdict_blocks(verdict._replace(files=tuple(group)), limits)
        explanation, decision = _split(blocks)
        picture = _picture(group[0]) if number < _MOST_PICTURES else None
        parts = [element(title), map(element, decision), picture, map(element, explanation)]
        yield tag("section", parts, class_="gbnc change")


def _split(blocks: list[Block]) -> tuple[list[Block], list[Block]]:
    at = next((n for n, each in enumerate(blocks) if isinstance(each, Heading)), len(blocks))
    return blocks[:at], blocks[at:]


def _picture(file: FileVerdict) -> Markup | None:
    if file.models is None or not file.changes:
        return None
    before, after = file.models
    attempts = Attempts()
    costs = arc_costs(before, attempts)
    sketch = overlaid(sketch_of(before, costs.plain if costs else None), after, file.changes)
    frame = frame_of(sketch, Framing(), sketch.edited_nodes[:_MOST_SEEDS], "the costliest changes")
    remarks = dict(sketch.remarks)
    for node in frame.nodes.tolist():
        remark = remarks.get(node, Remark())
        if share := file.by_node.get(sketch.names[node]):
            remarks[node] = remark._replace(detail=f"KL {short_number(share)}")
    scene = scene_of(f"Changes to {file.path}", sketch._replace(remarks=remarks), frame)
    notes = (tag("p", each, class_="notice") for each in (*scene.notes, *attempts.sentences()))
    return joined([notes, tag("div", render_svg(scene._replace(notes=())), class_="picture")])
