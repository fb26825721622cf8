"""Equations of motion with unknown coefficients, their identification, and a Kalman filter on them.

    M(x) v̇ = forces(x, a) − dry · sign(v)
    lag · ȧ = dead_zone(saturation(u, `delay` steps late)) − a

v are the velocities in the state x, and a the outputs of the motors. Each folder holds one kind of
mechanism: its `Terms`, which give M and the forces, and a `Proposal` of where their fit begins.
Where the form fits, it extrapolates as no kernel does.
"""
