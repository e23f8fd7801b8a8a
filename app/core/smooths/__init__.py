"""Smooth terms, and the `auto` featurizer's search among them.

A smooth is a basis (`bases.py`, `terms.py`) with a diagonal penalty. `sample_fit.py` fits a set of
smooths to a sample by IRLS, while `reml.py` chooses the penalties. `search.py` decides which terms
to fit, and `fit_smooths.py`, the place to start reading, finishes the fit on all the rows.
"""
