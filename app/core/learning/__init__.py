"""Learns what the features need from the training rows, before the coefficients are fitted."""
