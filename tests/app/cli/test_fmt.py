import os

import pytest
from click.testing import CliRunner

import gbndsl
from gbndsl.app.cli.group import cli
from tests.support import SPECS, gbnc

UNTIDY = b"node A{mean=1.0,sd=2}   #why\n"
TIDY = b"node A { mean = 1.0, sd = 2 }  #why\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sub dir").mkdir()
    (tmp_path / "sub dir" / "untidy.gbn").write_bytes(UNTIDY)
    (tmp_path / "tidy.gbn").write_bytes(TIDY)
    return tmp_path


def test_check_names_the_files_and_writes_nothing(folder):
    result = gbnc("fmt", "--check", ".")
    assert result.exit_code == 1
    assert result.stdout.splitlines() == [
        f"would reformat {os.path.join('sub dir', 'untidy.gbn')}",
        "1 file already formatted",
    ]
    assert (folder / "sub dir" / "untidy.gbn").read_bytes() == UNTIDY


def test_only_untidy_files_are_written(folder):
    before = (folder / "tidy.gbn").stat().st_ino
    assert gbnc("fmt", ".").exit_code == 0
    assert (folder / "sub dir" / "untidy.gbn").read_bytes() == TIDY
    assert (folder / "tidy.gbn").stat().st_ino == before
    assert gbnc("fmt", "--check", ".").exit_code == 0


def test_a_windows_file_stays_one(folder):
    (folder / "w.gbn").write_bytes(b"\xef\xbb\xbf" + UNTIDY.replace(b"\n", b"\r\n"))
    assert gbndsl.fmt(folder / "w.gbn") == [str(folder / "w.gbn")]
    assert (folder / "w.gbn").read_bytes() == b"\xef\xbb\xbf" + TIDY.replace(b"\n", b"\r\n")


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("bad.gbn", b"node  A\narc A <- B\n", "bad.gbn:2:7"),
        ("bad.gbn", b"node  Gr\xf6\xdfe\n", "not UTF-8"),
        ("table.csv", b"node  A\n", "not a .gbn file"),
    ],
)
def test_a_file_that_cannot_be_read_is_untouched_and_the_rest_are_done(
    folder, name, content, words
):
    (folder / name).write_bytes(content)
    result = gbnc("fmt", name, "sub dir")
    assert (result.exit_code, (folder / name).read_bytes()) == (2, content)
    assert words in result.stderr
    assert (folder / "sub dir" / "untidy.gbn").read_bytes() == TIDY
    with pytest.raises(gbndsl.GbnError, match=words):
        gbndsl.fmt(name)


def test_standard_input():
    assert CliRunner().invoke(cli, ["fmt", "-"], input=UNTIDY).stdout_bytes == TIDY
    assert CliRunner().invoke(cli, ["fmt", "--check", "-"], input=UNTIDY).exit_code == 1
    assert CliRunner().invoke(cli, ["fmt", "--check", "-"], input=TIDY).exit_code == 0


def test_the_example_models_are_formatted():
    assert gbndsl.fmt(SPECS, check=True) == []
