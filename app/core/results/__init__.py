"""What a fit tells its user: metrics, the coefficient table and diagnostics."""
