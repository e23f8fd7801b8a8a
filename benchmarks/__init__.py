"""Measurements against other tools. Each module is a command: `python -m benchmarks.NAME`."""
