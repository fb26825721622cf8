"""Regressors, and the adapters that turn them into models of a plant."""
