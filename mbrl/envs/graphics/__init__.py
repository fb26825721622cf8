"""Shapes, textures, a pinhole camera and a rasteriser. None of it needs PyBullet."""
