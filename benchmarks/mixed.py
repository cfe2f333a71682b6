"""Exact posteriors in mixed networks, beside bnlearn's sampled ones."""

import tempfile
from pathlib import Path

import gbndsl
from benchmarks.harness import CORPUS, RSCRIPT, Row, agree, best_time, run_process

DRAWS = 100_000
STANDARD_ERRORS = 5

# Prints the best time, then an estimate and its standard error.
BNLEARN = """
suppressMessages(library(bnlearn))
net <- get(load(commandArgs(TRUE)[1]))
set.seed(1)
best <- Inf
for (run in 1:9) {{
  start <- Sys.time()
  draws <- cpdist(net, nodes = "{node}", list({evidence}), method = "lw", n = {draws})
  weights <- attr(draws, "weights") / sum(attr(draws, "weights"))
  values <- draws[[1]]{test}
  estimate <- sum(weights * values)
  best <- min(best, as.numeric(Sys.time() - start, units = "secs"))
}}
cat(best, format(estimate, digits = 17), sqrt(sum(weights^2 * (values - estimate)^2)))
"""

QUESTIONS = (
    ("healthinsurance", "smoker", "yes", {"charges": 21000.0}, 10),
    ("healthinsurance", "bmi", "mean", {"charges": 30000.0, "sex": "male"}, 10),
    ("healthinsurance", "charges", "mean", {"age": 50.0, "region": "southeast"}, 10),
    ("algorithms5", "X1", "a", {"X6": 0.5}, 2),
)


def bnlearn(path, node, key, evidence):
    script = BNLEARN.format(
        node=node,
        evidence=", ".join(f"{name} = {value!r}" for name, value in evidence.items()),
        draws=DRAWS,
        test="" if key == "mean" else f" == {key!r}",
    )
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "query.R").write_text(script)
        return map(float, run_process([RSCRIPT, Path(folder, "query.R"), path]).split())


def rows():
    """Each run has a network of its own, so nothing is remembered. Ours gives every node."""
    for name, node, key, evidence, target in QUESTIONS:
        path = CORPUS / "mixed" / f"{name}.rda"
        ours, posterior = best_time(
            lambda network, evidence=evidence: network.posterior(evidence),
            lambda path=path: gbndsl.load(path).network,
        )
        theirs, estimate, error = bnlearn(path, node, key, evidence)
        agree(posterior[node][key], estimate, 0, STANDARD_ERRORS * error)
        work = f"Posterior on {name} given {' and '.join(evidence)}, first query"
        note = f"sampled, to within {abs(estimate / posterior[node][key] - 1):.1%}"
        yield Row(work, ours, f"bnlearn, {DRAWS:,} draws", theirs, target, note=note)
