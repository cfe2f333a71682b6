"""Small models, and ways to read the gate's report. Every node is a unit normal."""

from tests.support import gbnc

KL = 2.0  # of a unit normal that shifts by 2
LIMIT = "assert drift() < 0.1\n"


def model(mean=0, name="A"):
    return f"node {name} {{ mean = {mean}, sd = 1 }}\n"


def limits(*paths):
    return "".join(f'import "{path}"\n' for path in paths or ["a.gbn"]) + LIMIT


def exceeded(files):
    results = (result for file in files.values() for result in file["results"])
    return [result["value"] for result in results if result["passed"] is False]


def waiver(file):
    """The accept line that the report prints, with a reason."""
    return file["accept"].replace("...", "meant")


def refusal(*arguments):
    done = gbnc("diff", *(arguments or ("--against", "main")))
    assert (done.exit_code, "accept" in done.output) == (2, False), done.output
    return done.stderr


def on_target(repo, files, *removed):
    repo.commit()
    repo.git("switch", "-q", "main")
    for name in removed:
        repo.git("rm", "-q", name)
    repo.commit(files)
    repo.git("switch", "-q", "work")
