import os
import sys

import pytest

from gbndsl import GbnError
from gbndsl.app.cli.panics import panics_hidden


def test_native_output_is_dropped_only_with_an_error_of_ours(capfd, monkeypatch):
    monkeypatch.setattr(sys, "stderr", sys.__stderr__)

    def read(native, fails):
        with panics_hidden("data.parquet"):
            os.write(2, native)
            print("progress", file=sys.stderr)
            if fails:
                raise GbnError("damaged")

    with pytest.raises(GbnError):
        read(b"panicked\n", fails=True)
    read(b"kept\n", fails=False)
    os.write(2, b"after")
    assert capfd.readouterr().err.split() == ["progress", "progress", "kept", "after"]
