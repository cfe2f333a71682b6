import pytest

from tests.io.formats.support import JSON, assert_same_numbers, read, refusal


def test_variances_and_coefficients_by_name():
    model = read(JSON, ".json")
    assert model.names == ("X", "Y", "Z")
    assert (model.dag.parents.tolist(), model.gaussian.coefficients.tolist()) == (
        [0, 1],
        [0.25, -3],
    )
    assert (model.gaussian.intercepts.tolist(), model.gaussian.variances.tolist()) == (
        [1, -1, 4],
        [4, 0.25, 9],
    )
    assert not model.gaussian.by_mean.any()


def test_integers_as_names():
    text = JSON.replace('"X":', '"7":').replace('"X"', "7")
    assert read(text, ".json").names == ("7", "Y", "Z")
    assert_same_numbers(read(text, ".json"), read(JSON, ".json"))


@pytest.mark.parametrize(
    ("old", "new", "message", "marked"),
    [
        ("[9]", '["9"]', 'Z needs one number for "variance"', '["9"]'),
        ("[9]", "true", 'Z needs one number for "variance"', "true"),
        ("[9]", "[-9]", "", "[-9]"),
        ("[-3]", "[NaN]", "", "[NaN]"),
        ('"parents": ["X", "Y"]', '"parents": ["X"]', "Z has a coefficient for Y, which", "[-3]"),
        ('[["X", "Z"], ', '[["X", "Y"], ', "the arc X -> Y has no coefficient", '["X", "Y"]'),
        ('[["X", "Z"], ', "[", 'the arc X -> Z is missing from "arcs"', '["X", "Y"]'),
        ('"variance": [9]', '"parents": []', 'the key "parents" appears twice', ""),
        ('["X", "Y", "Z"]', "[null]", "expected a list of names", "[null]"),
        ("[9],", "[9];", "this is not valid JSON: expecting ',' delimiter", ";"),
    ],
)
def test_mistakes(old, new, message, marked):
    mistake = refusal(JSON.replace(old, new), ".json")
    assert (mistake.message[: len(message)], mistake.span.text) == (message, marked)


def test_other_json_is_told_what_is_expected():
    assert "pgmpy" in refusal('{"name": "x"}', ".json").hint
