"""The HTTP layer: one router a resource, and the conventions that they share."""
