"""From raw columns to the feature matrix H, a block at a time."""
