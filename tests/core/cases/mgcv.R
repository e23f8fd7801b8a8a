# Writes mgcv.json: Rscript mgcv.R FILE, where FILE is the CSV of tests.core.panels.curves().
library(mgcv)
d <- read.csv(commandArgs(TRUE)[1], stringsAsFactors = TRUE)
numbers <- function(x) paste0("[", paste(sprintf("%.4f", x), collapse = ", "), "]")
grid <- data.frame(a = 1:19 / 20, b = 1:19 / 20, treated = 0, group = "g00")
groups <- data.frame(a = 0.5, b = 0.5, treated = 0, group = levels(d$group))

case <- function(name, family) {
  formula <- as.formula(paste(name, "~ treated + s(a, k = 20) + s(b, k = 20) + s(group, bs = 're')"))
  m <- gam(formula, family, d, method = "REML")
  curves <- predict(m, grid, type = "terms", se.fit = TRUE)
  curve <- function(x) {
    term <- sprintf("s(%s)", x)
    sprintf('"%s": {"effect": %s, "error": %s}', x, numbers(curves$fit[, term]), numbers(curves$se.fit[, term]))
  }
  sprintf(
    '"%s": {\n %s,\n %s,\n "group": %s,\n "treated": %s}',
    name, curve("a"), curve("b"), numbers(predict(m, groups, type = "terms")[, "s(group)"]),
    numbers(summary(m)$p.table["treated", 1:2])
  )
}

cases <- c(
  case("gaussian", gaussian()), case("poisson", quasipoisson()),
  case("gamma", Gamma("log")), case("binomial", binomial())
)
cat("{", paste(cases, collapse = ",\n"), "}\n", sep = "")
