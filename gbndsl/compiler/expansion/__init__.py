"""Named numbers, formulas and loops, written out as the parts of a draft."""
