"""The integers, doubles and strings of R's serialization, in its binary and its text form."""

from __future__ import annotations

import re
import struct

import numpy as np

from gbndsl.arrays import AnyArray
from gbndsl.diagnostics import GbnError

_MISSING_INTEGER = -(2**31)
_ESCAPES = dict(zip(b"ntvbrfa", b"\n\t\v\b\r\f\a", strict=True))


def damaged() -> GbnError:
    return GbnError(
        "this R file is damaged or cut short", hint="save it again with saveRDS(fit, file)"
    )


class BinaryStream:
    """Arrays are views of the data, so a declared length allocates nothing."""

    def __init__(self, data: bytes, position: int, order: str = ">") -> None:
        self._data, self._position, self._order = data, position, order
        self._unpack = struct.Struct(f"{order}i").unpack_from

    def integer(self) -> int:
        value: int = self._unpack(self._data, self._advance(4))[0]
        return value

    def array(self, count: int, code: str) -> AnyArray:
        """`code` is i4 for integers, f8 for doubles and u1 for bytes."""
        start = self._advance(count * int(code[1]))
        return np.frombuffer(self._data, self._order + code, count, start)

    def string(self, length: int) -> bytes:
        start = self._advance(length)
        return self._data[start : start + length]

    def _advance(self, size: int) -> int:
        start = self._position
        self._position += size
        if not start <= self._position <= len(self._data):
            raise damaged()
        return start


class TextStream:
    """What `ascii = TRUE` writes: one value to a line."""

    def __init__(self, data: bytes, position: int) -> None:
        self._lines = data[position:].splitlines()
        self._position = 0

    def integer(self) -> int:
        return int(self.array(1, "i4")[0])

    def array(self, count: int, code: str) -> AnyArray:
        lines = self._take(count)
        try:
            if code == "f8":
                return np.array([_double(line.decode("ascii")) for line in lines], dtype=code)
            base = 16 if code == "u1" else 10
            numbers = [_MISSING_INTEGER if line == b"NA" else int(line, base) for line in lines]
            return np.array(numbers, dtype=code)
        except (ValueError, OverflowError):
            raise damaged() from None

    def string(self, length: int) -> bytes:
        text = re.sub(rb"\\([0-3][0-7]{2}|.)", _unescaped, self._take(1)[0])
        if len(text) != length:
            raise damaged()
        return text

    def _take(self, count: int) -> list[bytes]:
        lines = self._lines[self._position : self._position + count]
        if len(lines) != count:
            raise damaged()
        self._position += count
        return lines


def _double(word: str) -> float:
    return float.fromhex(word) if "x" in word else float("nan" if word == "NA" else word)


def _unescaped(match: re.Match[bytes]) -> bytes:
    code = match[1]
    return bytes([int(code, 8) if len(code) == 3 else _ESCAPES.get(code[0], code[0])])
