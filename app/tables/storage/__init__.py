"""Stores a dataset: its part files on disk or S3, and what the database keeps about it."""
