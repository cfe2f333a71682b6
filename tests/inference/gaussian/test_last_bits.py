"""An answer that hangs on digits that reading a cell or a finding dropped is refused."""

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


def asked(question, delay=DELAYS[0], sd=10, start=START):
    spec = gbndsl.loads(
        f"""{delay}node Start {{ mean = {float(start)}, sd = 1e9 }}
        node End {{ intercept = 0, sd = {sd} }}
        node Other {{ mean = 5, sd = 1 }}
        arc Start -> End = 1
        arc Delay -> End = 1
        scenario s {{ scale arc Delay -> End by 2 }}"""
    )
    return spec.query(question.format(e=f"Start = {start}, End = {start + 1000}", t=start))


@pytest.mark.parametrize("delay", DELAYS)
@pytest.mark.parametrize(
    "question",
    [
        "posterior(Delay | {e})",
        "mean(Delay | {e})",
        "mean(Delay | do Start = {t}, End = {t})",
        "mean(Delay | Start = {t} variance 1, End = {t} variance 1)",
        "joint(Delay, Other | {e})",
        "components(Delay | {e})",
        "P(Delay > 1100 | {e})",
        "kl(s, Delay | {e})",
        "sensitivity(Delay | {e})",
        "tune(mean(Delay | {e}) >= 2000)",
    ],
)
def test_a_query_on_rounded_timestamps_is_refused(delay, question):
    with pytest.raises(gbndsl.GbnError, match="double precision cannot give"):
        asked(question, delay)


@pytest.mark.parametrize("delay", DELAYS)
def test_a_query_that_rounding_does_not_move_is_answered(delay):
    assert asked("sd(Delay | {e})", delay).value == approx(10)
    assert asked("covariance(Delay, Other | {e})", delay).value == 0
    assert not asked("sensitivity(Other | {e})", delay).rows[2:]
    assert asked("mean(Other | {e})", delay).value == 5
    assert asked("mean(End | Start = {t}, Delay = 1024)", delay).value == START + 1024
    assert asked("mean(Delay | {e})", delay, sd=1e4).value == approx(500, abs=128)
    assert asked("mean(Delay | {e})", delay, 0.1, START // 1000).value == approx(1000)
