"""Lagrange's equations for any small rigid mechanism.

    d/dt (M(q) q̇) − ∂/∂q (½ q̇ᵀ M(q) q̇ − V(q)) = F · (x, a, 1)

The inertia M and the potential V are short Fourier series in the angles. F holds springs, viscous
friction, and the gains and offsets of the motors. Nothing about the mechanism is given but which
states are positions, angles and velocities.
"""
