from contextlib import nullcontext

import pytest

from gbndsl.inference.gaussian.conditioning import sparse_only


@pytest.fixture(params=["dense", "sparse"])
def route(request):
    """Small networks go the dense way unless told otherwise."""
    with sparse_only() if request.param == "sparse" else nullcontext():
        yield request.param
