"""The matrix H of features, a block of rows at a time."""
