"""Makes a dataset from an upload, from an earlier dataset, or from both."""
