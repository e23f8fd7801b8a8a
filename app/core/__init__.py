"""The mathematics of fitline: features, costs, solvers and inference, over blocks of rows."""
