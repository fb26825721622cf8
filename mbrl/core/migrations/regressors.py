"""Format 1 to 2: regressors."""
