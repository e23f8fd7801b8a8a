# Prints the figures in test_few_clusters.py: Rscript clubSandwich.R FILE, with the CSV of
# tests.core.panels.states().
library(clubSandwich)
d <- read.csv(commandArgs(TRUE)[1])
show <- function(m) {
  table <- coef_test(m, "CR2", cluster = d$state, coefs = "policy")
  print(c(table$SE, table$df_Satt, table$p_Satt), digits = 10)
}
show(lm(y ~ policy + x, d))
show(lm(y ~ policy + x + factor(state) + factor(year), d))
show(lm(y ~ policy + x + factor(year), d))
show(glm(count ~ policy + x, poisson, d))
show(glm(count ~ policy + x + factor(state) + factor(year), poisson, d))
