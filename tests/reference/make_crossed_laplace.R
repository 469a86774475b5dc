# Writes crossed_laplace.json from glmmTMB's fits. Run it from the root of the project.
library(glmmTMB)
cases <- list(
  list("examples/data/verbagg.csv", "bernoulli", binomial(), "yes ~ anger + scold + (1 | id) + (1 | item)"),
  list("tests/reference/data/slopes.csv", "bernoulli", binomial(), "y ~ x + (1 + x | subject) + (1 + x | item)"),
  list("examples/data/salamanders.csv", "negative_binomial", nbinom2(), "count ~ mined + (1 | site) + (1 | spp_pr:spp_dm:spp_ec_a:spp_ec_l:spp_des_l:spp_df)"),
  list("examples/data/salamanders.csv", "zero_inflated_poisson", poisson(), "count ~ mined + (1 | site) + (1 | spp_pr:spp_dm:spp_ec_a:spp_ec_l:spp_des_l:spp_df)")
)
numbers <- function(x) paste0("[", paste(format(x, digits = 9), collapse = ", "), "]")
lines <- sapply(cases, function(case) {
  zero <- if (grepl("zero", case[[2]])) ~1 else ~0
  fit <- glmmTMB(as.formula(case[[4]]), read.csv(case[[1]]), family = case[[3]], ziformula = zero)
  table <- coef(summary(fit))$cond
  sprintf(
    '{"data": "%s", "family": "%s", "formula": "%s", "loglik": %.6f, "coef": %s, "se": %s}',
    case[[1]], case[[2]], case[[4]], logLik(fit), numbers(table[, 1]), numbers(table[, 2])
  )
})
writeLines(c("[", paste(lines, collapse = ",\n"), "]"), "tests/reference/crossed_laplace.json")
