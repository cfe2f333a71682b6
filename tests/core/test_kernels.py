import gbndsl
from gbndsl.core import kernels
from tests.support import SPECS


def test_a_program_that_keeps_asking_compiles_sooner(monkeypatch):
    monkeypatch.setattr(kernels.policy, "mode", "auto")
    network = gbndsl.load(SPECS / "machine.gbn").network
    for value in range(4):
        network.posterior({"X1": value})
        assert kernels.policy.should_compile(200_000) == (value == 3)
        kernels.policy.steps = 0
