"""Validates models on rows that they were not fitted to, and chooses among them."""
