import random
from contextlib import suppress

import pytest

import gbndsl
from gbndsl.app.lsp import navigation
from gbndsl.app.lsp.completion import complete
from gbndsl.app.lsp.hover import hover
from gbndsl.app.lsp.project import Project, identity
from gbndsl.core.diagnostics import GbnError
from tests.support import SPECS
from tests.syntax.programs import mutated


def messages(project, path):
    return [each.message for each in project.diagnostics()[identity(str(path))]]


@pytest.mark.parametrize("name", ["diagnosis.gbn", "cold_chain.gbn", "pumps.gbn"])
def test_a_damaged_file_gets_the_mistakes_of_check_and_every_request_an_answer(tmp_path, name):
    original, path = (SPECS / name).read_text("utf-8"), tmp_path / name
    project = Project([str(tmp_path)])
    for seed in range(40):
        text = mutated(original, seed)
        path.write_bytes(text.encode())
        project.edit(str(path), text)
        assert messages(project, path) == [each.message for each in gbndsl.check(path)]
        program = project.program(str(path))
        for offset in random.Random(seed).sample(range(len(text)), 4):
            complete(program.documents[0].source, offset, [program])
            shown = hover(program.documents[0], offset, program)
            assert shown is None or isinstance(shown.text(), str)
            with suppress(GbnError):
                edits = navigation.rename(project, str(path), offset, "New")
                assert any(span.start <= offset <= span.end for span, _ in edits)


@pytest.mark.parametrize("target", [r"a\u0000.gbn", "m.gbn", "gone.gbn", ".", ""])
def test_a_bad_import_is_marked_once(tmp_path, target):
    project, path = Project([str(tmp_path)]), tmp_path / "m.gbn"
    project.edit(str(path), f'import "{target}"\nnode A {{ mean = 0, sd = 1 }}')
    assert len(messages(project, path)) == 1


def test_a_file_is_compiled_again_only_when_it_or_an_import_changes(tmp_path):
    project, path, model = Project(), str(tmp_path / "q.gbn"), tmp_path / "model.gbn"
    project.edit(path, 'import "model.gbn"\nquery mean(A)')
    assert "there is no file" in messages(project, path)[0]
    model.write_text("node A { mean = 0, sd = 1 }")
    assert messages(project, path) == []
    program = project.program(path)
    project.edit(str(tmp_path / "other.gbn"), "node B")
    assert project.program(path) is program
    project.edit(str(model), "node B { mean = 0, sd = 1 }")
    assert messages(project, path) == ["there is no node A"]
    project.close(str(model))
    assert messages(project, path) == []
