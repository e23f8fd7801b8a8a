"""This package holds the commands of `fitline` that call a service."""
