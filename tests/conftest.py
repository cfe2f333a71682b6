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


@pytest.fixture(params=["interpreted", "compiled"])
def kernel_mode(request, monkeypatch):
    monkeypatch.setattr(kernels, "interpreted", request.param == "interpreted")
    return request.param
