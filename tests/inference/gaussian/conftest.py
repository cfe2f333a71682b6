import pytest

from gbndsl.inference.gaussian import conditioning


@pytest.fixture(params=["dense", "sparse"])
def route(request, monkeypatch):
    """Small networks go the dense way unless told otherwise."""
    if request.param == "sparse":
        monkeypatch.setattr(conditioning, "_in_covariance_form", lambda *arguments: None)
