"""Serves models: their cache, the reading of requests, predictions and exports."""
