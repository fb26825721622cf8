"""CasADi's fatrop and `sqpmethod` on the same GP mean, cost and limits as an `MPC`.

They are set up for speed. The GP and its Jacobian are written by hand for the whole horizon, so
that the compiler vectorises them. The whole solver is compiled, starts from its last solution and
multipliers, shifted by a stage, and is called through buffers. Slower on the cart-pole were exact
Hessians, the QP solver HPIPM, and compiling the problem's functions alone or nothing.
"""

import contextlib
import tempfile

import casadi
import numpy as np
from casadi import DM, MX, SX

HOME = casadi.__path__[0]
JIT = {
    "jit": True,
    "jit_cleanup": False,
    "compiler": "shell",
    "jit_options": {
        "flags": ["-O3", "-march=native", "-ffast-math", f"-I{HOME}/include"],
        "linker_flags": ["-lm", f"-L{HOME}", f"-Wl,-rpath,{HOME}", "-lfatrop", "-lblasfeo"],
        "cleanup": False,
    },
}
TOLERANCE, CONVERGED = 1e-3, 100  # as `MPC`'s; the most iterations


def linearised(model, rows):
    """The next states (n, H) after `rows` (w, H), and their Jacobians side by side (n, H w)."""
    step, row = model.transition(), SX.sym("row", rows.shape[0])
    gp = {name: value.numpy() for name, value in vars(step.function).items()}
    angles, stages = list(step.space.angles), rows.shape[1]
    features = casadi.vertcat(row, casadi.cos(row[angles]))
    features[angles] = casadi.sin(row[angles])
    features -= gp["origin"]
    inputs = casadi.Function("features", [row], [features]).map(stages)(rows)
    sums, symbols, values, slopes = [], [], [], []
    for o, weights in enumerate(gp["rbf_weights"][0]):
        centres, scale = gp["centres"][o, weights != 0], gp["inverse_lengthscale"][o]
        z = inputs * scale
        lifted = casadi.vertcat(z, DM.ones(1, stages), casadi.sum1(z**2))
        squares, ones = np.square(centres).sum(1), np.ones(len(centres))
        kernel = casadi.exp(DM(np.c_[centres, -squares / 2, -ones / 2]) @ lifted)
        sums.append(DM(np.c_[ones, centres, 0 * ones].T * weights[weights != 0]) @ kernel)
        symbols.append(own := SX.sym("sums", len(scale) + 2))
        values.append(gp["offset"][o] + casadi.dot(DM(gp["slopes"][0, o]), features) + own[0])
        slopes.append(gp["slopes"][0, o] + scale * (own[1:-1] - own[0] * scale * features))
    carry, effect = (casadi.sparsify(DM(part.numpy())) for part in (step.carry, step.effect))
    after = carry @ row + effect @ casadi.vertcat(*values)
    jacobian = carry + effect @ casadi.horzcat(*slopes).T @ casadi.jacobian(features, row)
    return [
        casadi.Function("stage", [row, *symbols], [part]).map(stages)(rows, *sums)
        for part in (after, jacobian)
    ]


def stage_costs(cost, rows, target):
    """A `QuadraticCost`'s total, its flat gradient, and its Gauss-Newton Hessian's diagonal."""
    row, goal = SX.sym("row", rows.shape[0]), SX.sym("goal", rows.shape[0])
    errors, angles = row - goal, list(cost.spec.space.angles)
    errors[angles] = 2 * casadi.sin(errors[angles] / 2)
    value, slopes = casadi.dot(DM(cost.weight), errors**2), casadi.jacobian(errors, row)
    parts = value, casadi.gradient(value, row), 2 * cost.weight * casadi.diag(slopes) ** 2
    values, gradient, curvature = (
        casadi.vec(casadi.Function("cost", [row, goal], [part]).map(rows.shape[1])(rows, target))
        for part in parts
    )
    return casadi.sum1(values), gradient, curvature


def compiled_solver(model, cost, horizon, solver, iterations):
    """Multiple shooting in the unknowns (x₀, u₀, x₁, …, x_H). The goal is a parameter."""
    n, m = model.spec.n_states, model.spec.n_actions
    x, p = MX.sym("x", count := horizon * (n + m) + n), MX.sym("p", n + m)
    rows = casadi.vertcat(x, DM.zeros(m)).reshape((n + m, -1))
    (after, jacobians), (f, grad, bend) = (
        linearised(model, rows[:, :-1]),
        stage_costs(cost, rows, p),
    )
    g, grad, hessian = casadi.vec(rows[:n, 1:] - after), grad[:count], casadi.diag(bend[:count])
    arrivals = casadi.sparsify(DM(np.kron(np.eye(horizon, horizon + 1, 1), np.eye(n, n + m))))
    jac = arrivals[:, :count] - casadi.diagcat(*casadi.horzsplit(jacobians, n + m), MX(0, n))
    inputs = {"x": x, "p": p, "lam_f": MX.sym("lam_f"), "lam_g": MX.sym("lam_g", g.numel())}

    def function(name, arguments, **outputs):
        symbols, names = [*inputs.values()][:arguments], [*inputs][:arguments]
        return casadi.Function(name, symbols, [*outputs.values()], names, [*outputs])

    options = dict.fromkeys(["print_time", "error_on_fail", "calc_lam_p"], False)
    if solver == "fatrop":
        lagrangian = inputs["lam_f"] * grad + jac.T @ inputs["lam_g"], inputs["lam_f"] * hessian
        own = [
            function("nlp_jac_g", 2, g=g, jac_g_x=jac),
            function("nlp_hess_l", 4, grad_gamma_x=lagrangian[0], hess_gamma_x_x=lagrangian[1]),
        ]
        options |= {"structure_detection": "auto", "equality": [True] * g.numel()}
        options["cache"] = {part.name(): part for part in own}
        options["fatrop"] = {"print_level": 0, "max_iter": iterations, "linsol_it_ref": False}
        options["fatrop"] |= dict.fromkeys(
            ["tolerance", "constr_viol_tol", "compl_inf_tol", "mu_init"], TOLERANCE
        )
    else:
        options |= dict.fromkeys(["print_header", "print_iteration", "print_status"], False)
        options |= {"min_iter": 1, "max_iter": iterations, "max_iter_ls": 5 * (iterations > 1)}
        options |= {"tol_pr": TOLERANCE, "tol_du": TOLERANCE, "beta": 0.4, "qpsol": "qrqp"}
        options["qpsol_options"] = {"max_iter": 50} | dict.fromkeys(
            ["print_header", "print_iter", "print_info", "error_on_fail"], False
        )
        options["jac_fg"] = function("nlp_jac_fg", 2, f=f, grad=grad, g=g, jac=jac)
        options["hess_lag"] = function("nlp_hess_l", 4, hessian=hessian)
    plan = casadi.nlpsol("plan", solver, {"x": x, "p": p, "f": f, "g": g}, options)
    given, names = plan.mx_in(), (plan.name_in(), plan.name_out())
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        return casadi.Function("whole", given, plan.call(given), *names, JIT)


class CasadiMPC:
    """For a GP without memory. Its state limits are hard.

    Args:
        solver: "fatrop" or "sqpmethod".
        iterations: the most from the last plan. An episode's first solve runs to convergence.
    """

    def __init__(self, model, cost, horizon, state_limits, solver, iterations=CONVERGED):
        spec, self.cost = model.spec, cost
        self._n, self._width = n, width = spec.n_states, len(cost.target)
        limits = [*(state_limits.get(s, (-np.inf, np.inf)) for s in spec.states)]
        low, high = np.resize([*limits, *spec.actions.values()], (horizon * width + n, 2)).T.copy()
        sizes = {"x": len(low), "lam_x": len(low), "lam_g": horizon * n}
        self._found = {name: np.zeros(size) for name, size in sizes.items()}
        self._given = {f"{name}0": np.zeros(size) for name, size in sizes.items()}
        self._given |= {"p": cost.target.copy(), "lbx": low, "ubx": high}
        self._given |= dict.fromkeys(["lbg", "ubg"], np.zeros(horizon * n))
        solvers = {
            most: self._bound(compiled_solver(model, cost, horizon, solver, most))
            for most in {CONVERGED, iterations}
        }
        self._cold, self._warm = solvers[CONVERGED], solvers[iterations]
        self.reset()

    def _bound(self, function):
        buffer, solve = function.buffer()
        for name, array in self._given.items():
            buffer.set_arg(function.index_in(name), array.data)
        for name, array in self._found.items():
            buffer.set_res(function.index_out(name), array.data)
        return solve, buffer

    def set_goal(self, goal):
        self._given["p"][:] = self.cost.with_goal(goal).target

    def reset(self):
        self._started = False

    def __call__(self, state):
        given, found, n, width = self._given, self._found, self._n, self._width
        if not self._started:
            given["x0"][:] = np.resize(np.pad(state, (0, width - n)), len(given["x0"]))
            given["lam_x0"][:] = given["lam_g0"][:] = 0
        given["x0"][:n] = given["lbx"][:n] = given["ubx"][:n] = state
        (self._warm if self._started else self._cold)[0]()
        self._started = np.isfinite(found["x"].sum())
        for name, stage in ("x", width), ("lam_x", width), ("lam_g", n):
            start = given[f"{name}0"]
            start[:-stage], start[-stage:] = found[name][stage:], found[name][-stage:]
        return found["x"][n:width].copy()
