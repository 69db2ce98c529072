# The optimism-corrected MSE of a linear regression, or AUC of a logistic one, of y on the other columns.
source("common.R")
suppressPackageStartupMessages(library(rms))
data <- read_data()
formula <- reformulate(setdiff(names(data), "y"), "y")
is_linear <- is.numeric(data$y)
fit <- (if (is_linear) ols else lrm)(formula, data, x = TRUE, y = TRUE)
set.seed(0)
corrected <- validate(fit, B = as.integer(option("--bootstrap")))[, "index.corrected"]
answer(if (is_linear) corrected["MSE"] else (corrected["Dxy"] + 1) / 2)
