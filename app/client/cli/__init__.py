"""The commands of `fitline` that call a service."""
