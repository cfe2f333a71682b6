"""One network put in another's order of nodes and states, so that the two can be compared."""

from __future__ import annotations

from collections.abc import Sequence

from gbndsl.arrays import indices
from gbndsl.diagnostics import GbnError
from gbndsl.model import Model
from gbndsl.names import spell, spell_list


def aligned(model: Model, like: Model) -> Model:
    """Raises `GbnError` unless the two have the same nodes with the same states."""
    if model.names is not like.names and model.names != like.names:
        _require_same_nodes(like, model)
        model = model.renumbered(indices(model.index[name] for name in like.names))
    if model.kind == like.kind == "gaussian":
        return model
    from gbndsl.model.states import with_states

    wanted = {name: like.states_of(node) for node, name in enumerate(like.names)}
    for node, (name, states) in enumerate(wanted.items()):
        if set(states) != set(model.states_of(node)):
            raise GbnError(
                f"{spell(name)} {_kind(states)} in the first network, "
                f"but {_kind(model.states_of(node))} in the second",
                hint="a divergence needs the same nodes with the same states",
            )
    return with_states(model, wanted)


def _kind(states: Sequence[str]) -> str:
    return f"has the states {spell_list(states)}" if states else "is Gaussian"


def _require_same_nodes(first: Model, second: Model) -> None:
    differences = [
        f"only the {which} has {spell_list(extra)}"
        for which, one, other in (("first", first, second), ("second", second, first))
        if (extra := [name for name in one.names if name not in other.index])
    ]
    if differences:
        raise GbnError(
            f"the two networks have different nodes: {'; '.join(differences)}",
            hint="`gbnc diff` compares versions whose nodes were added, removed or renamed",
        )
