import numpy as np
import pytest
from pytest import approx

import gbndsl
from gbndsl.inference.roots import first_crossings, narrowed_brackets


def test_brackets_close_on_roots_of_any_size_from_either_side():
    roots = np.array([1e-180, 0.3, 7e40, 1e-150])
    powers = np.array([1.0, 2.0, 0.5, -1.0])
    short, past = np.array([0.0, 0.0, 1.0, 1.0]), np.array([1.0, 1.0, 1e100, 1e-200])
    ends = narrowed_brackets(lambda some, x: (x / roots[some]) ** powers[some], short, past)
    assert ends == approx(np.array([roots, roots]), rel=1e-12, abs=0)


def test_a_jump_is_bracketed_by_neighbouring_floats():
    ends = narrowed_brackets(
        lambda _, x: np.where(x < 0.3, 0.0, np.inf), np.zeros(1), np.ones(1), precision=0
    )
    assert ends.ravel().tolist() == [np.nextafter(0.3, 0), 0.3]


def test_the_first_crossing_is_found_on_a_low_peak_and_none_is_infinite():
    heights = np.array([1.001, 0.999])

    def bump(some, x):
        return heights[some] * 2 * x / (1 + x * x)

    found = first_crossings(bump, 0.013, np.full(2, 1e6), np.zeros((2, 1)))
    assert found.tolist() == [approx(1.001 - np.sqrt(1.001**2 - 1)), np.inf]


def test_an_entry_that_can_nearly_vanish_stops_at_the_end_of_the_search_and_says_so():
    text = "node A [a, b] { 0.00001, 0.99999 }\nnode B [a, b] { 0.3, 0.7 }"
    answer = gbndsl.loads(text).query("tolerance(0.1)")
    assert min(answer.rows.columns["low"]) == 1e-200
    assert "as far as the search goes" in answer.notes[-1]


@pytest.mark.parametrize("gap", [2e-16, 1e-6])
def test_two_stations_close_together_hide_no_peak_beyond_them(gap):
    def progress(_, distance):
        return 1.1 * np.exp(-(((distance - 1.3) / 0.5) ** 2))

    stations = np.array([[1.0, 1.0 + gap]])
    found = first_crossings(progress, 0.05, np.array([100.0]), stations)
    assert found == pytest.approx([1.3 - 0.5 * np.sqrt(np.log(1.1))])


def test_an_end_that_is_a_root_needs_no_other_point():
    tried = set()
    narrowed_brackets(lambda _, x: tried.update(x) or x, np.array([0.3]), np.ones(1))
    assert tried == {0.3, 1.0}
