"""The raw cells of a column, read in every style that fits, and the survey of what they show."""
