"""Computes the design matrix H, whose columns are the features, a block of rows at a time."""
