"""Models ready to answer: their cache, requests to predictions, and exports."""
