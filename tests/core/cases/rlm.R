# Prints the figures in test_weights.py: Rscript rlm.R FILE, with the CSV of panels.precise().
d <- read.csv(commandArgs(TRUE)[1])
m <- MASS::rlm(y ~ x, d, weights = w, acc = 1e-13, maxit = 500)
print(c(coef(summary(m))[, 1:2], m$s), digits = 10)
