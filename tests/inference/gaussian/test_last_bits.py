"""`predict` refuses a row whose answer hangs on digits that reading it dropped."""

import pytest
from pytest import approx

import gbndsl

START = 1_700_000_000_000_000_000  # in nanoseconds; doubles are 256 apart here
DELAYS = [
    "node Delay { mean = 0, sd = 1e4 }\n",
    "node S [a, b] { 0.5, 0.5 }\nnode Delay given S { else: intercept = 0, sd = 1e4 }\n",
]


def predicted(folder, delay, sd, start, end, target="Delay"):
    spec = gbndsl.loads(
        f"""{delay}node Start {{ mean = {float(start)}, sd = 1e9 }}
        node End {{ intercept = 0, sd = {sd} }}
        node Other {{ mean = 5, sd = 1 }}
        arc Start -> End = 1
        arc Delay -> End = 1"""
    )
    data, out = folder / "rows.csv", folder / "out.csv"
    data.write_text(f"Start,End\n{start},{end}\n", "utf-8")
    gbndsl.predict(spec, data, [target], out=out)
    header, row = (line.split(",") for line in out.read_text("utf-8").splitlines())
    return float(next(cell for name, cell in zip(header, row, strict=True) if "mean" in name))


@pytest.mark.parametrize("delay", DELAYS)
@pytest.mark.parametrize("sd", [10, 0])
def test_a_delay_between_rounded_timestamps_is_refused(tmp_path, delay, sd):
    """The doubles are 1,024 apart, and the delay is 900."""
    with pytest.raises(gbndsl.GbnError, match="double precision cannot give this prediction"):
        predicted(tmp_path, delay, sd, START, START + 900)


@pytest.mark.parametrize("delay", DELAYS)
def test_rounding_that_does_not_matter_is_accepted(tmp_path, delay):
    assert predicted(tmp_path, delay, 1e4, START, START + 900) == approx(450, abs=128)
    assert predicted(tmp_path, delay, 10, START, START + 900, "Other") == 5


@pytest.mark.parametrize("delay", DELAYS)
def test_whole_numbers_that_a_double_holds_are_exact(tmp_path, delay):
    start = START // 1000
    assert predicted(tmp_path, delay, 0.1, start, start + 900) == approx(900)
