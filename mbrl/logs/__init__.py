"""From the files that a robot writes to episodes. `reading.py` is the place to start."""
