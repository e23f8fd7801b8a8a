"""From the text of a cell to a number, a date, a gap or a clean string."""
