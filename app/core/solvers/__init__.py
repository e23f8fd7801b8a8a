"""One file a solver. Each yields its iterations."""
