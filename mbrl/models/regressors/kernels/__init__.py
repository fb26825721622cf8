"""Kernels that a `GaussianProcess` can take in place of its own."""
