"""`MPC`, with its goals, its reference and its forecast."""

from collections.abc import Mapping

import casadi
import numpy as np
from casadi import DM, MX, SX

from controllers.mpc.controller import MPC
from controllers.mpc.planners import Sampling
from controllers.mpc.symbolic import terms
from controllers.mpc.symbolic.limits import Margins
from controllers.mpc.symbolic.receding import Receding
from controllers.mpc.symbolic.targets import Aims
from controllers.mpc.terminal import CostToGo
from controllers.mpc.terms import GoalTerms
from mbrl.core.errors import Array, InputError
from mbrl.symbolic import functions as fn
from mbrl.symbolic.policies import Decision, translate
from mbrl.symbolic.registers import Memo, Registers
from mbrl.symbolic.series import Series
from mbrl.system.costs import QuadraticCost, SaturatingCost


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
            'C, which only goes downhill. Give it a smooth cost, and planner="auto" or "sqp".'
        )
    return _Controller(policy, registers).decision(observation, safe)


class _Controller(Receding[MPC]):
    def __init__(self, controller: MPC, registers: Registers) -> None:
        super().__init__(controller, registers)
        own, self._stages = self.own, self.limits.horizon + 1
        self._steps = own._lead + own.stride * np.arange(self._stages + 1)
        self._clock, self._goals, self._forecast = registers.add(0), None, None
        registers.write(self._clock, self._clock.before + 1)
        if type(own.cost) in (QuadraticCost, SaturatingCost):
            goals = {name: [goal] for name, goal in own._built_in().goal.items()} | own.reference
            self._names = [*goals]
            self._goals = self._series("reference", goals)
        unknown = {name: [np.nan] for name in own.spec.context}
        self._forecast = self._series("forecast", unknown | own.forecast)

    def _series(self, name: str, values: Mapping[str, object]) -> Series | None:
        return Series(name, values, self._steps[-1] + 1, self.registers) if values else None

    def foresee(self, guess: MX, memo: Memo) -> MX:
        guess, spec = super().foresee(guess, memo), self.own.spec
        if self._forecast is None:
            return guess
        forecast = memo.read(self._forecast.at(self._steps[1:-1]))
        for i, place in enumerate(spec.index(spec.context)):
            changes = casadi.diff(casadi.horzcat(guess[place, 0], forecast[i, :]), 1, 1)
            changes = casadi.if_else(changes == changes, changes, 0)
            if place in spec.space.angles:
                changes = casadi.remainder(changes, 2 * np.pi)
            guess[place, 1:] += casadi.cumsum(changes, 1)
        return guess

    def objective(self, guess: MX, margins: Margins, disturbance: MX, memo: Memo) -> terms.Objective:
        own, model, stages = self.own, self.model, self._stages
        if type(own.cost) not in (QuadraticCost, SaturatingCost):
            times = (memo.read(self._clock.before) + DM(self._steps[:-1]).T) * own.spec.dt
            return terms.own_objective(model, own.cost, times)
        cost, saturating = own._built_in(), isinstance(own.cost, SaturatingCost)
        aims, goals = Aims(model, cost, self._names, stages), MX(0, stages + 2)
        if self._goals:
            goals = memo.read(self._goals.at(self._steps))
            earlier = 2 * goals[:, 0] - goals[:, 1]  # the past isn't kept
            goals = casadi.horzcat(earlier, goals)
        targets, rest, outputs = aims.at(goals, guess, disturbance, memo)
        both = self.limits.admissible(casadi.horzcat(targets, rest), margins)
        weights = aims.own.weights
        given = casadi.vertcat(both[:, :-1], np.tile(weights[:, None], stages), outputs)
        stage = terms.Term(terms.goal_stage(model, saturating, aims.outputs), given)
        typical = GoalTerms(own._predictor, weights, weights, saturating, implied=aims.own.implied).typical
        if aims.outputs or not own.settings.terminal_cost:
            return terms.Objective(stage, typical)
        levels_off = saturating or own._predictor.space.select(weights, 0).any()
        to_go = CostToGo(weights / (1 + saturating), own._timing, typical if levels_off else np.inf)
        terminal = terms.terminal_term(model, to_go, both[:, -1], self.difference, memo)
        return terms.Objective(stage, typical, terminal)
