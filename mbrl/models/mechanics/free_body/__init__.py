"""A body that swims, flies or floats.

    M ν̇ + C(ν) ν + D(ν) ν + g(R) = τ(a)

for its velocities ν in its own frame. So ν̇ is a sum of products of ν, of the vertical as the body
sees it, and of the motors' outputs a. Neither place nor heading enters.

Reference: Fossen, "Handbook of Marine Craft Hydrodynamics and Motion Control", 2011, chapter 7.
"""
