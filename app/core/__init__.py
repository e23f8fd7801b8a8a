"""The mathematics: features, costs, solvers and inference, over blocks of rows."""
