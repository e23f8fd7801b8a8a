"""Matrix factorizations, linear solvers and sums that lose few digits to rounding."""
