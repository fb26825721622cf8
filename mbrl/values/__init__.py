"""Value functions, and the fitted value iteration that learns them."""
