# Times R's softImpute for baselines.py. Arguments: folder, lambda, rank.max, type.
suppressMessages(library(softImpute))
arguments <- commandArgs(TRUE)
cells <- read.csv(file.path(arguments[1], "cells.csv"))
x <- Incomplete(cells$row + 1, cells$col + 1, cells$value)
lambda <- as.numeric(arguments[2])
set.seed(1)
seconds <- system.time(
  fit <- softImpute(x, as.integer(arguments[3]), lambda, arguments[4], maxit = 1000)
)[["elapsed"]]
residual <- cells$value - impute(fit, cells$row + 1, cells$col + 1)
cat(seconds, sprintf("%.3f", sum(residual^2) / 2 + lambda * sum(fit$d)), sum(fit$d > 0), "\n")
