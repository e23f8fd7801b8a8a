"""The fitting engine: from a `Problem` and a `Penalty` to a `Fit`.

Every model minimizes the penalized mean loss J(θ) of `objective.py`. Where the loss is smooth,
`irls.py` repeats one step, which solves (XᵀWX + S)·δ = −∇J by `system.py`. A ridge, a smooth, a
shrunk category and an absorbed factor are all blocks of that system. Least squares needs the step
only once, and takes it from the R factor in `least_squares.py`.

Three other solvers stand beside it: `descent.py`, `lasso.py` and `quantile.py`. `estimate.py`
chooses among them, and is the place to start reading.
"""
