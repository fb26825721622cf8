"""`MPC`, with its goals, its reference and its forecast."""

import copy
from collections.abc import Mapping
from dataclasses import replace

import casadi
import numpy as np
from casadi import DM, MX, SX

from controllers.mpc.controller import MPC
from controllers.mpc.planners import COLD, Sampling
from controllers.mpc.receding import JUMP
from controllers.mpc.symbolic import terms
from controllers.mpc.symbolic.limits import Margins
from controllers.mpc.symbolic.receding import SymbolicHorizon
from controllers.mpc.symbolic.targets import SymbolicTargets
from controllers.mpc.symbolic.task import Budget
from controllers.mpc.terminal import CostToGo
from controllers.mpc.value_mpc import ValueMPC
from mbrl.core.errors import Array, InputError
from mbrl.symbolic import functions as fn
from mbrl.symbolic.policies import Decision, translate
from mbrl.symbolic.registers import Registers, Subroutine
from mbrl.symbolic.series import Series

AT_REST = 0.2  # of an angle's or a speed's scale


@translate.register
def _mpc(policy: MPC, observation: SX, registers: Registers, safe: Array) -> Decision:
    if type(policy) is not MPC:
        raise InputError(
            f"A {type(policy).__name__} can't be exported as C, since it learns as it goes. "
            "Export the learner's `policy`."
        )
    if policy._make_planner is Sampling:
        raise InputError(
            'MPC with planner="sampling", or with a cost that has no slope, can\'t be exported as '
            'C, whose solver needs gradients. Give it a smooth cost, and planner="auto" or "sqp".'
        )
    return _Controller(policy, registers).decision(observation, safe)


@translate.register
def _value_mpc(policy: ValueMPC, *_: object) -> Decision:
    raise InputError(
        "MPC with a learned value plans by sampling, so it can't be exported as C. Export a policy "
        "that PILCO has learned, or an MPC with a smooth cost on the learner's `model`."
    )


class _Controller(SymbolicHorizon[MPC]):
    budget = Budget(1, 1e-3, 1e-6)  # the real-time iteration (Diehl, Bock and Schlöder, 2005)

    def __init__(self, controller: MPC, registers: Registers) -> None:
        super().__init__(controller, registers)
        own, self._stages = self.own, self.limits.horizon + 1
        self._steps = own._lead + own.stride * np.arange(self._stages + 1)
        self._clock, self._goals, self._names = registers.add(0), None, list[str]()
        registers.write(self._clock, self._clock.before + 1)
        if own._has_goal:
            goals = {name: [goal] for name, goal in own._built_in().goal.items()} | own.reference
            self._names = [*goals]
            self._goals = self._series("reference", goals)
        unknown = {name: [np.nan] for name in own.spec.context}
        self._forecast = self._series("forecast", unknown | own.forecast)

    def _series(self, name: str, values: Mapping[str, object]) -> Series | None:
        return Series(name, values, self._steps[-1] + 1, self.registers) if values else None

    def stored_guess(self, state: MX, fresh: MX, routine: Subroutine) -> tuple[MX, Array] | None:
        """In place of sampled restarts: Python's plan from rest, with the angles opposite the goal.

        There a cost has no slope to follow. It serves once in a horizon, while those goals stay.
        """
        own, n = self.own, self.own.spec.n_states
        angles = [name for name in own.spec.angles if name in self._names]
        if not angles or self._goals is None or {*angles} & {*own.reference}:
            return None
        start = own._built_in().target[:n] + np.pi * np.isin(own.spec.states, angles)
        planner = copy.copy(own)
        planner.reset()
        task = planner._task(own.memory.at_rest(start), np.inf)
        result = planner._planner(replace(task, spare=0))
        if not result.ok:
            return None
        plan = task.refine(result.x, COLD).x.reshape(task.guess.shape)
        fast = np.isin(own.spec.states, [*own.spec.angles, *own.spec.velocities.values()])
        miss = casadi.fabs(self.difference(state, plan[0, : self.model.size])[:n])
        places = [self._goals.names.index(name) for name in angles]
        goals = routine.read(self._goals.at(self._steps[-1:])[places, 0])
        stays = casadi.cos(goals - own._built_in().target[own.spec.index(angles)]) > np.cos(AT_REST)
        wait = routine.add(0)
        near = miss < np.where(fast, AT_REST, JUMP) * self.model.scale[:n]
        applies = fn.every(casadi.vertcat(near, stays, casadi.logic_or(fresh, wait.value <= 0)))
        wait.value = casadi.if_else(casadi.logic_or(applies, fresh), own.horizon, wait.value - 1)
        return applies, plan

    def apply_forecast(self, guess: MX, routine: Subroutine) -> MX:
        guess, spec = super().apply_forecast(guess, routine), self.own.spec
        if self._forecast is None:
            return guess
        forecast = routine.read(self._forecast.at(self._steps[1:-1]))
        for i, place in enumerate(spec.index(spec.context)):
            changes = casadi.diff(casadi.horzcat(guess[place, 0], forecast[i, :]), 1, 1)
            changes = casadi.if_else(changes == changes, changes, 0)
            if place in spec.space.angles:
                changes = casadi.remainder(changes, 2 * np.pi)
            guess[place, 1:] += casadi.cumsum(changes, 1)
        return guess

    def objective(
        self, guess: MX, margins: Margins, disturbance: MX, routine: Subroutine
    ) -> terms.Objective:
        own, model, stages = self.own, self.model, self._stages
        if not own._has_goal:
            times = (routine.read(self._clock.before) + DM(self._steps[:-1]).T) * own.spec.dt
            return terms.own_objective(model, own.cost, times)
        goals_of, goals = (
            SymbolicTargets(model, own._built_in(), self._names, stages),
            MX(0, stages + 2),
        )
        if self._goals:
            goals = routine.read(self._goals.at(self._steps))
            earlier = 2 * goals[:, 0] - goals[:, 1]  # the past isn't kept
            goals = casadi.horzcat(earlier, goals)
        targets, rest, outputs = goals_of.at(goals, guess, disturbance, routine)
        both = self.limits.admissible(casadi.horzcat(targets, rest), margins)
        weights = goals_of.own.weights
        given = casadi.vertcat(both[:, :-1], np.tile(weights[:, None], stages), outputs)
        stage = terms.Term(
            terms.goal_stage(model, goals_of.own.saturating, goals_of.outputs), given
        )
        if goals_of.outputs or not own.settings.terminal_cost:
            return terms.Objective(stage, goals_of.own.typical)
        to_go = CostToGo(own._predictor, goals_of.own, own._timing)
        terminal = terms.terminal_term(model, to_go, both[:, -1], self.difference, routine)
        return terms.Objective(stage, goals_of.own.typical, terminal)
