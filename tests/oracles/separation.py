"""d-separation by its definition: every path, one at a time."""


def neighbours(dag, node):
    return [*dag.parents_of(node).tolist(), *dag.children_of(node).tolist()]


def is_open(dag, path, known):
    assert all(path[at + 1] in neighbours(dag, path[at]) for at in range(len(path) - 1))
    for before, node, after in zip(path, path[1:], path[2:], strict=False):
        if {before, after} <= set(dag.parents_of(node).tolist()):
            if not dag.descendants([node])[list(known)].any():
                return False
        elif node in known:
            return False
    return True


def is_separated(dag, sources, targets, known):
    paths = [[source] for source in sources]
    while paths:
        path = paths.pop()
        if not is_open(dag, path, known):
            continue
        if path[-1] in targets:
            return False
        paths += [[*path, node] for node in neighbours(dag, path[-1]) if node not in path]
    return True


def pieces(count, arcs):
    """The number of connected components."""
    groups = [{node} for node in range(count)]
    for ends in arcs:
        touched = [group for group in groups if group & set(ends)]
        groups = [group for group in groups if group not in touched] + [set().union(*touched)]
    return len(groups)
