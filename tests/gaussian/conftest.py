import pytest

from gbndsl.gaussian import posterior


@pytest.fixture(params=["dense", "sparse"])
def route(request, monkeypatch):
    """Small networks go the dense way unless told otherwise."""
    if request.param == "sparse":
        monkeypatch.setattr(posterior, "_dense", lambda model, measured: None)
