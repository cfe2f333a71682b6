"""Quick counts over the bytes of delimited text, which tell whether polars can be trusted."""

from __future__ import annotations

import numpy as np

from gbndsl.core.arrays import AnyArray

_QUOTE, _NEWLINE, _RETURN = b'"\n\r'
_CACHED_BYTES = 2**17


def end_of_text(data: bytes) -> int:
    """Where the line ends at the very end begin."""
    tail = data[-256:]
    return len(data) - len(tail) + len(tail.rstrip(b"\r\n"))


def count_lines(data: bytes) -> int:
    codes = np.frombuffer(data, np.uint8)
    return _count(codes, _NEWLINE) + (_count_lone_returns(codes) if _RETURN in data else 0)


def count_regular_rows(data: bytes, body: slice, separator: str, width: int) -> int:
    """The body's lines, if they have `width` cells on average and only proper quotes; else 0.

    Polars refuses a row that is too long, so no row is too short either.
    """
    codes = np.frombuffer(data, np.uint8)[body]
    if not len(codes) or separator == " " or (_RETURN in data and _count_lone_returns(codes)):
        return 0
    quoted = _count_quoted(codes, ord(separator)) if _QUOTE in data else 0
    if quoted is None:
        return 0
    row_count = _count(codes, _NEWLINE) + 1
    return row_count if _count(codes, ord(separator)) - quoted == row_count * (width - 1) else 0


def _count(codes: AnyArray, code: int) -> int:
    starts = range(0, len(codes), _CACHED_BYTES)
    return int(sum(np.count_nonzero(codes[at : at + _CACHED_BYTES] == code) for at in starts))


def _count_lone_returns(codes: AnyArray) -> int:
    returns = codes == _RETURN
    return int(np.count_nonzero(returns) - np.count_nonzero(returns[:-1] & (codes[1:] == _NEWLINE)))


def _count_quoted(codes: AnyArray, separator: int) -> int | None:
    """The separators inside quotes. None unless each quote wraps a whole cell on one line."""
    breaks, separators, quotes = codes == _NEWLINE, codes == separator, codes == _QUOTE
    inside = np.logical_xor.accumulate(quotes)
    edge = breaks | separators | quotes | (codes == _RETURN)
    stray_opening = quotes[1:] & inside[1:] & ~edge[:-1]
    stray_closing = quotes[:-1] & ~inside[:-1] & ~edge[1:]
    if inside[-1] or (inside & breaks).any() or stray_opening.any() or stray_closing.any():
        return None
    return int(np.count_nonzero(separators & inside))
