"""A real rig: its description in a file, and the loop that runs a policy on it."""
