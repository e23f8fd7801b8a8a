"""Parses the raw cells of a column in every style that fits, and surveys what they show."""
