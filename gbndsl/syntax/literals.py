"""The values of numbers and quoted names. Each function raises GbnError, with no place."""

from __future__ import annotations

import json
import math

from gbndsl.core.diagnostics import GbnError
from gbndsl.core.names import normalise

NUMBER_CHARACTERS = 1000

_RANGE_HINT = "sizes run from about 1e-308 to 1e308; choose other units"


def read_number(text: str) -> float:
    if len(text) > NUMBER_CHARACTERS:
        raise GbnError(
            f"this number is longer than the limit of {NUMBER_CHARACTERS:,} characters",
            hint="17 significant digits and an exponent say all that a number can hold",
        )
    value = float(text)
    return _in_range(value, is_zero=not value and not text.lower().split("e")[0].strip("+-.0"))


def read_fraction(text: str) -> float:
    # A line break, and so a comment, can fall inside a fraction in parentheses.
    bare = "".join(line.partition("#")[0] for line in text.replace("\r", "\n").split("\n"))
    above, below = (read_number(part.strip()) for part in bare.split("/"))
    if below == 0:
        raise GbnError("this fraction divides by zero", hint="numbers must be finite")
    return _in_range(above / below, is_zero=above == 0)


def read_integer_state(text: str) -> str:
    if not text.lstrip("+-").isdigit():
        raise GbnError(
            "a state is a name or a whole number",
            hint=f'to use this as a state, put it in quotes: "{text[:40]}"',
        )
    return text


def read_string(literal: str) -> str:
    try:
        text: str = json.loads(literal, strict=False) if "\\" in literal else literal[1:-1]
        text.encode("utf-8")
    except json.JSONDecodeError:
        raise GbnError(
            "a backslash in these quotes does not start an escape",
            hint='write / in paths; the escapes are \\\\, \\", \\n, \\t and \\u with 4 hex digits',
        ) from None
    except UnicodeEncodeError:
        raise GbnError(
            "these quotes hold half of a character (a lone surrogate)",
            hint="type the character itself, or give both halves, as in \\ud83d\\ude00",
        ) from None
    return normalise(text)


def _in_range(value: float, is_zero: bool) -> float:
    if math.isinf(value):
        raise GbnError("this number is too large: it is not finite", hint=_RANGE_HINT)
    if value == 0 and not is_zero:
        raise GbnError("this number is too small to tell from 0", hint=_RANGE_HINT)
    return value
