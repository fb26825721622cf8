"""A drone that follows a car through a town."""
