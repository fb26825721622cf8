"""What a gymnasium environment states, in its spaces and wrappers, read without running it."""
