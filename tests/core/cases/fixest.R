# Writes fixest.json: Rscript fixest.R FILE, where FILE is the CSV of tests.core.panels.workers().
library(fixest)
setFixest_notes(FALSE)
d <- read.csv(commandArgs(TRUE)[1])
quoted <- function(x) paste0('"', x, '"', collapse = ", ")
numbers <- function(x) paste(sprintf("%.12g", x), collapse = ", ")

case <- function(target, absorb, cluster = NULL, weights = NULL) {
  effects <- if (length(absorb)) paste("|", paste(absorb, collapse = "+"))
  formula <- as.formula(paste(target, "~ x + z", effects))
  w <- if (length(weights)) d$w
  v <- if (length(cluster)) reformulate(cluster) else "iid"
  m <- if (target == "y") {
    feols(formula, d, vcov = v, weights = w, fixef.tol = 1e-11)
  } else {
    family <- switch(target, count = poisson(), hired = binomial(), cost = Gamma(link = "log"))
    offset <- if (target == "count") ~log(hours)
    feglm(formula, d, family, vcov = v, weights = w, offset = offset, fixef.tol = 1e-11, glm.tol = 1e-12, glm.iter = 200)
  }
  table <- coeftable(m)[c("x", "z"), ]
  metrics <- sprintf('"rows": %d', nobs(m))
  if (target != "hired") metrics <- sprintf('%s, "residual_df": %d, ', metrics, nobs(m) - m$nparams)
  metrics <- paste0(metrics, if (target == "hired") {
    ""
  } else if (target != "y") {
    sprintf('"deviance": %.12g', deviance(m))
  } else {
    paste0(
      sprintf('"r2": %.12g, "adjusted_r2": %.12g, ', r2(m, "r2"), r2(m, "ar2")),
      if (length(absorb)) sprintf('"within_r2": %.12g, ', r2(m, "wr2")),
      sprintf('"f_statistic": %.12g', wald(m, "^(x|z)$", print = FALSE)$stat)
    )
  })
  spec <- paste0(
    '"target": ', quoted(target),
    if (length(absorb)) paste0(', "absorb": [', quoted(absorb), "]"),
    if (length(cluster)) paste0(', "cluster": [', quoted(cluster), "]"),
    if (length(weights)) ', "weights": "w"'
  )
  sprintf(
    '{"spec": {%s},\n "estimate": [%s], "std_error": [%s], "p_value": [%s],\n "metrics": {%s}}',
    spec, numbers(table[, 1]), numbers(table[, 2]), numbers(table[, 4]), metrics
  )
}

both <- c("person", "firm")
cases <- c(case("y", "person"), case("y", both, weights = "w"))
for (target in c("y", "count")) {
  cases <- c(
    cases,
    case(target, NULL, "firm"),
    case(target, "person", "person"),
    case(target, both, "person"),
    case(target, both, "town", "w"),
    case(target, both, "year"),
    case(target, c("person", "town", "year"), "town"),
    case(target, c("year", both), "firm", "w"),
    case(target, NULL, both),
    case(target, NULL, c("town", "year"), "w"),
    case(target, both, both),
    case(target, "person", c("town", "year")),
    case(target, c("person", "year"), c("firm", "year"), "w")
  )
}
for (target in c("hired", "cost")) {
  cases <- c(cases, case(target, "town", "town"), case(target, both, "person", "w"), case(target, "person", both))
}
cat("[", paste(cases, collapse = ",\n"), "]\n", sep = "")
