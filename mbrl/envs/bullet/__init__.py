"""Robots and cameras in PyBullet. They need the extra `bullet`."""
