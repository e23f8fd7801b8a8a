"""From a posed problem to weights: coordinates, the choice of solver, and when to stop."""
