"""Running the sampler for `complete` and `Fit.extend`: which model, how long, and checkpoints."""
