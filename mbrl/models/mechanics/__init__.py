"""Lagrange's equations with unknown coefficients: a model for any small rigid mechanism.

    d/dt (M(q) q̇) − ∂/∂q (½ q̇ᵀ M(q) q̇ − V(q)) = F · (q, q̇, a, 1) − dry · sign(q̇)
    lag · ȧ = dead_zone(saturation(u, `delay` steps late)) − a

The inertia M and the potential V are short Fourier series in the angles. F holds springs, viscous
friction, and the gains and offsets of the motors, whose outputs are a. Nothing about the mechanism
is given but which states are positions, angles and velocities. Where the form fits, it extrapolates
as no kernel does.
"""
