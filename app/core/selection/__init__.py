"""Judging models on rows that they were not fitted to, and choosing among them."""
