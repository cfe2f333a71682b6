"""Whole processes, start-up included."""

import json
import sys
import tempfile
from pathlib import Path

from scipy.stats import binom

from benchmarks.harness import (
    CORPUS,
    GBNC,
    ROOT,
    RSCRIPT,
    Row,
    agree,
    best_time,
    process_time,
    run_process,
)
from benchmarks.shapes import window
from gbndsl.compiler.writing.text import write_model

BNLEARN_MACHINE = """
suppressMessages(library(bnlearn))
dag <- model2network("[X1][X2][X3][X4|X1:X2][X5|X2:X3][X6|X4:X5][X7|X6]")
node <- function(variance, ...) list(coef = c(...), sd = sqrt(variance))
machine <- function(b) custom.fit(dag, list(
  X1 = node(1, 1), X2 = node(1, 3), X3 = node(2, 2), X4 = node(1, -3 * b, 1, b),
  X5 = node(4, 2 - 3 * b, b, 1), X6 = node(1, -5, 2, 2), X7 = node(2, 3, 1)))
cat(KL(machine(2), machine(1)))
"""
ANALYSES = (
    "rank_arcs()",
    "tolerance(0.1)",
    "sensitivity({})",
    "rank_arcs({})",
    "tolerance(0.1, {})",
)


def rows():
    numpy_time, _ = process_time([sys.executable, "-c", "import numpy"], repeats=40)
    yield from machine_rows(numpy_time)
    yield from window_rows()
    yield from loop_rows()
    alarm = [GBNC, "query", CORPUS / "discrete/alarm.bif.gz", "posterior(| BP = LOW, CVP = HIGH)"]
    ours, _ = process_time(alarm, repeats=40)
    yield Row("Whole process, posteriors on alarm", ours, "import numpy", numpy_time, 3, True)
    yield from analysis_rows()
    yield from voting_rows()


def machine_rows(numpy_time):
    ours, output = process_time([GBNC, "run", ROOT / "specs/scenario.gbn", "--format", "json"], 40)
    theirs, answer = process_time([RSCRIPT, "-e", BNLEARN_MACHINE])
    agree(json.loads(output)["results"][1]["value"], float(answer), relative=1e-5)
    yield Row("Whole process, KL on the machine", ours, "import numpy", numpy_time, 2, True)
    yield Row("Whole process, KL on the machine", ours, "bnlearn", theirs, 1)


def voting_rows():
    """The slowest bar of each kind of vote, against the same command with three inputs."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "vote.gbn")

        def timed(count, needed, worse, question):
            chances = f"given Cause {{ yes: {worse}, 1 - {worse}\n no: 0.5, 0.5 }}"
            path.write_text(
                "node Cause [yes, no] { 0.3, 0.7 }\n"
                f"for i from 1 to {count} {{ node Part@i [failed, ok] "
                f"{chances if worse != 0.5 else '{ 0.5, 0.5 }'} }}\n"
                f"node Vote [yes, no] when at_least({needed}, Part@* = failed)\n"
                f"query {question}\n"
            )
            taken, output = process_time([GBNC, "run", path, "--format", "json"])
            return taken, json.loads(output)["results"][0]["value"]

        def tail(count, needed, worse, seen=0):
            """Pr(enough fail), with `seen` of the parts failed for certain."""
            cases = ((0.3, worse), (0.7, 0.5))
            rest = count - seen
            return sum(w * p**seen * binom.sf(needed - seen - 1, rest, p) for w, p in cases)

        start_up, _ = timed(3, 2, 0.5, "P(Vote = yes)")
        for worse, inputs in ((0.5, "independent inputs"), (0.52, "inputs with a common cause")):
            times = []
            for needed in (2, 500, 999):
                prior = tail(1000, needed, worse)
                posterior = tail(1000, needed, worse, seen=1) / prior
                cases = {"P(Vote = yes)": prior, "P(Part@1 = failed | Vote = yes)": posterior}
                for question, expected in cases.items():
                    taken, found = timed(1000, needed, worse, question)
                    agree(found / expected, 1.0)
                    times.append(taken)
            work = f"Whole process, at_least of 1,000 {inputs}"
            yield Row(work, max(times), "start-up", start_up, 2, True)


def window_rows():
    times = {}
    with tempfile.TemporaryDirectory() as folder:
        for size in (10_000, 100_000):
            model = window(size)
            parent, child = (
                model.names[each[-1]] for each in (model.dag.parents, model.dag.children)
            )
            path = Path(folder, f"window{size}.gbn")
            questions = f"scenario cut {{ remove arc {parent} -> {child} }}\nquery kl(cut)\n"
            path.write_text(write_model(model) + questions)
            times[size], _ = process_time([GBNC, "run", path], repeats=5)
    model = window(10_000)
    theirs, built = best_time(lambda: build_in_pgmpy(model), repeats=2)
    agree(len(built.edges()), model.dag.arc_count)
    work = "Whole process, Window(10,000) from text"
    yield Row(work, times[10_000], "pgmpy, only building it", theirs, 4)
    yield Row("The same, Window(100,000)", times[100_000], "at 10,000", times[10_000], 10, True)


def loop_rows(steps=100_000):
    """A random walk as a loop, and as the block-form text that it stands for."""
    first = "node X@0 { intercept = 0, sd = 1 }\n"
    loop = f"for t from 1 to {steps} {{ node X@t ~ normal(0.9 * X@(t - 1), sd = 1) }}\n"
    flat = "".join(f"node X@{t} {{ intercept = 0, sd = 1 }}\n" for t in range(1, steps + 1))
    flat += "".join(f"arc X@{t - 1} -> X@{t} = 0.9\n" for t in range(1, steps + 1))
    times = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "walk.gbn")
        for text in (loop, flat):
            path.write_text(first + text)
            times.append(process_time([GBNC, "check", path], repeats=5)[0])
            _, output = process_time([GBNC, "query", path, "variance(X@99)", "--format", "json"], 1)
            agree(json.loads(output)["results"][0]["value"], (1 - 0.81**100) / (1 - 0.81))
    yield Row(f"Whole process, check of a {steps:,}-step loop", times[0], "flat text", times[1], 5)


def build_in_pgmpy(model):
    from pgmpy.factors.continuous import LinearGaussianCPD
    from pgmpy.models import LinearGaussianBayesianNetwork

    network = LinearGaussianBayesianNetwork()
    network.add_nodes_from(model.names)
    equations = []
    for node, name in enumerate(model.names):
        parents = [model.names[parent] for parent in model.dag.parents_of(node)]
        network.add_edges_from((parent, name) for parent in parents)
        beta = [
            model.gaussian.intercepts[node],
            *model.gaussian.coefficients[model.dag.arcs_into(node)],
        ]
        equations.append(
            LinearGaussianCPD(name, beta, model.gaussian.variances[node] ** 0.5, parents)
        )
    network.add_cpds(*equations)
    return network


def analysis_rows():
    """Start-up is a run that loads the engine and asks the least of it."""
    start_up, _ = process_time([GBNC, "query", ROOT / "specs/machine.gbn", "mean(X1)"])
    expected = json.loads((CORPUS / "expected/gaussian/arth150.json").read_text())
    target = max(expected["posterior"], key=lambda name: expected["posterior"][name]["variance"])
    given = ", ".join(f'"{name}" = {value}' for name, value in expected["evidence"].items())
    moments = expected["posterior"][target]
    tail = f'P("{target}" > {moments["mean"] + moments["variance"] ** 0.5} | {given})'
    expressions = [each.format(f'"{target}" | {given}') for each in (*ANALYSES, "information({})")]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "arth150.gbn")
        run_process([GBNC, "convert", CORPUS / "gaussian/arth150.json", path])
        for expression in (*expressions, f"tune({tail} <= 0.1)"):
            ours, _ = process_time([GBNC, "query", path, expression], repeats=8)
            name = expression.partition("(")[0] + " of a target" * ("|" in expression)
            yield Row(f"Whole process, {name} on arth150", ours, "start-up", start_up, 3, True)
