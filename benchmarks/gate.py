"""What the gate adds to reading a model."""

import json
import tempfile
from pathlib import Path

from benchmarks.harness import GBNC, Row, agree, process_time, run_process
from benchmarks.shapes import window
from gbndsl.compiler.writing.text import write_model
from gbndsl.model import Model


def rows():
    with tempfile.TemporaryDirectory() as folder:
        for size in (10, 10_000):
            yield one_line_edit(Path(folder), size)
        alone, among_many = (gate_time(Path(folder, str(count)), count) for count in (1, 200))
        yield Row("Gating 200 models, one changed", among_many, "that one alone", alone, 2, True)


def versions(size):
    """A network, the same with one early coefficient halved, and the KL by the paper's formula."""
    model = window(size)
    coefficients = model.gaussian.coefficients.copy()
    coefficients[0] /= 2
    parent, child = model.dag.parents[0], model.dag.children[0]
    assert not len(model.dag.parents_of(parent)) and not model.gaussian.by_mean.any()
    second_moment = model.gaussian.variances[parent] + model.gaussian.means[parent] ** 2
    kl = coefficients[0] ** 2 * second_moment / (2 * model.gaussian.variances[child])
    return (
        write_model(model),
        write_model(Model.of(model.gaussian.replace(coefficients=coefficients))),
        kl,
    )


def one_line_edit(folder, size):
    old, new, kl = versions(size)
    (folder / "old.gbn").write_text(old)
    (folder / "new.gbn").write_text(new)
    check, _ = process_time([GBNC, "check", "new.gbn"], cwd=folder)
    ours, output = process_time([GBNC, "diff", "old.gbn", "new.gbn", "--format=json"], cwd=folder)
    agree(json.loads(output)["files"][0]["kl"], kl)
    return Row(f"Diff of a one-line edit, {size:,} nodes", ours, "gbnc check", check, 2.2, True)


def gate_time(folder, count):
    old, new, kl = versions(100)
    folder.mkdir()
    for number in range(count):
        (folder / f"model{number}.gbn").write_text(old)
    identity = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "models"]):
        run_process(["git", *identity, *arguments], cwd=folder)
    (folder / "model0.gbn").write_text(new)
    seconds, output = process_time([GBNC, "diff", "--against=HEAD", "--format=json"], cwd=folder)
    agree([file["kl"] for file in json.loads(output)["files"]], [kl])
    return seconds
