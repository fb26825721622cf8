"""MPC and the safety filter in CasADi, for their export as C.

Each module here restates the one of its name beside this package, and takes every number from the
controller's own parts. A path is a matrix (w, H + 1) here, with a column for each stage.
"""

from controllers.mpc.symbolic import controller, safety  # noqa: F401  (they register their rules)
