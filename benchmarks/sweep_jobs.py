"""What the sweep runs, and the files that it runs on."""

import json
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gbndsl.model.kinds import kind_of

EVERY = ("gaussian", "discrete", "mixed")
CONTINUOUS, STATES = ("gaussian", "mixed"), ("discrete", "mixed")
LEARNED_COLUMNS = 100
SMALL = 1000


class Job(NamedTuple):
    """`command` and `call` are templates, filled from `words`. `spec` is the loaded model."""

    name: str
    command: str
    call: str
    kinds: tuple[str, ...] = EVERY
    status: int = 0
    largest: float = float("inf")

    @property
    def is_query(self):
        return self.call.startswith("spec.query")


def query(name, expression, kinds=EVERY, **options):
    command = f"query model.gbn '{expression}'"
    return Job(name, command, f"spec.query('{expression}').to_dict()", kinds, **options)


def written(name, expression, kinds=EVERY):
    """A question too long for a command line, which `write_files` has put in a file."""
    call = f"spec.query('{expression}').to_dict()"
    return Job(name, f"run {name.split()[0]}.gbn", call, kinds)


def diff(name, new):
    return Job(f"diff, {name}", f"diff model.gbn {new}", f"gbndsl.diff('model.gbn', '{new}')")


def prune(name, option="", argument=""):
    command = f"prune model.gbn --max-kl {{budget}} -o out.gbn {option}"
    return Job(name, command, f"gbndsl.prune(spec, {{budget}}, 'out.gbn', {argument})")


def convert(name, source, target, kinds):
    return Job(name, f"convert {source} {target}", f"gbndsl.convert('{source}', '{target}')", kinds)


# fmt: off
JOBS = (
    Job("check", "check model.gbn", "gbndsl.check('model.gbn')"),
    Job("check, every line wrong", "check wrong.gbn", "gbndsl.check('wrong.gbn')", status=2),
    Job("check, every name wrong", "check lost.gbn", "gbndsl.check('lost.gbn')", status=2),
    Job("run", "run overview.gbn --all", "str(gbndsl.run('overview.gbn'))"),
    Job("fmt", "fmt --check untidy.gbn", "gbndsl.fmt('untidy.gbn', check=True)", status=1),
    Job("compile", "compile model.gbn -o out.npz", "spec.network.matrix_form()", ("gaussian",)),
    diff("one edit", "one.gbn"),
    diff("every number", "every.gbn"),
    diff("nodes added", "grown.gbn"),
    Job("apply", "apply edits.gbn many -o out.gbn", "gbndsl.apply('edits.gbn', 'many', 'out.gbn')"),
    prune("prune"),
    prune("prune, refit", "--refit", "refit=True"),
    prune("prune, connected", "--keep-connected", "keep_connected=True"),
    convert("convert, to JSON", "model.gbn", "out.json", ("gaussian",)),
    convert("convert, from JSON", "model.json", "out.gbn", ("gaussian",)),
    convert("convert, to XMLBIF", "model.gbn", "out.xmlbif", ("discrete",)),
    convert("convert, from XMLBIF", "model.xmlbif", "out.gbn", ("discrete",)),
    Job("sample", "sample model.gbn -n {rows} --seed 1 -o out.csv",
        "gbndsl.sample(spec, {rows}, seed=1, out='out.csv')"),
    Job("fit", "fit model.gbn rows.csv -o out.gbn", "gbndsl.fit(spec, 'rows.csv', out='out.gbn')"),
    Job("predict", "predict model.gbn rows.csv --target {x} -o out.csv",
        "gbndsl.predict(spec, 'rows.csv', '{x}', out='out.csv')"),
    Job("learn", "learn few.csv -o out.gbn", "gbndsl.learn('few.csv', out='out.gbn')",
        largest=SMALL),
    Job("report", "report overview.gbn -o out.html",
        "gbndsl.write_report('overview.gbn', 'out.html')"),
    Job("draw", "draw model.gbn --focus {x} --depth 3 -o out.svg",
        "gbndsl.draw(spec, 'out.svg', focus='{x}', depth=3)"),
    query("posterior", "posterior(| seen)"),
    query("joint", "joint({x}, {y} | seen)"),
    query("mean", "mean({x} | seen)", CONTINUOUS),
    query("variance", "variance({x} | seen)", CONTINUOUS),
    query("sd", "sd({x} | seen)", CONTINUOUS),
    query("covariance", "covariance({x}, {y} | seen)", CONTINUOUS),
    query("correlation", "correlation({x}, {y} | seen)", CONTINUOUS),
    query("P", "P({event} | seen)"),
    query("log_evidence", "log_evidence(seen)"),
    query("mpe", "mpe(| seen)", STATES),
    query("map", "map({state} | seen)", STATES),
    query("components", "components({x} | seen)", ("mixed",)),
    query("simulate", "simulate(1000, {x} | {y} = low)", ("discrete",)),
    query("independent", "independent({first}, {last} | {x})"),
    written("imap", "imap({order})"),
    query("kl", "kl(edit)"),
    query("kl, given evidence", "kl(edit | seen)"),
    query("kl, of one node", "kl(edit, {x} | seen)"),
    query("kl, over a grid", "kl(grid)"),
    Job("kl, of many refits", "run refits.gbn", "gbndsl.run('refits.gbn')"),
    query("jeffreys", "jeffreys(edit)"),
    query("hellinger", "hellinger(edit)"),
    query("wasserstein", "wasserstein(edit, {x}, {y} | seen)", ("gaussian",)),
    query("rank_arcs", "rank_arcs()"),
    query("rank_arcs, for a node", "rank_arcs({x} | seen)"),
    query("sensitivity", "sensitivity({x} | seen)"),
    query("tolerance", "tolerance(0.1)"),
    query("tolerance, for a node", "tolerance(0.1, {x} | seen)", ("gaussian", "discrete")),
    query("tune", "tune(P({event} | seen) <= 0.01)"),
    query("information", "information({x} | seen)"),
)
# fmt: on

# The first takes a pass over the network for each edit, and the rest repeat other jobs.
_LONG = "kl, of many refits|prune, refit|variance|sd|correlation|jeffreys"
_MAIN = "(check|diff, one edit|posterior|mpe|independent|imap|kl)$"
_LONG_IF_MIXED = "rank_arcs, for|information|tune"


def brief(jobs, kind, size):
    """The jobs of a run that takes minutes: nearly all if small or Gaussian, else the main ones."""
    if size <= SMALL:
        is_mixed = kind == "mixed" and size > 100
        return [job for job in jobs if not (is_mixed and re.match(_LONG_IF_MIXED, job.name))]
    if kind == "gaussian":
        return [job for job in jobs if not re.match(_LONG, job.name)]
    return [job for job in jobs if re.match(_MAIN, job.name)]


def write_files(kind, shape, size, jobs):
    """Write what these jobs read, and words.json for their templates, into the current folder."""
    import gbndsl
    from benchmarks.sweep_networks import network, nudged
    from gbndsl.app.api.files import save
    from gbndsl.app.api.networks import network_of
    from gbndsl.compiler.writing.text import write_model

    model = network(kind, shape, size)
    words, seen = _choices(model)
    text = write_model(model)
    edit, grid, many, refits = _edits(model, words)
    questions = (
        f"evidence seen {{\n{seen}}}\nscenario edit {{ {edit} }}\nscenario grid {{ {grid} }}\n"
        f"assert drift({words['x']}) < 1e9\n"
        f"assert change(P({words['event']})) < 2\nassert ratio(P({words['event']})) < 1e9\n"
    )
    read = {"model.gbn", *(word for job in jobs for word in job.command.split())}
    wanted = {name for name in read if not Path(name).is_file()}
    added = "".join(_added(model, node) for node in range(0, size, 10))
    files = {
        "model": lambda: text + questions,
        "overview": lambda: text + f"evidence seen {{\n{seen}}}\nscenario edit {{ {edit} }}\n",
        "one": lambda: one_edit(text, words["x"]) + questions,
        "every": lambda: write_model(nudged(model)) + questions,
        "grown": lambda: text + added + questions,
        "untidy": lambda: text.replace(" {", "{").replace(", ", " ,"),
        "wrong": lambda: "".join(f"node {name} {{ mean = , sd = 1 }}\n" for name in model.names),
        "lost": lambda: text + "".join(f"arc {name}x -> {name} = 1\n" for name in model.names),
        "edits": lambda: text + f"scenario many {{\n{many}}}\n",
        "refits": lambda: text + f"scenario many {{\n{refits}}}\nquery kl(many)\n",
        "imap": lambda: text + f"query imap({words['order']})\n",
    }
    for name, content in files.items():
        if f"{name}.gbn" in wanted:
            Path(f"{name}.gbn").write_text(content())
    for name in wanted & {"model.json", "model.xmlbif"}:
        save(model, name)
    if "rows.csv" in wanted:
        gbndsl.sample(network_of(model), words["rows"], seed=0, out="rows.csv")
    if "few.csv" in wanted:
        few = network_of(network(kind, shape, min(size, LEARNED_COLUMNS)))
        gbndsl.sample(few, 1000, seed=0, out="few.csv")
    Path("words.json").write_text(json.dumps(words))


def _choices(model):
    """A child and one of its parents, far along the graph; and evidence on a tenth of the rest."""
    names, dag = model.names, model.dag
    plain = model.cardinalities == 0 if kind_of(model) == "mixed" else np.ones(len(model), bool)
    switched = np.isin(np.arange(len(model)), dag.children[~plain[dag.parents]])
    arcs = np.flatnonzero(plain[dag.parents] & ~switched[dag.children])
    arc = max(arcs.tolist(), key=lambda each: int(names[dag.children[each]][1:]))
    child, parent = names[dag.children[arc]], names[dag.parents[arc]]
    observed = [
        node
        for node in range(3, len(model), 10)
        if plain[node] and names[node] not in (child, parent)
    ]
    value = "low" if kind_of(model) == "discrete" else 0.5
    ends = [name for name in (f"N{at}" for at in range(len(model))) if name != child]
    words = {
        "x": child,
        "y": parent,
        "first": ends[0],
        "last": ends[-4],
        "state": child if kind_of(model) == "discrete" else names[-1],
        "event": f"{child} = low" if kind_of(model) == "discrete" else f"{child} > 0",
        "order": ", ".join(names[node] for node in dag.order.tolist()),
        "budget": len(model) / 200,
        "rows": 50 if len(model) <= SMALL else 10,
    }
    return words, "".join(f"  {names[node]} = {value}\n" for node in observed)


def _edits(model, words):
    """One edit, a grid of 20, an edit to every tenth node, and a refit of every hundredth."""
    names, dag = model.names, model.dag
    into = [node for node in range(len(model)) if len(dag.parents_of(node))]
    refits = "".join(
        f"  remove arc {names[dag.parents_of(node)[-1]]} -> {names[node]} refit\n"
        for node in into[1::100]
    )
    if kind_of(model) == "discrete":
        target, *others = (_entry(model, node) for node in (model.index[words["x"]], *into[::10]))
    else:
        target = f"arc {words['y']} -> {words['x']}"
        others = [f"sd {names[node]}" for node in into[::10] if not model.states_of(node)]
    many = "".join(f"  scale {other} by 0.9\n" for other in others)
    return f"scale {target} by 0.5", f"vary {target} from 0.1 to 0.5 steps 20", many, refits


def _entry(model, node):
    given = ", ".join(f"{model.names[parent]} = low" for parent in model.dag.parents_of(node))
    return f"P({model.names[node]} = low | {given})"


def _added(model, node):
    name = model.names[node]
    if model.states_of(node):
        return (
            f"node After{name} [no, yes] given {name} {{\n  low: 0.3, 0.7\n  else: 0.6, 0.4\n}}\n"
        )
    return f"node After{name} {{ intercept = 0, sd = 1 }}\narc {name} -> After{name} = 1\n"


def one_edit(text, name):
    """Add a digit to the first number of this node; a table's row is normalised again."""
    return re.sub(rf"(node {name} [^.]*\.\d+)", r"\g<1>001", text, count=1)
