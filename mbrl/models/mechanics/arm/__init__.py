"""A tree of rigid links on a fixed base, whose geometry a URDF gives.

    (M(q) + rotors) q̈ + C(q, q̇) q̇ + g(q) − compensation(q) = gains · a − friction(q̇)

Each link's pseudo-inertia is L Lᵀ for a triangular L, so that any coefficients, and any draw of
them, describe bodies that can exist. A payload is a part of the last link.

References: Featherstone, "Rigid Body Dynamics Algorithms", 2008, chapters 5 and 6; Rucker and
Wensing, "Smooth Parameterization of Rigid-Body Inertia", RA-L 2022.
"""
