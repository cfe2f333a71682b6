"""The samples were written by R itself, with samples/make.R."""

import struct

import numpy as np
import pytest

from tests.io.formats.support import (
    JSON,
    SAMPLES,
    TABLE,
    assert_same_numbers,
    draft,
    read,
    refusal,
)


def sample(name):
    return (SAMPLES / name).read_bytes(), name


def rds(*words):
    return b"X\n" + struct.pack(f">{len(words) + 3}i", 2, 0, 0, *words)


@pytest.mark.parametrize(
    "name",
    [
        *("discrete.rds", "version2.rds", "bzip2.rds", "xz.rda", "ascii.rda"),
        *("no_class.rds", "in_list.rds", "shuffled.rds", "workspace.RData"),
    ],
)
def test_every_way_to_save_a_discrete_network(name):
    model = read(*sample(name))
    assert model.discrete.states == (
        ("<5", "(-Inf,0.505]", "NA"),
        ("TRUE", "None "),
        ("да", "$0-$40,000"),
    )
    assert model.dag.parents_of(2).tolist() == [0, 1]
    np.testing.assert_allclose(model.discrete.table(2), TABLE, rtol=1e-15)


@pytest.mark.parametrize("name", ["gaussian.rds", "reordered.rds"])
def test_sd_is_no_variance_and_coefficients_go_by_name(name):
    model = read(*sample(name))
    assert (model.gaussian.spreads.tolist(), model.gaussian.by_sd.all()) == ([2, 0.5, 3], True)
    assert_same_numbers(model, read(JSON, ".json"))


def test_configurations_of_a_mixed_network():
    model = read(*sample("mixed.rds"))
    node = model.gaussian.node("W")
    switch, number = model.switches[node], np.array([[1, 4], [2, 5], [3, 6]])
    assert (model.states_of(0), switch.parents) == (("1", "2", "3"), (0, 1))
    assert switch.intercepts.tolist() == number.tolist()
    assert switch.coefficients[..., 0].tolist() == (10 * number).tolist()
    assert (switch.spreads.tolist(), model.gaussian.by_sd[node]) == ((number / 2).tolist(), True)


def test_unseen_rows_become_uniform_and_are_counted():
    (warning,) = draft(*sample("unseen_row.rds")).warnings
    assert (warning.severity, warning.message) == ("warning", "1 row of NaN became uniform, in B")
    assert read(*sample("unseen_row.rds")).discrete.table(1)[:, 0].tolist() == [0.75, 0.25, 0.5]


def test_a_collinear_parent_keeps_the_fit_that_r_made_without_it():
    model = read(*sample("collinear.rds"))
    slope, _ = np.polyfit([1, 2, 3, 5, 8, 13, 21, 34], [2, 1, 4, 3, 7, 9, 20, 31], 1)
    assert sorted(model.gaussian.coefficients) == [0, pytest.approx(slope / 2)]
    assert (
        "1 coefficient of NA became 0, in Y" in draft(*sample("collinear.rds")).warnings[0].message
    )


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("two.rda", "this file holds 2 fitted networks: discrete, gaussian"),
        ("unfitted.rds", "this file holds a network's structure (a bn), with no parameters"),
        ("table.rda", "this file holds no network fitted by bnlearn, only measurements"),
        (
            "unseen_regression.rds",
            "Y has no regression, since bnlearn had too little data for A = never",
        ),
    ],
)
def test_refusals(name, message):
    assert refusal(*sample(name)).message == message


@pytest.mark.parametrize("kind", [13, 14, 16, 19])
@pytest.mark.parametrize("length", [(2**31 - 1,), (-1, 2**20, 0), (-5,)])
def test_a_declared_length_is_not_trusted(kind, length):
    assert "damaged" in refusal(rds(kind, *length, 254), ".rds").message


def test_nesting_is_limited_but_a_long_pair_list_is_not_nesting():
    assert "nested more than" in refusal(rds(*[19, 1] * 5000, 254), ".rds").message
    assert "no network" in refusal(rds(*[2, 254] * 5000, 254), ".rds").message
