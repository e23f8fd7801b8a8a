"""Decides how each column is read from the surveys of the file, and writes notes about it."""
