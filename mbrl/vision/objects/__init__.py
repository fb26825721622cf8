"""A robot and the objects that it pushes, under a fixed camera."""
