"""Learned maps from inputs to targets. They know nothing of plants; see `mbrl.models.base`."""
