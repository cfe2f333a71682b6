from decimal import Decimal

import numpy as np
import pytest

import gbndsl
from gbndsl.core.diagnostics import GbnError
from gbndsl.model.discrete import LARGEST_MISS, sums_to_one

ROUNDED = [
    "0.33, 0.33, 0.33",
    "0.330000013, 0.330000013, 0.330000013",
    "0.333, 0.333, 0.333",
    "0.167, 0.167, 0.167, 0.5",
    "0.063, 0.938",
    "0.9999, 0, 0, 0",
    "0.988, 0.0123",
    "0.3333333333333333, 0.667",
    "1, 3e-7",
    "1, 1e-300",
    "0.10000000149011612, 0.8999999761581421",
]
MISTYPED = [
    "0.001, 0.9999",
    "0.0001, 0.999",
    "0.002, 0.999",
    "0.000001, 0.9999999",
    "1e-8, 0.999999999",
    "1, 0.001",
    "1, 0.001, 0, 0",
    "0.99, 0, 0, 0",
    "0.5, 0.501",
    "0.5, 0.5, 0.0003",
    "0.25, 0.76",
    "0.7, 0.2, 0.09",
    "0.9, 0.09, 0.001",
    "0.3, 0.3, 0.3",
    "0, 0",
]


def written(row, suffix, folder):
    count = row.count(",") + 1
    states = ", ".join(f"s{state}" for state in range(count))
    texts = {
        "gbn": f"node A [{states}] {{ {row} }}",
        "bif": f"network n {{}}\nvariable A {{ type discrete [ {count} ] {{ {states} }}; }}\n"
        f"probability ( A ) {{ table {row}; }}",
    }
    (folder / f"m.{suffix}").write_text(texts[suffix])
    return folder / f"m.{suffix}"


@pytest.mark.parametrize("suffix", ["gbn", "bif"])
@pytest.mark.parametrize("row", ROUNDED)
def test_a_rounded_row_is_divided_by_its_sum(row, suffix, tmp_path):
    entries = [Decimal(entry) for entry in row.split(",")]
    found = gbndsl.load(written(row, suffix, tmp_path)).query("P(A = s0)").value
    assert found == pytest.approx(float(entries[0] / sum(entries)), rel=1e-14)


@pytest.mark.parametrize("suffix", ["gbn", "bif"])
@pytest.mark.parametrize("row", MISTYPED)
def test_a_miss_that_rounding_cannot_explain_is_a_mistake(row, suffix, tmp_path):
    with pytest.raises(GbnError, match="sums to"):
        gbndsl.load(written(row, suffix, tmp_path))


@pytest.mark.parametrize("precision", [np.float32, np.float64])
@pytest.mark.parametrize("form", ["%.4f", "%.6f", "%.8f", "%.12f", "%.4g", "%g", "%.9g", "%.17g"])
def test_what_a_program_prints_of_a_distribution_passes(form, precision):
    generator = np.random.default_rng(0)
    for width in 2, 3, 10:
        weights = generator.dirichlet(np.full(width, 0.4), 300).astype(precision)
        rows = np.char.mod(form, weights / weights.sum(axis=1, keepdims=True)).astype(float)
        assert np.abs(rows.sum(axis=1) - 1).max() < LARGEST_MISS
        assert rows[~sums_to_one(rows)].tolist() == []
