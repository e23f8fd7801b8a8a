"""From an upload to a dataset: a new one, or an earlier one with rows appended."""
