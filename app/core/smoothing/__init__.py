"""Smooth terms: their bases, their penalties, and the search for those that the rows support."""
