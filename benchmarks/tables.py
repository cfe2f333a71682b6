"""Many small tables: whole commands on discrete and mixed networks, beside Gaussian ones."""

import json
import tempfile
from pathlib import Path

from benchmarks.harness import GBNC, Row, process_time
from benchmarks.sweep_jobs import one_edit
from benchmarks.sweep_networks import KINDS, network
from gbndsl.compiler.writing.text import write_model

NETWORKS = (("polytree", 100_000), ("layered", 10_000), ("ladder", 1000))


def rows():
    for shape, size in NETWORKS:
        found = {kind: times(kind, shape, size) for kind in KINDS}
        for kind in ("discrete", "mixed"):
            for command, ours in found[kind].items():
                work = f"{command}, {size:,} {kind} nodes, {shape}"
                yield Row(work, ours, "Gaussian nodes", found["gaussian"][command], 1.5, True)


def times(kind, shape, size):
    text, name = write_model(network(kind, shape, size)), f"N{size - 11}"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "old.gbn").write_text(text)
        Path(folder, "new.gbn").write_text(one_edit(text, name))
        check, _ = process_time([GBNC, "check", "old.gbn"], 3, cwd=folder)
        command = [GBNC, "diff", "old.gbn", "new.gbn", "--format=json"]
        diff, output = process_time(command, 3, cwd=folder)
    assert {change["node"] for change in json.loads(output)["files"][0]["changes"]} == {name}
    return {"check": check, "diff of one edit": diff}
