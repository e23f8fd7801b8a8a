"""Rows of a table, in batches and in passes."""
