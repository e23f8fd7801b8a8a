"""Which rows count, how they are split, and which are to blame."""
