"""One file a solver, each yielding its iterations; and the choice among them."""
