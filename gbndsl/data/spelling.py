"""How a header or a cell may differ from the name or state that it stands for."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable

from gbndsl.names import normalise

MISSING_MARKS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "?"})
# #DIV/0! and its translations, such as #WERT! and #¡REF!; LibreOffice's; a column too narrow.
SHEET_ERROR = re.compile(r"#[¡¿]?[A-ZÀ-ÞА-Я][A-ZÀ-ÞА-Я/0]+[!?]|#GETTING_DATA|Err:5\d\d|#{4,}")

_FORMULA = re.compile(r"'*[\s=+\-@＝＋－＠]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(?:\.[0-9]+)?")
_WORD_BREAK = re.compile(r"[\s._-]+")
_INVISIBLE = re.compile("[\ufeff\u200b]")


def escaped(text: str) -> str:
    """Text that a spreadsheet will not run as a formula, nor trim. `unescaped` restores it."""
    if _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text):
        return "'" + text
    return text


def unescaped(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text, 1) else text


def trimmed(text: str) -> str:
    return (text if text.isascii() else _INVISIBLE.sub("", normalise(text))).strip()


def folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", trimmed(text)).casefold().split())


def _words(text: str) -> str:
    """R reads the header `blood pressure` as `blood.pressure`."""
    return _WORD_BREAK.sub(" ", folded(text)).strip() or folded(text)


Key = Callable[[str], str]

STATE_KEYS: tuple[Key, ...] = (normalise, trimmed, folded)
NAME_KEYS: tuple[Key, ...] = (*STATE_KEYS, _words)
"""From the strictest comparison to the loosest. The first under which texts agree decides."""
