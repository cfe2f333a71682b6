"""Writes the graph in Graphviz's DOT: boxes for discrete nodes, ellipses for Gaussian ones."""

from __future__ import annotations

from gbndsl.diagnostics import Diagnostic
from gbndsl.formats.renaming import renamed, visible
from gbndsl.model import GaussianModel, Model


def write(model: Model, name: str) -> tuple[str, list[Diagnostic]]:
    """The arcs of a Gaussian network are labelled with their coefficients."""
    names = renamed(model, "DOT", visible)
    nodes = [_quoted(node) for node in names.nodes]
    lines = [f"digraph {_quoted(visible(name or 'network'))} {{"]
    for node, states in zip(nodes, names.states, strict=True):
        # Graphviz reads &lt; in a label as a character, so a name with & is spelt out for it.
        label = f", label={node.replace('&', '&amp;')}" if "&" in node else ""
        lines.append(f"  {node} [shape={'box' if states else 'ellipse'}{label}];")
    labels = [""] * model.dag.arc_count
    if isinstance(model, GaussianModel):
        labels = [f' [label="{value!r}"]' for value in model.coefficients.tolist()]
    arcs = zip(model.dag.parents.tolist(), model.dag.children.tolist(), labels, strict=True)
    lines += [f"  {nodes[parent]} -> {nodes[child]}{label};" for parent, child, label in arcs]
    return "\n".join([*lines, "}", ""]), names.warnings


def _quoted(name: str) -> str:
    return '"' + name.replace("\\", "\\\\").replace('"', '\\"') + '"'
