"""The Gibbs/MCEM step, its conditionals and kernels, and prediction from draws."""
