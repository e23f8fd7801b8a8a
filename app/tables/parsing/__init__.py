"""Parses the text of a cell as a number, a date, a gap or a clean string."""
