"""Minimisers. Each takes an objective, a start and bounds, and returns a `Result`."""
