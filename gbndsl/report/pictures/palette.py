"""The colours of a drawing. Each line colour stands out on white and on black alike.

Blue and orange stay apart for readers who confuse red and green, and nothing is told by colour
alone: a negative arc has a hollow head, and an edit is also named.
"""

from __future__ import annotations

from typing import NamedTuple

INK = "#1c2330"
SOFT_INK = "#4a5568"
CAPTION = "#7a8494"
PAPER = "#ffffff"
SIGNS = {"positive": "#2f86d0", "negative": "#dd6b20", "none": "#8791a1"}


class Tint(NamedTuple):
    fill: str
    line: str


PLAIN = Tint("#f5f7fa", "#8791a1")
_AMBER = Tint("#fff0c2", "#d4a017")
TINTS = {
    "": PLAIN,
    "focus": Tint("#f5f7fa", "#2f86d0"),
    "observed": Tint("#e2d9fb", "#7f62d6"),
    "forced": Tint("#e2d9fb", "#7f62d6"),
    "uncertain": Tint("#f3effd", "#7f62d6"),
    "changed": _AMBER,
    "varied": _AMBER,
    "reversed": _AMBER,
    "added": Tint("#d2f3e6", "#14a079"),
    "removed": Tint("#fde0e8", "#d9487a"),
}
DASHED = ("removed", "uncertain")
