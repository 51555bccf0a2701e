"""What is made of the draws: predictions, new rows, the file, and `Fit`."""
