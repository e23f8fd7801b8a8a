"""What a user may ask of a run, and its checks against the table."""
