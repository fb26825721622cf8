"""Policies: callables from an observation to a finite action inside the limits."""
