"""A short, seeded run of what fuzz/commands.py does at length."""

import random

import pytest

from gbndsl.core import kernels
from tests.mutation.files import TARGETS, mutated
from tests.mutation.trials import command, loop_commands, program_commands


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(kernels, "interpreted", True)


@pytest.mark.parametrize("commands", [program_commands, loop_commands])
def test_extreme_programs_give_a_result_or_a_diagnostic(commands):
    statuses = [
        command(*arguments) for seed in range(25) for arguments in commands(random.Random(seed))
    ]
    assert statuses.count(0) > statuses.count(2) > 0


@pytest.mark.parametrize("name", TARGETS)
def test_damaged_files_give_a_result_or_a_diagnostic(name):
    target, generator = TARGETS[name], random.Random(name)
    seeds = target.seeds()
    assert target.check(seeds[0])
    trials = 15 if name in ("rows", "parquet") else 50
    assert False in {
        target.check(mutated(generator.choice(seeds), generator)) for _ in range(trials)
    }
