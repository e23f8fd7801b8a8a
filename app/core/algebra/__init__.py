"""The rows boiled down to a triangle, and the passes that make it exact."""
