"""What a regression does beyond its training rows: it forecasts in time, and extends lines.

Read the files in this order:

    forecast.py     the whole method
    series.py       finds the series among the rows, such as one for each shop
    timeline.py     cuts the past into bins, and chooses the later times to forecast
    priors.py       the structural time-series model of one series' bins
    posterior.py    its REML fit and its forecast
    tables.py       turns a forecast into terms of the model
    switching.py    switches the fitted curves in time off for later rows
    lasting.py      refits the effects that those curves were hiding, such as `holidays.py` finds
    later_error.py  the growth of the intervals with the horizon

A later row is one whose time lies after the last training row. `lines.py` stands apart: it
extrapolates straight smooths of inputs other than the time.
"""
