"""Hints for misspelt names."""

from __future__ import annotations

from collections.abc import Collection

from gbndsl.names import spell, spell_list

_COMPARISONS = 200_000
_LONGEST_NAME = 200
_SHORTEST_ABBREVIATION = 3


class Suggester:
    """Suggests from one set of names. Its effort is capped, so many mistakes stay linear."""

    def __init__(self, choices: Collection[str], plural: str) -> None:
        self._choices = choices
        self._plural = plural
        self._comparisons = 0

    def hint(self, name: str) -> str:
        """The nearest choice, or else what there is to choose from."""
        if not self._choices:
            return f"there are no {self._plural}"
        if self._comparisons > _COMPARISONS or len(name) > _LONGEST_NAME:
            return f"check the spelling against the declared {self._plural}"
        self._comparisons += len(self._choices)
        if (meant := nearest_name(name, self._choices)) is not None:
            return f"did you mean {spell(meant)}?"
        return f"the {self._plural} are {spell_list(self._choices)}"


def nearest_name(name: str, choices: Collection[str]) -> str | None:
    """The choice that this name misspells or abbreviates, if any does."""
    import difflib

    by_folded = {choice.casefold(): choice for choice in choices}
    folded = name.casefold()
    nearest = difflib.get_close_matches(folded, by_folded, n=1)
    if not nearest and len(folded) >= _SHORTEST_ABBREVIATION:
        nearest = [choice for choice in by_folded if choice.startswith(folded)]
    return by_folded[nearest[0]] if nearest else None


def suggest(name: str, choices: Collection[str], plural: str) -> str:
    """A hint for one unknown name; `plural` says what the choices are, such as "nodes"."""
    return Suggester(choices, plural).hint(name)
