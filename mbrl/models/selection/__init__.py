"""Choosing among models by their error on held-out steps."""
