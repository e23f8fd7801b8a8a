"""Expressions over columns, and the factors and terms that features are made of."""
