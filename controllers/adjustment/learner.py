"""The policy-adjustment learner (after Gamboa Higuera, Meger and Dudek, ICRA 2017)."""

import copy
import warnings
from collections.abc import Collection, Sequence
from typing import Any, Self

import numpy as np

from controllers.adjustment.allocation import Allocation
from controllers.adjustment.closed_loop import CHANCE, in_tube, no_worse, tracking_loss
from controllers.adjustment.conversion import Conversion
from controllers.adjustment.exploration import LATER, default_noise, probing_noise
from controllers.adjustment.feasibility import POOR, Feasibility
from controllers.adjustment.labels import Labels
from controllers.adjustment.models import (
    before_tumbling,
    fit_forward,
    fit_inverse,
    unexplained_share,
    unidentified,
)
from controllers.adjustment.policy import AdjustedPolicy, Correction
from controllers.adjustment.reference import ReferenceModel
from controllers.adjustment.search import CostSearch
from controllers.adjustment.source import Source
from controllers.adjustment.tracking import terminal_cost, tracking_costs
from mbrl.core.errors import Array, InputError, as_positive
from mbrl.core.storage import given
from mbrl.learner import Learner
from mbrl.learner.history import Trial
from mbrl.learner.state_learner import StateLearner
from mbrl.models.base import Regressor
from mbrl.models.dynamics import Dynamics
from mbrl.models.inverse import InverseDynamics, transitions
from mbrl.models.response import Response
from mbrl.models.selection.excitation import check_excitation
from mbrl.policies.base import Policy
from mbrl.policies.function import FunctionPolicy
from mbrl.policies.network import NetworkPolicy
from mbrl.rollout.closed_loop import simulate_policy
from mbrl.system.costs import Cost, check_cost
from mbrl.system.episode import Episode, as_episodes
from mbrl.system.memory import Memory
from mbrl.system.spec import SystemSpec

PATIENCE = 3  # [trials] spent on looking for an action's effect


class PolicyAdjustment(StateLearner, kind="PolicyAdjustment"):
    """Makes the target move as `source_policy` moved its own robot in `source_episodes`.

    Args:
        target_spec: its states and `dt` are the source's too. Its actions may differ in limits,
            units, signs and number.
        source_policy: any callable from an observation to an action, or a Stable-Baselines3 model.
        cost: lets the policy leave the source's paths, where they are infeasible or dear.
        exploration: the noise in the first trial, as a share of half of each action's range: 0.1,
            or 0.3 with another number of actuators. A free body's m actions get 0.1 √m, up to 0.4.
            Later trials have a fifth of it.
        imitation: with a cost, the price of a step far from the source's paths, as a share of the
            cost of a bad step.
        regressor: for the target's models, such as an `Ensemble`. By default they are a mechanism,
            or GPs with a `MechanicalKernel`.
        source_model: a free body's fitted `Dynamics`. By default it is the one that the source
            policy was learned on, or else a fit to the source episodes.

    Attributes:
        adjusted: the source policy with its correction. It is `policy` until a search beats it.
        inverse: the target's `InverseDynamics`, as last fitted. A free body needs none.
        feasibility: how much of the source's motion the target can reproduce.
    """

    _reference: ReferenceModel | None = None  # for a free body

    def __init__(
        self,
        target_spec: SystemSpec,
        source_policy: Any,
        source_episodes: Episode | Sequence[Episode],
        cost: Cost | None = None,
        seed: int = 0,
        *,
        exploration: float | None = None,
        imitation: float = 0.1,
        regressor: Regressor | None = None,
        source_model: Dynamics | None = None,
    ) -> None:
        super().__init__(target_spec, cost, seed)
        if cost is not None:
            check_cost(cost, target_spec)
        Dynamics(target_spec, regressor)  # it checks the regressor, before a trial is spent
        self.regressor = regressor
        self.source = Source.read(target_spec, source_policy, source_episodes)
        if target_spec.body:
            self._reference = ReferenceModel.of(self.source, source_model)
        elif source_model is not None:
            raise InputError("Only a free body's adjustment takes a source_model.")
        exploration = (
            default_noise(target_spec, self.source) if exploration is None else exploration
        )
        self.exploration = as_positive("exploration", exploration, or_zero=True)
        self.imitation = as_positive("imitation", imitation, or_zero=True)
        self.adjusted = self._unadjusted()
        self.inverse: InverseDynamics | None = None
        self.feasibility: Feasibility | None = None
        self._searched: NetworkPolicy | None = None
        self._forward: Dynamics | None = None
        self._first_adjusted: int | None = None  # the place in `episodes` of the first such trial

    @property
    def _has_adjusted(self) -> bool:
        return self.feasibility is not None

    def _solution(self) -> Policy | None:
        return self._searched or (self.adjusted if self._has_adjusted else None)

    def _policy_of(self, solution: Policy | None) -> Policy:
        """Until the first `improve`, this is the source policy inside the target's limits."""
        if solution is None:
            return self._unadjusted()
        if isinstance(solution, AdjustedPolicy):
            return solution.replace()
        return copy.deepcopy(solution)

    def _explore(self, policy: Policy) -> Policy:
        if self._forward is not None and self.spec.state_limits:
            known = [*self.source.episodes, *as_episodes(self.episodes, self.spec)]
            policy = in_tube(policy, self._forward, known, self._rng("tube"))
        # After a failure, the policy runs as it is: the next is then not the noise's doing.
        if self._searched is not None or self._terminal_cost(1) is not None:
            return self._guarded(policy)
        # While the actions' effect is unknown, each trial tries twice as hard as the last.
        share = LATER if self._has_adjusted else 2 ** min(self._learned_from, 2)
        noise = share * self.exploration
        probe = None if self.episodes else probing_noise(self.spec, self.source, self._guess())
        if noise and probe is not None:
            alone = FunctionPolicy(self.spec, None)
            return self._guarded(alone, max(self.exploration, probe), guided=False)
        return self._guarded(policy, noise)

    def _responses(self, names: Collection[str]) -> dict[str, Response]:
        """A body's motors push together, so only a model shows each: at first, the source's."""
        found, known = super()._responses(names), {}
        if self._reference and self._forward:
            known = self._forward.fitted.responses
        elif self._reference and names and self._guess().is_identity:
            known = self._reference.responses(self.source, self.spec)
        return found | {name: known[name] for name in names if name in known}

    def _supersede(self, former: Any, trial: Trial) -> None:
        if self._source_had_an_easy_start(former):
            self._release(
                trial, "The source policy worked from this start, but the model doubts others."
            )
        super()._supersede(former, trial)

    def _source_had_an_easy_start(self, former: Any) -> bool:
        """Whether the unadjusted policy is the kept one only because it had an easy start.

        The model must bear that success out, and expect clearly less from the source's starts.
        """
        best, model = self._incumbent, self._forward
        if not (best and model) or [*self._earlier, former][best.version] is not None:
            return False
        real, plain = self.episodes[best.trial - 1], self._unadjusted()
        expected = simulate_policy(model, plain, real.observations[0], len(real))
        outcome, paths = self._outcome(expected, best.trial), self.source.episodes
        if not (outcome and outcome.worked and self.feasibility and self.feasibility.ok):
            return False
        old, new = (tracking_loss(p, model, paths) for p in (plain, self.candidate))
        return new < old - CHANCE

    def _judged_costs(self, episode: Episode, trial: int) -> Array | None:
        if self.cost is None:
            return tracking_costs(self.spec, self.source.episodes, episode)
        return self._step_costs(episode, trial)

    def _cost_range(self, episodes: Sequence[Episode]) -> tuple[float, float | None]:
        return (0.0, 1.0) if self.cost is None else super()._cost_range(episodes)

    def _simulate(self, policy: Policy, start: Array, steps: int, trial: int) -> Episode | None:
        return simulate_policy(self._forward, policy, start, steps) if self._forward else None

    def _improve(self, rng: np.random.Generator) -> None:
        spec, episodes = self.spec, as_episodes(self.episodes, self.spec)
        self._check_source(episodes[-1])
        episodes = [before_tumbling(spec, episode) for episode in episodes]
        states, actions, _ = transitions(episodes)
        try:
            check_excitation(spec, states, actions, "Add an episode run with `learner.explorer`.")
        except InputError:
            self._learned_from = len(self.history)  # so that `learn` goes on to a new trial
            raise
        forward = fit_forward(spec, episodes, self.regressor)
        unexplained = unexplained_share(forward, episodes)
        names = ", ".join(hidden := unidentified(forward, episodes))
        if hidden and spec.body and unexplained <= POOR and 2 * len(hidden) <= spec.n_actions:
            self.history[-1].remark(f"No effect of {names} shows, so the other actions stand in.")
        elif hidden:
            self._warn(
                f"Too little excitation to identify the effect of {names}: it is lost in the "
                "noise. Run another trial with `learner.explorer`, which explores more."
                if unexplained <= POOR
                else f"The model explains little of the target's motion, and finds no effect of "
                f"{names}. Check the motor, and whether its delay is very long. Otherwise more "
                f"excitation may show what {names} does: run another trial with `learner.explorer`."
            )
            if len(episodes) < PATIENCE:  # after that, it may truly have none
                return

        inverse, adjusted, feasibility = self._adjust(forward, episodes, unexplained)
        searched = self._search(forward, adjusted, feasibility, episodes, rng)

        if forward.delay and forward.delay != (self._forward and self._forward.delay):
            self.history[-1].remark(f"Actions arrive {forward.delay * spec.dt:g} s late.")
        self.inverse, self.feasibility, self._forward = inverse, feasibility, forward
        self.adjusted, self._searched = adjusted, searched
        self._first_adjusted = self._first_adjusted or len(episodes)
        if not (feasibility.ok or feasibility.out_of_reach):
            self._warn(str(feasibility))
            return
        self.history[-1].details["infeasible_share"] = feasibility.infeasible
        if not feasibility.ok and self.cost is None:
            self._warn(f"{feasibility} Give a `cost`, to say what matters on other paths.")
        elif not feasibility.ok:
            self.history[-1].remark(f"{feasibility} The policy follows the cost instead.")

    def _adjust(
        self, model: Dynamics, episodes: Sequence[Episode], unexplained: float
    ) -> tuple[InverseDynamics | None, AdjustedPolicy, Feasibility]:
        if self._reference is not None:
            allocation = Allocation.of(model, self._reference, episodes)
            adjusted = AdjustedPolicy.allocating(model, self.source, self._guess(), allocation)
            return None, adjusted, Feasibility.of_body(model, adjusted, unexplained)
        inverse = fit_inverse(model, episodes, self.regressor)
        labels = Labels.of(self.source.episodes, inverse, model)
        conversion = self._guess().refitted(labels)
        correction = Correction.fit(labels, conversion, self.source, episodes)
        adjusted = no_worse(AdjustedPolicy.on(model, self.source, conversion, correction), model)
        return inverse, adjusted, Feasibility.judge(model, labels, unexplained)

    def _search(
        self,
        model: Dynamics,
        adjusted: AdjustedPolicy,
        feasibility: Feasibility,
        episodes: Sequence[Episode],
        rng: np.random.Generator,
    ) -> NetworkPolicy | None:
        """A policy that does the job better than `adjusted`, if one is called for and found."""
        feasible = not feasibility.out_of_reach
        chances = 0 if self._searched else 2 if feasible else 1
        cost = self._terminal_cost(chances) if self.cost is None else self.cost
        # Feasible paths get a trial first: it is the best guess, and shows the model the way.
        if cost is None or (feasible and not self._has_adjusted):
            return None
        search = CostSearch(model, adjusted, cost, self.imitation, episodes, rng)
        on_track = feasible and search.kept_up(episodes[-1])
        policy = search.find(self._searched, replan=not on_track)
        if feasible and self._searched is None and not search.is_worthwhile(policy):
            return None
        if self.cost is None:
            self.history[-1].remark(
                "Trials missed the source's final state, so a search now aims for it."
            )
        return policy

    def _terminal_cost(self, failures: int) -> Cost | None:
        """A cost round the source's final state, once this many adjusted trials in a row failed."""
        count, first = len(self.episodes), self._first_adjusted
        if failures > (0 if first is None else count - first):
            return None
        outcomes = (self._outcome(self.episodes[i], i + 1) for i in range(count - failures, count))
        if any(outcome and outcome.worked for outcome in outcomes):
            return None
        episodes = as_episodes(self.episodes, self.spec)
        return terminal_cost(self.spec, self.source.episodes, episodes)

    def _unadjusted(self) -> AdjustedPolicy:
        return AdjustedPolicy(Memory(self.spec), self.source, self._guess(), None)

    def _guess(self) -> Conversion:
        sent = transitions(self.source.episodes)[1]
        return Conversion.guess(self.spec.actuators, self.source.spec.actuators, sent)

    def _check_source(self, episode: Episode) -> None:
        if (broken := ~np.isfinite(self.source.replay([episode])).all(1)).any():
            self._warn(
                f"The source policy returns NaN or an infinity in {broken.sum()} states of the "
                f"last trial, first {episode.observations[broken.argmax()].round(4).tolist()}. "
                "There the target gets the safe action."
            )

    def _warn(self, text: str) -> None:
        self.history[-1].remark(text)
        warnings.warn(text, stacklevel=4)

    def state(self) -> dict[str, Any]:
        settings = {
            "spec": self.spec,
            "cost": given("cost", self.cost),
            "exploration": self.exploration,
            "imitation": self.imitation,
            "regressor": given("regressor", self.regressor),
        }
        learned = "adjusted", "inverse", "feasibility", "_searched", "_forward", "_first_adjusted"
        body = ("source", "_reference") if self._reference else ()
        return self._state(settings, *learned, *body)

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Self:
        """Without the constructor, since the source was checked when the learner was made."""
        learner = cls.__new__(cls)
        Learner.__init__(learner, 0)
        vars(learner).update(state["settings"] | state["learned"])
        vars(learner).setdefault("source", learner.adjusted.source.fresh())
        return learner
