"""Coverage-guided fuzzing of whole commands; not part of CI.

    pip install atheris
    python -m fuzz.commands programs -max_total_time=60

The target is programs, loops, model, formulas, fmt, rows, parquet, nodes or manifest; other options
go to libFuzzer.
An input that breaks a rule of tests/mutation is saved in the temporary folder shown.
"""

import os
import random
import sys
import tempfile
import warnings
from pathlib import Path

import atheris


class Choices(random.Random):
    """Each choice is one byte of the input, so a small mutation makes a nearby program."""

    def __init__(self, data):
        super().__init__(0)
        self._bytes = iter(data)

    def getrandbits(self, count):
        byte = next(self._bytes, None)
        return super().getrandbits(count) if byte is None else byte % 2**count

    def random(self):
        return self.getrandbits(8) / 256


def main(name, options):
    os.environ["GBNC_KERNELS"] = "interpreted"  # compiled code shows no coverage
    with atheris.instrument_imports(include=["gbndsl"]):
        from tests.mutation import files, trials

        def check_program(data):
            commands = trials.loop_commands if name == "loops" else trials.program_commands
            for arguments in commands(Choices(data)):
                trials.command(*arguments)

        programs = files.Target(
            lambda: [random.Random(seed).randbytes(600) for seed in range(8)], check_program
        )
        target = programs if name in ("programs", "loops") else files.TARGETS[name]
        folder = Path(tempfile.mkdtemp(prefix="gbnc-fuzz-"))
        os.chdir(folder)
        Path("corpus").mkdir()
        for number, data in enumerate(target.seeds()):
            Path("corpus", str(number)).write_bytes(data)
            target.check(data)  # commands import most of their code only when they run

    warnings.simplefilter("error", RuntimeWarning)
    settings = ["-timeout=120", f"-artifact_prefix={folder}/"]
    atheris.Setup([sys.argv[0], "corpus", *settings, *options], target.check)
    atheris.Fuzz()


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(sys.argv[1], sys.argv[2:])
