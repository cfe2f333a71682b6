import pytest

from gbndsl.inference.gaussian import conditioning


@pytest.fixture(params=["dense", "sparse"])
def route(request, monkeypatch):
    """Small networks go the dense way unless told otherwise."""
    if request.param == "sparse":
        monkeypatch.setattr(conditioning, "MOST_CANCELLATION", -1.0)
