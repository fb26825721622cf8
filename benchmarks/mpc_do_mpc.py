"""do-mpc on the same GP mean, cost and limits as an `MPC`."""

import warnings

import casadi
import numpy as np

from mbrl.symbolic import cost_function, dynamics_function

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # it lists the optional features that aren't installed
    import do_mpc


class DoMPC:
    """Its discrete model on scalar expressions, with IPOPT and warm starts."""

    def __init__(self, model, cost, horizon, state_limits):
        spec, self.cost, self.size = model.spec, cost, model.memory.size
        assert self.size == spec.n_states, "the comparison is for a model without memory"
        plant = do_mpc.model.Model("discrete", "SX")
        state = plant.set_variable("_x", "state", (spec.n_states, 1))
        action = plant.set_variable("_u", "action", (spec.n_actions, 1))
        target = plant.set_variable("_p", "target", (len(cost.target), 1))
        plant.set_rhs("state", dynamics_function(model).expand()(state, action))
        plant.setup()

        stage = cost_function(cost).expand()
        self.mpc = mpc = do_mpc.controller.MPC(plant)
        mpc.settings.n_horizon, mpc.settings.t_step = horizon, spec.dt
        mpc.settings.supress_ipopt_output()
        idle = casadi.DM.zeros(spec.n_actions)
        mpc.set_objective(lterm=stage(state, action, target), mterm=stage(state, idle, target))
        mpc.set_rterm(action=0.0)
        low, high = np.full((2, spec.n_states), np.inf) * [[-1], [1]]
        for name, limits in state_limits.items():
            low[spec.states.index(name)], high[spec.states.index(name)] = limits
        mpc.bounds["lower", "_x", "state"], mpc.bounds["upper", "_x", "state"] = low, high
        mpc.bounds["lower", "_u", "action"] = spec.actuators.low
        mpc.bounds["upper", "_u", "action"] = spec.actuators.high
        mpc.settings.use_terminal_bounds = True
        self._parameters = mpc.get_p_template(1)
        mpc.set_p_fun(self._goal)
        with warnings.catch_warnings(action="ignore"):  # of how it calls CasADi
            mpc.setup()
        self.reset()

    def _goal(self, _):
        self._parameters["_p", 0, "target"] = self.cost.target
        return self._parameters

    def set_goal(self, goal):
        self.cost = self.cost.with_goal(goal)

    def reset(self):
        self._started = False

    def __call__(self, state):
        if not self._started:
            self.mpc.x0, self._started = state, True
            self.mpc.set_initial_guess()
        return self.mpc.make_step(state[:, None]).ravel()
