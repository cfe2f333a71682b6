"""Rules about the package as a whole, beside those of the import contract."""

import ast
import tomllib
from collections import Counter

from tests.support import ROOT

FILES = sorted((ROOT / "gbndsl").rglob("*.py"))


def test_a_wheel_holds_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["setuptools"]
    found = {".".join(path.parent.relative_to(ROOT).parts) for path in FILES}
    assert set(listed["packages"]) == found | set(listed["package-dir"])


def test_no_two_classes_share_a_name():
    statements = (each for path in FILES for each in ast.parse(path.read_text("utf-8")).body)
    names = Counter(each.name for each in statements if isinstance(each, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
