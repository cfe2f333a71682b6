"""The separator, header and width of delimited text, judged from its first rows."""

from __future__ import annotations

import re
from collections import Counter
from itertools import islice
from typing import NamedTuple

from gbndsl.core import limits
from gbndsl.core.diagnostics import GbnError
from gbndsl.io.tables.header import HEADER_ROWS, filled_count, find_header
from gbndsl.io.tables.tokenizer import Records

_SEPARATORS = ",;\t| "
_DECLARATION = re.compile(r'"?sep=([^"\r\n])"?[,;\t]*(?:\r\n?|\n)', re.IGNORECASE)
_SAMPLE_BYTES = 2**18


class Dialect(NamedTuple):
    """`header` has an empty name for each unnamed column. Lines are counted from 0."""

    separator: str
    header: list[str]
    header_line: int
    first_data_line: int
    row_names: bool = False  # R's write.table leaves their cell out of the header

    @property
    def named_width(self) -> int:
        """The cells up to the last one that has a name."""
        return max((at + 1 for at, name in enumerate(self.header) if name.strip()), default=0)


class _Sample(NamedTuple):
    separator: str
    rows: list[list[str]]
    ends: list[int]  # the lines used up to and including each row


def detect(data: bytes, label: str, wanted: frozenset[str]) -> Dialect | None:
    """The dialect under which the header has most `wanted` names; None if there is no text."""
    lines = _first_lines(data)
    if not lines:
        return None
    declared = _DECLARATION.match(lines[0])
    if any(line.count(each) >= limits.DATA_COLUMNS for line in lines for each in _SEPARATORS[:-1]):
        raise GbnError(
            f"{label} has over {limits.DATA_COLUMNS:,} columns, which is the limit",
            hint="check that the file is a table, with a line for each row",
        )
    if declared and declared[1].isascii():
        lines[0], candidates = "\r\n", declared[1]
    else:
        present = "".join(each for each in _SEPARATORS[1:] if any(each in line for line in lines))
        candidates = "," + (present if wanted else present.replace(" ", ""))
    judged = []
    for sample in (_sample(lines, separator) for separator in candidates):
        judged.append((sample, *find_header(sample.rows, wanted)))
        if judged[-1][2] == len(wanted) > 1:
            break
    sample, at, _ = max(judged, key=lambda each: (each[2], _regularity(each[0], each[1])))
    return _dialect(sample, at, lines) if filled_count(sample.rows[at]) else None


def _first_lines(data: bytes) -> list[str]:
    lines: list[str] = []
    size = 0
    for match in islice(re.finditer(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", data), 2 * HEADER_ROWS):
        lines.append(match[0].decode())
        size += len(match[0])
        if size > _SAMPLE_BYTES and len(lines) > 8:
            break
    return lines


def _sample(lines: list[str], separator: str) -> _Sample:
    records = Records("".join(lines).encode(), separator)
    rows = list(map(records.cells, range(len(records))))
    return _Sample(separator, rows, records.lines[1:].tolist())


def _regularity(sample: _Sample, header: int) -> tuple[bool, float, int]:
    """Larger for a separator that splits the header, and the rows below it likewise."""
    width = len(sample.rows[header])
    widths = [len(row) for row in sample.rows[header + 1 :] if filled_count(row)]
    agreeing = sum(each in (width, width + 1) for each in widths) / len(widths) if widths else 0.0
    splits = sample.separator != " " and width > 1
    # Decimal commas split rows evenly too, but not the header above them.
    return splits and agreeing > 0.5, -float(header), width if splits else -width


def _dialect(sample: _Sample, at: int, lines: list[str]) -> Dialect:
    header, start, end = sample.rows[at], sample.ends[at - 1] if at else 0, sample.ends[at]
    below = [row for row in sample.rows[at + 1 :] if filled_count(row)]
    usual = Counter(map(len, below)).most_common(1)[0][0] if below else len(header)
    if usual == len(header) + 1 and _has_row_names(below, lines[end:], sample.separator):
        return Dialect(sample.separator, ["", *header], start, end, row_names=True)
    dialect = Dialect(sample.separator, header, start, end)
    width = max(usual, dialect.named_width)
    return dialect._replace(header=(header + [""] * width)[:width])


def _has_row_names(rows: list[list[str]], lines: list[str], separator: str) -> bool:
    """Only quoted or counting names qualify: a stray separator must not pass for them."""
    names = [row[0] for row in rows]
    if not any(row[-1].strip() for row in rows) or len(set(names)) < len(names):
        return False
    counting = len(names) > 2 and names == [str(number + 1) for number in range(len(names))]
    return counting or all(line.startswith('"') for line in lines if line.strip(separator + "\r\n"))
