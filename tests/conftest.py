import pytest
from hypothesis import HealthCheck, settings

from gbndsl.core import kernels

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def fresh_kernel_policy(monkeypatch):
    """Whether a test compiles must not depend on the tests before it."""
    monkeypatch.setattr(kernels.policy, "steps", 0.0)
    monkeypatch.setattr(kernels.policy, "questions", 0)


@pytest.fixture(params=["interpreted", "compiled"])
def kernel_mode(request, monkeypatch):
    monkeypatch.setattr(kernels.policy, "mode", request.param)
    return request.param
