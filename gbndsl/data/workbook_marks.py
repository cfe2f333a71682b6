"""What the workbook library reads as empty cells: errors, unsaved formulas and merged cells."""

from __future__ import annotations

import posixpath
import re
import zipfile
from collections.abc import Iterator
from xml.etree import ElementTree

_BOOK, _LINKS = "xl/workbook.xml", "xl/_rels/workbook.xml.rels"
_ERROR = re.compile(
    rb'<(?:\w+:)?c(?=[^<>]*\st="e")[^<>]*\sr="([A-Z]{1,3})(\d{1,7})"[^<>]*>'
    rb"[^<]*(?:<(?:\w+:)?f\b[^<]*(?:</[^<]*)?)?<(?:\w+:)?v>(#[!-;=-~]{1,20})<"
)
_FORMULA = re.compile(
    rb'<(?:\w+:)?c(?=[^<>]*\sr="([A-Z]{1,3})(\d{1,7})")([^<>]*)>\s*'
    rb"<(?:\w+:)?f\b[^<>]*(?:/>|>[^<]*</[^<>]*>)\s*(?:<(?:\w+:)?v\b[^<>]*>([^<]*))?"
)
_HAS_FORMULA = re.compile(rb"[<:]f[\s>/]")
_TO_BE_CALCULATED = re.compile(rb'fullCalcOnLoad="(?:1|true)"')
_MERGED = re.compile(rb'mergeCell ref="([A-Z]{1,3})(\d{1,7}):\1(\d{1,7})"')


def column_number(letters: bytes) -> int:
    """A is 1."""
    return sum((code - 64) * 26**at for at, code in enumerate(letters[::-1]))


def sheet_markup(archive: zipfile.ZipFile, name: str) -> bytes:
    """The XML of the sheet with this name; empty if the workbook is not laid out as .xlsx."""
    try:
        book, links = (ElementTree.fromstring(archive.read(part)) for part in (_BOOK, _LINKS))
        targets = {link.get("Id"): link.get("Target", "") for link in links}
        for sheet in book.iterfind(".//{*}sheet"):
            for key, value in sheet.items():
                if key.endswith("}id") and sheet.get("name") == name:
                    return archive.read(posixpath.join("/xl", targets[value]).lstrip("/"))
    except (KeyError, ElementTree.ParseError):
        pass
    return b""


def error_cells(markup: bytes) -> Iterator[tuple[int, int, str]]:
    """Column, row (both from 0) and text. #N/A is left out: it is how a sheet says missing."""
    for cell in _ERROR.finditer(markup) if b't="e"' in markup else ():
        if cell[3] != b"#N/A":
            yield column_number(cell[1]) - 1, int(cell[2]) - 1, cell[3].decode()


def unsaved_formulas(archive: zipfile.ZipFile, markup: bytes) -> Iterator[tuple[int, int]]:
    """Column and row (both from 0) of the formulas whose values the file does not hold.

    openpyxl stores nothing for a formula. XlsxWriter stores 0, and asks for a recalculation.
    """
    if not _HAS_FORMULA.search(markup):
        return
    zeros, calculated = [], set()
    for cell in _FORMULA.finditer(markup):
        column, row, value = column_number(cell[1]) - 1, int(cell[2]) - 1, cell[4]
        is_empty_text = value is not None and b't="str"' in cell[3]
        if not (value or b"").strip() and not is_empty_text:
            yield column, row
        elif value == b"0":
            zeros.append((column, row))
        else:
            calculated.add(column)
    if _TO_BE_CALCULATED.search(archive.read(_BOOK)):
        yield from (cell for cell in zeros if cell[0] not in calculated)


def merged_runs(markup: bytes) -> Iterator[tuple[int, int, int]]:
    """Column, first row and last row (all from 0) of the cells merged down one column."""
    for run in _MERGED.finditer(markup):
        yield column_number(run[1]) - 1, int(run[2]) - 1, int(run[3]) - 1
