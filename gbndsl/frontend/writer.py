"""A whole network as a .gbn file that reads back bit for bit."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from gbndsl.diagnostics import printable
from gbndsl.frontend.spelling import Speller
from gbndsl.model import Model
from gbndsl.names import spell


def write_model(
    model: Model,
    name: str = "",
    *,
    header: Sequence[str] = (),
    arc_comments: Mapping[tuple[int, int], str] | None = None,
) -> str:
    """`header` holds lines of comment. `arc_comments` is keyed by (parent, child) indices."""
    speller = Speller(model)
    gaussian, discrete = speller.gaussian, speller.discrete
    nodes, arcs = speller.gaussian_nodes(), speller.arcs()
    if len(discrete):
        nodes = [
            speller.discrete_node(discrete.index[each])
            if each in discrete.index
            else nodes[gaussian.index[each]]
            for each in model.names
        ]
    above: dict[int, list[str]] = {}
    for (parent, child), comment in sorted((arc_comments or {}).items()):
        ends = model.names[parent], model.names[child]
        if ends[0] in discrete.index:
            above.setdefault(child, []).append(
                _comment(f"{' -> '.join(map(spell, ends))}: {comment}")
            )
        elif (arc := gaussian.dag.arc_index(*(gaussian.index[end] for end in ends))) is not None:
            first, line_break, rest = arcs[arc].partition("\n")
            arcs[arc] = f"{first}  {_comment(comment)}{line_break}{rest}"
    for node, comments in above.items():
        nodes[node] = "\n".join([*comments, nodes[node]])
    sections = (
        "\n".join(_comment(line) for text in header for line in text.splitlines() or [""]),
        f"network {spell(name)}" if name else "",
        spaced(nodes),
        spaced(arcs),
    )
    return "\n\n".join(filter(None, sections)) + "\n"


def spaced(declarations: Iterable[str]) -> str:
    """One after the other, with an empty line around each that takes several lines."""
    text = "\n".join(f"\n{each}\n" if "\n" in each else each for each in declarations)
    return text.replace("\n\n\n", "\n\n").strip("\n")


def _comment(text: str) -> str:
    return f"# {printable(text)}".rstrip()
