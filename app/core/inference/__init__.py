"""What a fit can say of itself: standard errors, tests and diagnostics."""
