"""Sampling, fitting a million rows, and memory that does not grow with the rows."""

import json
import tempfile
from pathlib import Path

import numpy as np

import gbndsl
from benchmarks.harness import (
    CORPUS,
    GBNC,
    ROOT,
    RSCRIPT,
    Row,
    agree,
    best_time,
    peak_memory,
    process_time,
    run_process,
)
from benchmarks.shapes import window
from gbndsl.app.api.networks import network_of
from gbndsl.model.kinds import kind_of

MILLION = 1_000_000
ALARM = CORPUS / "discrete/alarm.bif.gz"

BNLEARN_FIT = """
suppressMessages(library(bnlearn))
arguments <- commandArgs(TRUE)
dag <- model2network(arguments[2])
reading <- system.time(data <- read.csv(arguments[1], colClasses = arguments[3]))[["elapsed"]]
fitting <- Inf
for (run in 1:3) fitting <- min(fitting, system.time(fit <- bn.fit(dag, data))[["elapsed"]])
answer <- sapply(names(data), function(n) if (is.factor(data[[n]])) mean(fit[[n]]$prob^2)
  else fit[[n]]$sd^2)
cat(reading, fitting, sprintf("%.17g", answer))
"""


def rows():
    yield sampling_row()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        yield from fitting_rows("Window(20)", network_of(window(20)), folder)
        yield from fitting_rows("alarm", gbndsl.load(ALARM).network, folder)
        yield from memory_rows(folder)


def sampling_row():
    from pgmpy.factors.continuous import LinearGaussianCPD
    from pgmpy.models import LinearGaussianBayesianNetwork

    model = window(100)
    network, peer = network_of(model), LinearGaussianBayesianNetwork()
    peer.add_nodes_from(network.names)
    peer.add_edges_from(network.arcs)
    for node, name in enumerate(network.names):
        slopes = [
            model.gaussian.intercepts[node],
            *model.gaussian.coefficients[model.dag.arcs_into(node)],
        ]
        sd = np.sqrt(model.gaussian.variances[node])
        peer.add_cpds(LinearGaussianCPD(name, slopes, sd, network.parents(name)))
    ours, drawn = best_time(lambda: gbndsl.sample(network, 100_000, seed=1), seconds=5)
    theirs, expected = best_time(lambda: peer.simulate(100_000, seed=1))
    agree(np.cov(drawn.to_numpy().T), expected[list(network.names)].cov(), 0.03, 0.08)
    return Row("Sampling 100,000 rows, n = 100", ours, "pgmpy", theirs, 2)


def fitting_rows(label, network, folder):
    model_path, data_path = folder / "model.gbn", folder / "data.csv"
    network.save(model_path)
    gbndsl.sample(network, MILLION, seed=1, out=data_path)
    frame = gbndsl.sample(network, MILLION, seed=1, library="pandas")
    in_memory, fitted = best_time(lambda: gbndsl.fit(network, frame, prior=0))
    command = [GBNC, "fit", model_path, data_path, "--prior", 0, "-o", folder / "fitted.gbn"]
    from_file, report = process_time([*command, "--format", "json"], repeats=3)
    answer = fingerprint(fitted.network)
    agree(json.loads(report)["results"][0]["rows_used"], MILLION)
    agree(fingerprint(gbndsl.load(folder / "fitted.gbn").network), answer)
    reading, fitting = bnlearn_times(network, data_path, answer)
    peers = [("bnlearn", reading + fitting, fitting)]
    if kind_of(network.model) == "discrete":
        peers.append(("pyAgrum", *agrum_times(fitted.network, data_path)))
    name, theirs, _ = min(peers, key=lambda peer: peer[1])
    note = "our whole process; the peer's start-up is not counted"
    yield Row(f"Fit a million rows of {label}, from CSV", from_file, name, theirs, 2, note=note)
    name, _, theirs = min(peers, key=lambda peer: peer[2])
    yield Row(f"Fit a million rows of {label}, in memory", in_memory, name, theirs, 2)


def fingerprint(network):
    """A number for each node that does not depend on how a tool orders parents and states."""
    if kind_of(network.model) == "gaussian":
        return network.variances
    return np.array([np.mean(network.table(name) ** 2) for name in network.names])


def bnlearn_times(network, data_path, answer):
    families = (f"{name}|{':'.join(network.parents(name))}".rstrip("|") for name in network.names)
    structure = "".join(f"[{family}]" for family in families)
    kind = "numeric" if kind_of(network.model) == "gaussian" else "factor"
    script = data_path.with_name("fit.R")
    script.write_text(BNLEARN_FIT)
    printed = run_process([RSCRIPT, script, data_path, structure, kind]).replace("NA", "nan")
    reading, fitting, *theirs = map(float, printed.split())
    seen = ~np.isnan(theirs)  # bnlearn leaves a table row with no data NaN
    agree(answer[seen], np.array(theirs)[seen])
    return reading, fitting


def agrum_times(fitted, data_path):
    """From the file, and counting alone, on rows that pyAgrum has already parsed."""
    import pyagrum

    template = pyagrum.BayesNet()
    for name in fitted.names:
        template.add(pyagrum.LabelizedVariable(name, "", list(fitted.states(name))))
    for arc in fitted.arcs:
        template.addArc(*arc)
    reading, learner = best_time(lambda: pyagrum.BNLearner(str(data_path), template), repeats=2)
    learner.useSmoothingPrior(1e-12)
    fitting, learnt = best_time(lambda: learner.learnParameters(template.dag()), repeats=3)
    theirs = [np.mean(learnt.cpt(name).toarray() ** 2) for name in fitted.names]
    agree(fingerprint(fitted), theirs)
    return reading + fitting, fitting


def memory_rows(folder):
    for label, name in ("the machine", "machine"), ("asia", "chest_clinic"):
        path = ROOT / "specs" / f"{name}.gbn"
        target = gbndsl.load(path).network.names[-1]
        for suffix in (".csv", ".parquet", ".csv.gz") if label == "asia" else (".csv", ".parquet"):
            data, out = folder / f"rows{suffix}", folder / f"predictions{suffix}"
            peaks = [
                (
                    peak_memory([GBNC, "sample", path, "-n", count, "--seed", 1, "-o", data]),
                    peak_memory([GBNC, "predict", path, data, "--target", target, "-o", out]),
                )
                for count in (MILLION, 10 * MILLION)
            ]
            for work, few, many in zip(("sample", "predict"), *peaks, strict=True):
                title = f"Peak memory of `{work}`, ten million rows of {label}, {suffix}"
                yield Row(title, many, "one million", few, 1.15, at_most=True, unit="bytes")
