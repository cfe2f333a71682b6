"""Text that would take too long, or too much room, to read."""

from gbndsl.core import limits
from tests.support import gbnc


def test_a_file_that_is_no_model_is_not_read_to_its_end(tmp_path):
    (tmp_path / "m.gbn").write_text("arc A -> B = 1\n" + "junk\n" * 2 * limits.SYNTAX_MISTAKES)
    done = gbnc("check", tmp_path / "m.gbn")
    assert "not read to its end" in done.stderr.splitlines()[0]
    assert (done.exit_code, done.stderr.splitlines()[-1]) == (2, "10,001 errors")


def test_text_is_sized_up_before_it_is_read(tmp_path):
    text = "".join(f"node N{index} [a, b] {{0.25, 0.75}}\n" for index in range(80_000))
    (tmp_path / "m.gbn").write_text(text)
    for command in "check", "fmt":
        done = gbnc(command, tmp_path / "m.gbn", "--memory", "100M")
        assert (done.exit_code, "reading this file needs" in done.stderr) == (2, True)
    assert (tmp_path / "m.gbn").read_text() == text
