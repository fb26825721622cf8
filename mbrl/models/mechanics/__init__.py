"""Lagrange's equations with unknown coefficients: a model for any small rigid mechanism.

    d/dt (M(q) q̇) − ∂/∂q (½ q̇ᵀ M(q) q̇ − V(q)) = F · (q, q̇, u, 1)

The inertia M and the potential V are short Fourier series in the angles, and F holds springs,
viscous friction and motors. Nothing about the mechanism is given but which states are positions,
angles and velocities. Where the form fits, it extrapolates as no kernel does.
"""
