"""PyTensor graphs, read and evaluated without compiling them."""
