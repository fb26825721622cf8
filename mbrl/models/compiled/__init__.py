"""A model's step in numba, on SIMD vectors of particles."""
