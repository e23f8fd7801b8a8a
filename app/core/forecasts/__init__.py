"""What a regression does beyond its training rows: forecasts in time, and lines that go on.

Start with `forecast.py`. It finds the `series.py` among the rows, and bins them on a `timeline.py`.
A structural time-series model (`priors.py`, `posterior.py`) forecasts the bins, and `tables.py`
turns the result into terms. `later_error.py` gives the growth of the intervals.
"""
