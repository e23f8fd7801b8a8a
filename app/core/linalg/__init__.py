"""Factorizations and sums that keep their digits."""
