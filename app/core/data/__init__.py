"""Reads a table's rows in batches, and runs passes over them."""
