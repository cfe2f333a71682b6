"""Reading other tools' files, after a check that those tools and gbnc read each other's."""

import gzip
import tempfile
from functools import partial
from pathlib import Path

import networkx
import numpy as np
import pyagrum
import pytoulbar2
from pgmpy import readwrite
from pgmpy.inference import VariableElimination
from pgmpy.models import LinearGaussianBayesianNetwork

import gbndsl
from benchmarks.harness import CORPUS, RSCRIPT, Row, agree, best_time, run_process

PGMPY_READERS = {
    "bif": readwrite.BIFReader,
    "bifxml": readwrite.XMLBIFReader,
    "xdsl": readwrite.XDSLReader,
}
PGMPY_WRITERS = {
    "bif": readwrite.BIFWriter,
    "bifxml": readwrite.XMLBIFWriter,
    "net": readwrite.NETWriter,
    "xdsl": readwrite.XDSLWriter,
}


def rows():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        check_exchange(folder)
        for name, target in ("alarm", None), ("pathfinder", 1), ("diabetes", 1):
            path = folder / f"{name}.bif"
            path.write_bytes(gzip.decompress((CORPUS / "discrete" / f"{name}.bif.gz").read_bytes()))
            ours, network = best_time(partial(load, path))
            theirs, model = best_time(partial(read_with_pgmpy, path))
            agree_on_tables(network, partial(pgmpy_table, model))
            yield Row(f"Read {name}.bif", ours, "pgmpy", theirs, 10)
            theirs, model = best_time(partial(pyagrum.loadBN, str(path)))
            agree_on_tables(network, partial(pyagrum_table, model))
            yield Row(f"Read {name}.bif", ours, "pyAgrum", theirs, target)
        for suffix in "bifxml", "net":
            path = folder / f"diabetes.{suffix}"
            network.save(path)
            ours, network = best_time(partial(load, path))
            theirs, model = best_time(partial(pyagrum.loadBN, str(path)))
            agree_on_tables(network, partial(pyagrum_table, model))
            yield Row(f"Read {path.name}", ours, "pyAgrum", theirs, None)
    path = CORPUS / "gaussian" / "arth150.json"
    ours, network = best_time(partial(load, path))
    theirs, model = best_time(partial(LinearGaussianBayesianNetwork.load, path))
    agree(network.variances, [model.get_cpds(node).std ** 2 for node in network.names])
    yield Row("Read arth150.json", ours, "pgmpy", theirs, None)


def load(path):
    return gbndsl.load(path).network


def read_with_pgmpy(path):
    return PGMPY_READERS[path.suffix[1:]](str(path)).get_model()


def pgmpy_table(model, family):
    table = model.get_cpds(family[-1])
    return table.values.transpose([table.variables.index(node) for node in family])


def pyagrum_table(model, family):
    return model.cpt(family[-1]).reorganize(family[::-1]).toarray()


def agree_on_tables(network, table_of):
    """The peers do not normalise rows, and some keep only six digits."""
    for node in network.names:
        agree(network.table(node), table_of([*network.parents(node), node]), absolute=1e-5)


def check_exchange(folder):
    original = load(CORPUS / "discrete" / "alarm.bif.gz")
    check_peers_read_ours(original, folder)
    check_peers_read_ours(load(CORPUS / "discrete" / "bnrep" / "income.rda"), folder)
    check_we_read_theirs(original, folder)
    check_json(load(CORPUS / "gaussian" / "ecoli70.rds"), folder)


def check_peers_read_ours(network, folder):
    """Names may change on the way, so nodes are matched by their position in our file."""
    for suffix in "bif", "bifxml", "net", "xdsl":
        path = folder / f"ours.{suffix}"
        network.save(path)
        order = network.model.dag.order if suffix == "xdsl" else range(len(network))
        ours = network.posterior()
        if suffix == "net":
            marginal = pyagrum.LazyPropagation(pyagrum.loadBN(str(path))).posterior
            theirs = [marginal(node).tolist() for node in load(path).names]
        else:
            engine = VariableElimination(read_with_pgmpy(path))
            theirs = [engine.query([node], show_progress=False).values for node in load(path).names]
        for node, found in zip(order, theirs, strict=True):
            agree(list(ours[network.names[node]].values()), found, absolute=1e-6)
    # Neither pgmpy nor pyAgrum follows UAI's order of rows; toulbar2 does.
    network.save(folder / "ours.uai")
    problem = pytoulbar2.CFN()
    problem.Read(str(folder / "ours.uai"))
    states, model = np.array(problem.Solve()[0]), network.model
    entries = [
        model.discrete.table(node)[*states[model.dag.parents_of(node)], states[node]]
        for node in range(len(model))
    ]
    agree(np.prod(entries), network.query("mpe()").value, relative=1e-5, absolute=0)


def check_we_read_theirs(network, folder):
    source = folder / "source.bif"
    network.save(source)
    for suffix, writer in PGMPY_WRITERS.items():
        writer(read_with_pgmpy(source)).write(str(folder / f"theirs-pgmpy.{suffix}"))
    model = pyagrum.loadBN(str(source))
    for suffix in "bif", "bifxml", "net", "xdsl", "uai":
        pyagrum.saveBN(model, str(folder / f"theirs-pyagrum.{suffix}"))
    script = (
        'library(bnlearn); fit = read.bif("source.bif"); write.bif("theirs-bnlearn.bif", fit);'
        'write.net("theirs-bnlearn.net", fit); saveRDS(fit, "theirs-bnlearn.rds")'
    )
    run_process([RSCRIPT, "-e", script], cwd=folder)
    ours = network.posterior()
    for path in sorted(folder.glob("theirs-*")):
        theirs = load(path).posterior()
        for index, node in enumerate(network.names):
            found = theirs[str(index) if path.suffix == ".uai" else node]
            agree(list(ours[node].values()), list(found.values()), absolute=1e-5)


def check_json(network, folder):
    network.save(folder / "ours.json")
    model = LinearGaussianBayesianNetwork.load(folder / "ours.json")
    model.save(folder / "again.json")
    again = load(folder / "again.json")
    assert sorted(again.arcs) == sorted(network.arcs)
    dag, equations = network.model.dag, np.eye(len(network))
    equations[dag.children, dag.parents] = -network.model.gaussian.coefficients
    order = [network.model.node(node) for node in networkx.topological_sort(model)]
    effects = np.linalg.inv(equations)[order]
    means, covariance = model.to_joint_gaussian()
    agree(effects @ network.intercepts, means, absolute=1e-7)
    agree(effects * network.variances @ effects.T, covariance, absolute=1e-7)
    agree(again.means[[again.model.node(node) for node in network.names]], network.means)
