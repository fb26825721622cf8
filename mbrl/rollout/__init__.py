"""Prediction over a horizon."""
