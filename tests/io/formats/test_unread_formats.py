import pytest

import gbndsl


@pytest.mark.parametrize("name", ["model.dsc", "model.dsl", "model.dne"])
def test_a_known_format_without_a_reader_is_refused_in_one_message(name, tmp_path):
    (tmp_path / name).write_text('belief network "unknown"\nnode A {\n  type : discrete\n}\n')
    (problem,) = gbndsl.check(tmp_path / name)
    assert problem.message.startswith("cannot read a network from")
    assert ".bif" in problem.hint
