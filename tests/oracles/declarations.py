"""Random networks of every form, random edits of them, and untidy texts that declare them."""

from itertools import product

import numpy as np

from gbndsl.core.names import spell, spell_state
from gbndsl.model import Model
from gbndsl.model.discrete import NoisyMax
from gbndsl.model.kinds import kind_of
from gbndsl.model.network import Switch
from tests.oracles.networks import random_dag, random_discrete, random_gaussian, random_table

KINDS = ("gaussian", "discrete", "mixed")
AWKWARD = ("else", "4", "007", "<5", "a b", "fixed", "leak", "é", "#", '"', "}", "do", "given", "")


def exact(model):
    """All that defines a network, as a value that is equal only bit for bit."""
    discrete, gaussian, switches = model.discrete, model.gaussian, model.switches
    found = {"names": model.names}
    for node, name in enumerate(discrete.names):
        table = discrete.conditionals[node]
        if isinstance(table, NoisyMax):
            numbers = table.ranking, [_bits(each) for each in (*table.links, table.leak)]
        else:
            numbers = _bits(table)
        found[name, "table"] = (
            discrete.states[node],
            discrete.dag.parents_of(node).tolist(),
            numbers,
        )
    for node, name in enumerate(gaussian.names):
        arcs = gaussian.dag.arcs_into(node)
        plain = (), gaussian.locations[node], gaussian.coefficients[arcs], gaussian.spreads[node]
        parents, *numbers = switches.get(node, plain)
        forms = gaussian.by_mean[node], gaussian.by_sd[node]
        found[name, "equation"] = (
            tuple(parents),
            gaussian.dag.parents[arcs].tolist(),
            forms,
            list(map(_bits, numbers)),
        )
    return found


def _bits(numbers):
    return np.shape(numbers), [float(each).hex() for each in np.ravel(numbers)]


def random_model(generator, kind):
    if kind == "gaussian":
        return random_gaussian(generator)
    discrete = random_discrete(generator).discrete
    states = [
        tuple(map(str, generator.permutation(AWKWARD)[: len(each)])) for each in discrete.states
    ]
    discrete = type(discrete)(discrete.names, discrete.dag, states, discrete.conditionals)
    families = {node: discrete.dag.parents_of(node).tolist() for node in range(len(discrete))}
    discrete = _with_tables(generator, discrete, families)
    if kind == "discrete":
        return Model.of(discrete)
    gaussian = random_gaussian(generator).gaussian
    gaussian = gaussian.replace(by_mean=gaussian.by_mean & (np.diff(gaussian.dag.starts) == 0))
    switches = {
        node: _switch(generator, discrete, gaussian, node)
        for node in range(len(gaussian))
        if generator.random() < 0.6
    }
    sides = [iter(discrete.names), iter(gaussian.names)]
    order = generator.permutation([0] * len(discrete) + [1] * len(gaussian))
    return Model([next(sides[side]) for side in order], discrete, gaussian, switches)


def _with_tables(generator, model, families):
    def conditional(node, parents):
        shape = (*model.cardinalities[parents], model.cardinalities[node])
        if parents and shape[-1] > 1 and generator.random() < 0.35:
            ranking = tuple(generator.permutation(shape[-1]).tolist())
            rows = [_links(generator, count, ranking) for count in (*shape[:-1], 1)]
            return NoisyMax(tuple(rows[:-1]), rows[-1][0], ranking)
        table = random_table(generator, shape, 0.2)
        table[generator.random(shape[:-1]) < 0.6] = random_table(generator, shape[-1:])
        return table

    return model.with_families(
        {node: (each, conditional(node, each)) for node, each in families.items()}
    )


def _links(generator, count, ranking):
    rows = random_table(generator, (count, len(ranking)))
    if len(ranking) == 2 and generator.random() < 0.9:
        rows[:, ranking[0]] = 1 - rows[:, ranking[1]]
    rows[generator.random(count) < 0.5] = np.eye(len(ranking))[ranking[0]]
    return rows


def _switch(generator, discrete, gaussian, node):
    parents = generator.permutation(len(discrete))[: generator.integers(1, 4)].tolist()
    shape = discrete.cardinalities[parents]

    def numbers():
        varying = np.where(generator.random(len(shape)) < 0.6, shape, 1)
        return np.broadcast_to(
            generator.choice([0.5, 0.5, 0.5, 1 / 3, 2.25], varying), shape
        ).copy()

    slopes = np.zeros((*shape, len(gaussian.dag.parents_of(node))))
    for arc in range(slopes.shape[-1]):
        slopes[..., arc] = numbers()
    return Switch(tuple(parents), numbers(), slopes, numbers())


def random_edit(generator, model):
    """Some numbers move; half of the time, parents change too."""
    discrete, gaussian, switches = model.discrete, model.gaussian, model.switches
    share, rewire = generator.choice([0.1, 0.3, 1.0]), generator.random() < 0.5

    def moved(numbers):
        value = generator.uniform(0.1, 2, None if generator.random() < 0.4 else np.shape(numbers))
        return np.where(generator.random(np.shape(numbers)) < share, value, numbers)

    discrete = _edit_tables(generator, discrete, share, rewire)
    edited = gaussian.replace(
        **{
            field: moved(getattr(gaussian, field))
            for field in ("locations", "spreads", "coefficients")
        }
    )
    if rewire:
        edited = _edit_arcs(generator, edited)
    if kind_of(model) == "mixed":
        edited = edited.replace(by_mean=edited.by_mean & (np.diff(edited.dag.starts) == 0))
    new_switches = {}
    for node in range(len(gaussian) if len(discrete) else 0):
        is_same = len(edited.dag.parents_of(node)) == len(gaussian.dag.parents_of(node))
        if not is_same or (rewire and generator.random() < 0.2):
            if generator.random() < 0.6:
                new_switches[node] = _switch(generator, discrete, edited, node)
        elif node in switches:
            new_switches[node] = Switch(switches[node].parents, *map(moved, switches[node][1:]))
    return Model(model.names, discrete, edited, new_switches)


def _edit_tables(generator, model, share, rewire):
    families = {}
    for node, table in enumerate(model.conditionals):
        if isinstance(table, NoisyMax):
            rows = [
                np.where(
                    generator.random((len(link), 1)) < share,
                    _links(generator, len(link), table.ranking),
                    link,
                )
                for link in (*table.links, table.leak[None])
            ]
            table = NoisyMax(tuple(rows[:-1]), rows[-1][0], table.ranking)
        else:
            fresh = random_table(generator, table.shape[-1 if generator.random() < 0.4 else 0 :])
            table = np.where(generator.random((*table.shape[:-1], 1)) < share, fresh, table)
        families[node] = model.dag.parents_of(node).tolist(), table
    model = model.with_families(families)
    if not rewire or not len(model):
        return model
    node = int(generator.integers(len(model)))
    allowed = generator.permutation(np.flatnonzero(~model.dag.descendants([node])))
    return _with_tables(generator, model, {node: allowed[: generator.integers(3)].tolist()})


def _edit_arcs(generator, model):
    for _ in range(3 if len(model) else 0):
        first, second = generator.permutation(len(model))[:2].tolist()
        families = {
            node: dict(
                zip(
                    model.dag.parents_of(node).tolist(),
                    model.coefficients[model.dag.arcs_into(node)],
                    strict=True,
                )
            )
            for node in (first, second)
        }
        if generator.random() < 0.1:
            dag = random_dag(generator, len(model))
            return model.replace(dag=dag, coefficients=generator.normal(size=dag.arc_count))
        coefficient = families[second].pop(first, None)
        if coefficient is None or generator.random() < 0.6:
            families[first][second] = 0.75 if coefficient is None else coefficient
        if not (edited := model.with_arcs(families)).dag.find_cycle():
            model = edited
    return model


def untidy_statements(generator, model):
    """The nodes, then the arcs, each in one of the many ways that people write them."""
    discrete, gaussian, switches = model.discrete, model.gaussian, model.switches
    nodes = [
        _table_text(generator, discrete, discrete.index[name])
        if name in discrete.index
        else _node_text(generator, discrete, gaussian, switches, gaussian.index[name])
        for name in model.names
    ]
    arcs = []
    for arc, (parent, child) in enumerate(
        zip(gaussian.dag.parents, gaussian.dag.children, strict=True)
    ):
        head = f"arc {gaussian.names[parent]}->{gaussian.names[child]}"
        switch = switches.get(child)
        slopes = (
            switch.coefficients[..., arc - gaussian.dag.starts[child]]
            if switch
            else gaussian.coefficients[arc]
        )
        texts = [repr(float(each)) for each in np.ravel(slopes)]
        if len(set(texts)) == 1:
            arcs.append(f"{head} = {texts[0]}{_mark(generator)}")
        else:
            arcs.append(
                head
                + _given(discrete, switch.parents)
                + _block(generator, _rows(generator, discrete, switch.parents, texts))
            )
    return nodes, arcs


def _mark(generator):
    return " fixed" if generator.random() < 0.15 else ""


def _given(discrete, parents):
    return " given " + ", ".join(discrete.names[parent] for parent in parents)


def _block(generator, lines):
    ends = [generator.choice(["\n", "  # 0.5, x\n", "\n\n"]) for _ in lines]
    inside = "".join(f"\t{line}{end}" for line, end in zip(lines, ends, strict=True))
    if lines and generator.random() < 0.2:
        inside = inside.removesuffix(ends[-1])
    return " {" + generator.choice(["\n", " "]) + inside + "}"


def _rows(generator, discrete, parents, bodies):
    labels = product(*(map(spell_state, discrete.states[parent]) for parent in parents))
    common = max(bodies, key=bodies.count) if generator.random() < 0.7 else None
    pairs = [
        (", ".join(label), body)
        for label, body in zip(labels, bodies, strict=True)
        if body != common
    ]
    pairs += [("else", common)] if common else []
    return [
        f"{pairs[at][0]}: {pairs[at][1]}{_mark(generator)}"
        for at in generator.permutation(len(pairs))
    ]


def _table_text(generator, model, node):
    states, parents = (
        list(map(spell_state, model.states[node])),
        model.dag.parents_of(node).tolist(),
    )
    order = generator.permutation(len(states)) if generator.random() < 0.4 else None

    def entries(row):
        texts = ["0/7" if each == 0 else repr(each) for each in row.tolist()]
        return ", ".join(
            texts if order is None else [f"{states[at]} = {texts[at]}" for at in order]
        )

    head, table = f"node {model.names[node]} [{', '.join(states)}]", model.conditionals[node]
    if not parents:
        return f"{head} {{ {entries(table)}{_mark(generator)} }}"
    head += _given(model, parents)
    if not isinstance(table, NoisyMax):
        bodies = [entries(row) for row in table.reshape(-1, len(states))]
        return head + _block(generator, _rows(generator, model, parents, bodies))
    causes = [
        f"{model.names[each]} = {spell_state(state)}"
        for each in parents
        for state in model.states[each]
    ]
    rows, (absent, *present) = np.concatenate([*table.links, table.leak[None]]), table.ranking
    is_or = len(states) == 2 and (rows[:, absent] == 1 - rows[:, present[0]]).all()
    lines = [
        f"{cause}: {float(row[present[0]]) if is_or else entries(row)}{_mark(generator)}"
        for cause, row in zip([*causes, "leak"], rows, strict=True)
        if row[absent] != 1
    ]
    if is_or:
        body = (
            f" {{ {', '.join(lines)} }}" if generator.random() < 0.5 else _block(generator, lines)
        )
        return f"{head} noisy_or({states[present[0]]}){body}"
    levels = "<".join(states[at] for at in table.ranking)
    return f"{head} noisy_max({levels}){_block(generator, lines)}"


def _node_text(generator, discrete, gaussian, switches, node):
    keys = (
        "mean" if gaussian.by_mean[node] else "intercept",
        "sd" if gaussian.by_sd[node] else "variance",
    )
    switch = switches.get(node)
    numbers = (
        (switch.intercepts, switch.spreads)
        if switch
        else (gaussian.locations[node], gaussian.spreads[node])
    )
    columns = [
        [f"{key}={float(each)}" for each in np.ravel(values)]
        for key, values in zip(keys, numbers, strict=True)
    ]
    first, second = (columns[at] for at in generator.permutation(2))
    head = f"node {spell(gaussian.names[node])}"
    if not switch:
        separator = generator.choice([", ", ",\n", "\n"])
        return f"{head} {{ {first[0]}{_mark(generator)}{separator}{second[0]} }}"
    head += _given(discrete, switch.parents)
    if len({*first, *second}) == 2:
        return head + _block(generator, [first[0], second[0]])
    shared = [first[0]] if generator.random() < 0.7 else []
    bodies = [
        other if one in shared else f"{one}, {other}"
        for one, other in zip(first, second, strict=True)
    ]
    return head + _block(generator, shared + _rows(generator, discrete, switch.parents, bodies))
