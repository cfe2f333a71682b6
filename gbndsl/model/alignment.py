"""One network in another's order of nodes and states, so that the two can be compared."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from gbndsl.core.arrays import Floats, Ints, indices
from gbndsl.core.diagnostics import GbnError
from gbndsl.core.names import spell, spell_list
from gbndsl.model.discrete import Conditional, DiscreteBlock, NoisyMax
from gbndsl.model.network import Model, Switch


def with_states(model: Model, wanted: Mapping[str, tuple[str, ...]]) -> Model:
    """Reorder some nodes' states, and add states that never occur."""
    discrete, gaussian, switches = model.discrete, model.gaussian, model.switches
    picks = {
        node: np.array([own.index(state) if state in own else -1 for state in wanted[name]])
        for node, (name, own) in enumerate(zip(discrete.names, discrete.states, strict=True))
        if wanted.get(name, own) != own
    }
    if not picks:
        return model
    conditionals = [
        _picked_conditional(conditional, discrete.dag.parents_of(node).tolist(), node, picks)
        for node, conditional in enumerate(discrete.conditionals)
    ]
    states = [
        wanted.get(name, own) for name, own in zip(discrete.names, discrete.states, strict=True)
    ]
    switches = {
        node: Switch(each.parents, *(_picked_rows(part, each.parents, picks) for part in each[1:]))
        for node, each in switches.items()
    }
    widened = DiscreteBlock(discrete.names, discrete.dag, states, conditionals)
    return Model(model.names, widened, gaussian, switches)


def all_states(guest: Model, host: Model) -> dict[str, tuple[str, ...]]:
    """For each discrete node of both: the host's states, then those that only the guest has."""
    theirs, ours = guest.discrete, host.discrete
    return {
        name: tuple(dict.fromkeys((*states, *theirs.states[theirs.index[name]])))
        for name, states in zip(ours.names, ours.states, strict=True)
        if name in theirs.index
    }


def _picked_conditional(
    conditional: Conditional, parents: Sequence[int], node: int, picks: Mapping[int, Ints]
) -> Conditional:
    own = picks.get(node)

    def entries(table: Floats) -> Floats:
        return table if own is None else np.where(own >= 0, table[..., own], 0.0)

    if not isinstance(conditional, NoisyMax):
        return entries(_picked_rows(conditional, parents, picks))
    links = zip(conditional.links, parents, strict=True)
    ranking = conditional.ranking
    if own is not None:
        position = own.tolist().index
        ranking = (*map(position, ranking), *np.flatnonzero(own < 0).tolist())
    return NoisyMax(
        tuple(entries(_picked_rows(link, [parent], picks)) for link, parent in links),
        entries(conditional.leak),
        ranking,
    )


def _picked_rows(table: Floats, parents: Sequence[int], picks: Mapping[int, Ints]) -> Floats:
    """A parent's state that never occurs may have any row, and gets a copy of the last."""
    for axis, parent in enumerate(parents):
        if parent in picks:
            table = np.take(table, picks[parent], axis=axis)
    return table


def aligned(model: Model, like: Model) -> Model:
    """Raises `GbnError` unless the two have the same nodes with the same states."""
    if model.names is not like.names and model.names != like.names:
        _require_same_nodes(like, model)
        model = model.renumbered(indices(model.index[name] for name in like.names))
    if not model.discrete and not like.discrete:
        return model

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
