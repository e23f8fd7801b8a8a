"""Smooth terms, and the `auto` featurizer's search among them.

Start with `fit_smooths.py`. A sample of the rows chooses the terms and their penalties, and all the
rows then fit the coefficients. The files follow the order of that work:

- `bases.py`, `terms.py` and `catalogue.py` build each smooth as a basis with a diagonal penalty.
- `sample_fit.py` fits a set of smooths to the sample by IRLS. `reml.py` chooses their penalties,
  and `truncation.py` their features.
- `stages.py` orders those fits. `search.py` adds and drops terms by their `evidence.py`.
- `all_rows.py` finishes the fit on all the rows.

`tuning.py` has the constants that were set by measurement.
"""
