"""`RecedingHorizon`'s step. It solves at every control step, so it needs no `PlanTracker`."""

import copy
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Generic, TypeVar

import casadi
import numpy as np
from casadi import DM, MX, SX

from controllers.mpc.monitor import USUAL
from controllers.mpc.receding import JUMP, RecedingHorizon, shifted
from controllers.mpc.symbolic.limits import Margins, SymbolicLimits, reachable
from controllers.mpc.symbolic.monitor import SymbolicMonitor
from controllers.mpc.symbolic.predictor import SymbolicPredictor
from controllers.mpc.symbolic.task import Budget, Parameters, Solver
from controllers.mpc.symbolic.terms import Objective
from mbrl.core.errors import Array, InputError
from mbrl.policies.light import Code
from mbrl.symbolic import functions as fn
from mbrl.symbolic.policies import Decision, guarded
from mbrl.symbolic.registers import Caution, Register, Registers, Subroutine, is_finite

OFFSET = 0.01  # of an action's reach, in a fresh guess: at exactly 0 a thrust u |u| has no slope
FURTHEST = 1e6  # scales from the data, beyond which a state isn't worth a solve

Controller = TypeVar("Controller", bound=RecedingHorizon)


class SymbolicHorizon(ABC, Generic[Controller]):
    """Builds the step of `own`, which is a copy of a controller on its model's latest fit."""

    budget: ClassVar[Budget]

    def __init__(self, controller: Controller, registers: Registers) -> None:
        if not registers.solvers:
            raise InputError(
                f"A {type(controller).__name__} can't be exported in float, in which its solver "
                "fails now and then. Export it in double."
            )
        self.own = own = copy.copy(controller)
        own._adopt_fit()
        self.registers, self.model = registers, SymbolicPredictor(own._predictor)
        self._fine = self.model if own.stride == 1 else SymbolicPredictor(own._fine)
        self.limits = SymbolicLimits(self.model, own._limits)
        self._solver, space = Solver(self.model, self.limits, self.budget), own.memory.space
        self.difference = fn.traced("difference", space.difference, space.zero + 0.1, space.zero)

    @abstractmethod
    def objective(
        self, guess: MX, margins: Margins, disturbance: MX, routine: Subroutine
    ) -> Objective:
        """This solve's cost, for plans near `guess`."""

    def stored_guess(self, state: MX, fresh: MX, routine: Subroutine) -> tuple[MX, Array] | None:
        """When a plan that was made at export should be the guess, and that plan (H + 1, w)."""
        return None

    def apply_forecast(self, guess: MX, routine: Subroutine) -> MX:
        """`guess`, with the context that is expected."""
        for place in self.own.spec.index(self.own.spec.context):
            guess[place, 1:] = guess[place, 0]
        return guess

    def final_action(
        self, action: MX, trusted: MX, last: MX, followed: MX, routine: Subroutine
    ) -> MX:
        """The action to send, for a plan's first. The model may not be `trusted` here."""
        return action

    def decision(
        self, observation: SX, safe: Array, applied: Register | None = None, earlier: Any = Code.OK
    ) -> Decision:
        """A policy inside this one shares its `applied` action, and has an `earlier` code."""
        own, registers = self.own, self.registers
        applied = applied or registers.add(own.actuators.resting_action)
        began, followed = registers.add(own._rates.first is not None), registers.add(0)

        def act(state: SX, running: Registers) -> tuple[SX, Any]:
            routine = Subroutine(running)
            given = state, applied.before, began.before, followed.before
            state, last, has_begun, was_followed = map(routine.read, given)
            results = self._step(state, last, has_begun, was_followed, routine)
            action, left, *warnings = routine.run("plan", *results)
            for warning, holds in zip(Caution, warnings, strict=True):
                running.warn(warning, holds)
            return action, casadi.if_else(
                earlier == Code.OK, (left == 0) * Code.BAD_ACTION, earlier
            )

        decision = guarded(own, observation, registers, safe, act, applied)
        registers.write(began, 1)
        registers.write(followed, decision.code == Code.OK)
        return decision

    def _step(self, state: MX, last: MX, began: MX, followed: MX, routine: Subroutine) -> list[MX]:
        """The action, the steps that are left of its plan, and each `Caution`.

        `last` is the action that was sent, if one `began`. The last step may have been `followed`.
        """
        own, model, size = self.own, self.model, self.model.size
        path = routine.add(np.zeros((model.width, self.limits.horizon + 1)))
        before, sd = routine.add(np.zeros(size)), routine.add(np.zeros(own.spec.n_states))
        is_planned, left = routine.add(0), routine.add(0)

        state, middle = self.limits.in_turn(state), model.predictor.origin[:size]
        if attitude := [*own.spec.space.attitude]:
            state[attitude] *= 1 - 2 * (casadi.dot(state[attitude], path.value[attitude, 0]) < 0)
        monitor = SymbolicMonitor(own._monitor, self._fine, routine)
        monitor.update(
            followed, casadi.vertcat(before.value, last), state, sd.value, self.difference
        )
        before.value, path.value = state, self._shifted(path.value)

        plausible = fn.every(casadi.fabs(state - middle) < FURTHEST * model.scale[:size])
        start = casadi.if_else(plausible, state, middle)
        guess, fresh = self._guess(start, path.value, is_planned.value, routine)
        guess = self.apply_forecast(self._within_rates(guess, last, began), routine)
        found, sd.value = self._plan(
            guess, fresh, monitor, reachable(own._limits.rates, last, began), routine
        )
        is_planned.value = solved = casadi.logic_and(plausible, is_finite(found))
        path.set(found, solved)
        left.value = casadi.if_else(solved, own.horizon, casadi.fmax(left.value - 1, 0) * followed)

        troubles = [
            casadi.logic_or(
                self.limits.is_broken(fn.flat(state, last)), solved * self.limits.is_broken(found)
            ),
            self._fine.is_beyond_data(state, sd.value / own.stride),
            1 - solved,
        ]
        trusted = fn.every(
            casadi.vertcat(sum(troubles) == 0, monitor.model_error <= USUAL * sd.value)
        )
        action = self.final_action(path.value[size:, 0], trusted, last, followed, routine)
        return [fn.clip(action, *reachable(own._rates, last, began)), left.value, *troubles]

    def _plan(
        self,
        guess: MX,
        fresh: MX,
        monitor: SymbolicMonitor,
        first: tuple[MX, MX],
        routine: Subroutine,
    ) -> tuple[MX, MX]:
        """The path, and the model's epistemic sd (n,) at its start."""
        model, limits, horizon = self.model, self.limits, self.limits.horizon
        sd = model.epistemic_sd(guess[:, : horizon if limits.own.tightens else 1])
        linearised = model.linearise.map(horizon)(guess[:, :-1])
        margins = limits.margins(guess, linearised[1], casadi.fmax(sd, monitor.model_error))
        context = model.spec.index(model.spec.context)
        changes = fn.rows(guess[:, 1:] - guess[:, :-1], context)
        drift = DM(model.predictor.enter[:, context]) @ changes + monitor.disturbance
        objective = self.objective(guess, margins, monitor.disturbance, routine)
        given = Parameters(guess, fresh, linearised, drift, margins, first)
        return self._solver.solve(objective, given), sd[:, 0]

    def _shifted(self, path: MX) -> MX:
        """`path`, a control step later. Its last stage's own action moves nothing, and stays."""
        size, stages = self.model.size, path.shape[1]
        both = shifted(np.tile(np.eye(stages), 2), stages, 1 / self.own.stride)
        states, actions = (casadi.sparsify(DM(part.T)) for part in np.hsplit(both, 2))
        return casadi.densify(casadi.vertcat(path[:size, :] @ states, path[size:, :] @ actions))

    def _guess(self, state: MX, old: MX, is_planned: MX, routine: Subroutine) -> tuple[MX, MX]:
        """The `old` plan if it leads here, or else standing still; and whether it stands still."""
        model, size, n = self.model, self.model.size, self.own.spec.n_states
        miss = casadi.fabs(self.difference(state, old[:size, 0])[:n])
        fresh = 1 - fn.every(casadi.vertcat(is_planned, miss <= JUMP * model.scale[:n]))
        if stored_guess := self.stored_guess(state, fresh, routine):
            applies, plan = stored_guess
            old, fresh = casadi.if_else(applies, plan.T, old), fresh * (1 - applies)
        actuators = model.spec.actuators
        idle = actuators.clip(model.predictor.idle + OFFSET * actuators.reach)
        moved = MX(old)
        moved[:size, :] += state - old[:size, 0] - self.difference(state, old[:size, 0])  # turns
        still = casadi.repmat(casadi.vertcat(state, idle), 1, old.shape[1])
        guess = casadi.if_else(fresh, still, moved)
        guess[:size, 0] = state
        return guess, fresh

    def _within_rates(self, guess: MX, last: MX, known: MX) -> MX:
        rates, size, horizon = self.limits.own.rates, self.model.size, self.limits.horizon
        if len(rates.limited):
            m = len(rates.limits)
            obey = fn.small("obey", lambda a, b, k: fn.clip(b, *reachable(rates, a, k)), m, m, 1)
            known = casadi.horzcat(known, DM.ones(1, horizon - 1))
            guess[size:, :-1] = obey.mapaccum(horizon)(last, guess[size:, :-1], known)
        return guess
