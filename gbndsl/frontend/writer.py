"""A whole network as a .gbn file that reads back bit for bit."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from gbndsl.arrays import Bools, offsets
from gbndsl.diagnostics import printable
from gbndsl.frontend.spelling import Speller
from gbndsl.model import Model
from gbndsl.model.discrete import NoisyMax
from gbndsl.model.parameters import Kind, Parameter
from gbndsl.names import spell


def write_model(
    model: Model,
    name: str = "",
    *,
    fixed: Collection[Parameter] = (),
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
    _mark_fixed(model, speller, fixed, nodes, arcs)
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


def _mark_fixed(
    model: Model, speller: Speller, fixed: Collection[Parameter], nodes: list[str], arcs: list[str]
) -> None:
    """Spell again the declarations that have a `fixed` number."""
    gaussian, discrete = speller.gaussian, speller.discrete
    by_node: dict[int, list[Parameter]] = {}
    for parameter in fixed:
        # The arc of a marked number may have been removed since.
        if parameter.parent < 0 or parameter.parent in model.dag.parents_of(parameter.node):
            by_node.setdefault(parameter.node, []).append(parameter)
    for node, own in by_node.items():
        name, parents = model.names[node], model.discrete_parents(node).tolist()
        shape = model.cardinalities[parents].tolist()
        if name in discrete.index:
            rows = [each.row for each in own]
            if own[0].kind == Kind.LINK:  # the links lie end to end, and the leak is last
                if not isinstance(discrete.conditionals[discrete.index[name]], NoisyMax):
                    continue
                starts = dict(zip([*parents, -1], offsets(shape).tolist(), strict=True))
                rows = [starts[each.parent] + max(each.row, 0) for each in own]
                shape = [starts[-1] + 1]
            nodes[node] = speller.discrete_node(discrete.index[name], _marks(shape, rows).ravel())
            continue
        child = gaussian.index[name]
        marks = [
            _marks(shape, [each.row for each in own if each.kind in kinds])
            for kinds in ((Kind.MEAN, Kind.INTERCEPT), (Kind.SD, Kind.VARIANCE))
        ]
        nodes[node] = f"node {spell(name)}{speller.gaussian_body(child, marks)}"
        for parent in {each.parent for each in own if each.kind == Kind.ARC}:
            arc = gaussian.dag.arc_index(gaussian.index[model.names[parent]], child)
            assert arc is not None
            rows = [each.row for each in own if each.parent == parent]
            arcs[arc] = speller.arc(arc, _marks(shape, rows))


def _marks(shape: list[int], rows: list[int]) -> Bools:
    marks = np.zeros(shape, dtype=np.bool_)
    marks.reshape(-1)[rows] = True
    return marks


def spaced(declarations: Iterable[str]) -> str:
    """One after the other, with an empty line around each that takes several lines."""
    text = "\n".join(f"\n{each}\n" if "\n" in each else each for each in declarations)
    return text.replace("\n\n\n", "\n\n").strip("\n")


def _comment(text: str) -> str:
    return f"# {printable(text)}".rstrip()
