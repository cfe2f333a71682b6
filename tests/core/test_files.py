"""What a model may read, and that a write loses nothing."""

import gzip
import os

import pytest

from gbndsl.core import limits
from gbndsl.core.diagnostics import GbnError
from gbndsl.core.sources import decode, decompress
from gbndsl.core.writing import replacing, write_text
from tests.support import gbnc

SECRET = "token = hunter2\n"


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    for name in ("secret.gbn", "secret.csv", "secret.txt", "repo-other/secret.gbn"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(SECRET)
    (tmp_path / "repo/.git").mkdir(parents=True)
    (tmp_path / "repo/.git/config").write_text(SECRET)
    (tmp_path / "repo/link.gbn").symlink_to(tmp_path / "secret.txt")
    (tmp_path / "repo/up").symlink_to(tmp_path)
    monkeypatch.chdir(tmp_path / "repo")
    return tmp_path / "repo"


@pytest.mark.parametrize(
    "line",
    [
        'import "../secret.gbn"',
        'import "../repo-other/secret.gbn"',
        'import "{outside}/secret.gbn"',
        'import "link.gbn"',
        'import "up/secret.gbn"',
        'import ".git/config"',
        'nodes from "../secret.csv"',
        'arcs from "up/secret.csv"',
    ],
)
def test_a_model_cannot_quote_a_file_from_outside_its_repository(checkout, line):
    (checkout / "model.gbn").write_text(line.format(outside=checkout.parent))
    done = gbnc("check", "model.gbn")
    assert (done.exit_code, "outside the repository" in done.stderr) == (2, True)
    assert "hunter2" not in done.output


@pytest.mark.parametrize("command", ["run", "check", "fmt"])
def test_nor_can_a_link_that_looks_like_a_model(checkout, command):
    for path in (".", "link.gbn"):
        done = gbnc(command, path)
        assert (done.exit_code, "hunter2" in done.output) == (2, False)


@pytest.mark.parametrize(
    "arguments",
    [
        "fit model.gbn link.csv",
        "predict model.gbn link.csv",
        "predict model.gbn up/secret.csv",
        "learn link.csv -o out.gbn",
        "learn rows.csv --start link.gbn -o out.gbn",
        "convert link.gbn out.bif",
        "sample link.gbn",
        "compile link.gbn",
        "apply link.gbn s -o out.gbn",
        "prune link.gbn --max-kl 1",
        "draw link.gbn -o out.svg",
        "report link.gbn -o out.html",
        "diff model.gbn link.gbn",
        "diff link.gbn model.gbn",
        "query listed arcs()",
        "predict listed rows.csv",
        "query linked arcs()",
    ],
)
def test_nor_can_a_link_or_a_manifest_in_any_other_command(checkout, arguments):
    (checkout / "model.gbn").write_text("node A { mean = 0, sd = 1 }")
    (checkout / "rows.csv").write_text("A\n1\n2\n4\n")
    (checkout / "link.csv").symlink_to("../secret.txt")
    for folder in "listed", "linked":
        (checkout / folder).mkdir()
    (checkout / "linked/ensemble.json").symlink_to("../../secret.txt")
    (checkout / "listed/ensemble.json").write_text(
        '{"format": "gbnc ensemble", "version": 1, "combine": "average",'
        ' "members": [{"file": "../../secret.gbn"}]}'
    )
    done = gbnc(*arguments.split())
    assert (done.exit_code, "outside the repository" in done.stderr) == (2, True)
    assert "hunter2" not in done.output


def test_a_model_reached_from_outside_is_still_held_to_its_repository(checkout):
    (checkout / "models").mkdir()
    (checkout.parent / "shortcut").symlink_to(checkout / "models")
    (checkout / "models/inner.gbn").write_text('import "../secret.gbn"')
    (checkout / "model.gbn").write_text('import "../shortcut/inner.gbn"')
    done = gbnc("check", "model.gbn")
    assert (done.exit_code, "hunter2" in done.output) == (2, False)


@pytest.mark.parametrize(
    "arguments",
    [
        "fit model.gbn rows.csv -o base.gbn",
        "predict model.gbn rows.csv -o nodes.csv",
        "predict model.gbn rows.csv -o rows.csv",
        "sample model.gbn -o nodes.csv",
        "learn rows.csv -o rows.gbn",
        "report model.gbn -o model.html",
        "draw model.gbn -o model.svg",
    ],
)
def test_an_output_never_replaces_an_input(checkout, arguments):
    texts = {
        "model.gbn": 'import "base.gbn"',
        "base.gbn": 'nodes from "nodes.csv"',
        "nodes.csv": "name,mean,sd\nA,0,1\n",
        "rows.csv": "A\n1.5\n2\n4\n",
    }
    for name, text in texts.items():
        (checkout / name).write_text(text)
    for link in "rows.gbn", "model.html", "model.svg":
        (checkout / link).symlink_to("rows.csv" if link == "rows.gbn" else "model.gbn")
    done = gbnc(*arguments.split())
    assert (done.exit_code, "which is an input" in done.stderr) == (2, True)
    assert {name: (checkout / name).read_text() for name in texts} == texts


def test_the_owner_of_the_machine_can_widen_the_reach(checkout, monkeypatch):
    (checkout.parent / "base.gbn").write_text("node A { mean = 0, sd = 1 }")
    (checkout / "model.gbn").write_text('import "../base.gbn"')
    monkeypatch.setenv("GBNC_ROOT", str(checkout.parent))
    assert gbnc("check", "model.gbn").exit_code == 0


def test_without_a_repository_only_models_and_tables_can_be_named(tmp_path):
    (tmp_path / "secret.txt").write_text(SECRET)
    (tmp_path / "model.gbn").write_text('import "secret.txt"')
    done = gbnc("check", tmp_path / "model.gbn")
    assert (done.exit_code, "hunter2" in done.output) == (2, False)


def test_files_and_their_content_past_the_limit_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MODEL_FILE_BYTES", 1024)
    monkeypatch.setattr(limits, "DECOMPRESSED_MODEL_BYTES", 1024)
    (tmp_path / "big.gbn").write_text("#" * 1025)
    assert "over the limit of 1 KiB" in gbnc("check", tmp_path / "big.gbn").stderr
    assert decompress(gzip.compress(b"x" * 1024), "a.gz") == b"x" * 1024
    with pytest.raises(GbnError, match="over the limit"):
        decompress(gzip.compress(b"x" * 1025), "a.gz")


def test_a_byte_that_is_not_utf8_is_pointed_at():
    with pytest.raises(GbnError, match=r"a\.gbn:2:7: error: this file is not UTF-8"):
        decode(b"\xef\xbb\xbf# \xc3\xa9\nnode G\xf6", "a.gbn")


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(28, "No space left on device"), GbnError)],
)
def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(tmp_path, failure, raised):
    path = tmp_path / "model.gbn"
    path.write_text("old")
    with pytest.raises(raised), replacing(path) as file:
        file.write(b"half")
        raise failure
    assert (os.listdir(tmp_path), path.read_text()) == (["model.gbn"], "old")


def test_two_writers_at_once_leave_one_whole_file(tmp_path):
    path = tmp_path / "out.gbn"
    with replacing(path) as first, replacing(path) as second:
        first.write(b"first")
        second.write(b"the second")
    assert (os.listdir(tmp_path), path.read_text()) == (["out.gbn"], "first")


def test_a_write_keeps_permissions_and_links(tmp_path):
    (tmp_path / "real").write_text("old")
    (tmp_path / "real").chmod(0o600)
    (tmp_path / "link").symlink_to("real")
    write_text(tmp_path / "link", "new")
    assert (tmp_path / "real").read_text() == "new"
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o600
