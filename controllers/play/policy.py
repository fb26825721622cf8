"""Recreating a goal image in a closed loop, and playing when there is none."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch

from controllers.play.actor_critic import EPISTEMIC_COST, GoalActorCritic
from mbrl.core.errors import Array, as_positive
from mbrl.optim.sampling import CrossEntropy
from mbrl.policies.base import NoDecision, Policy, Status
from mbrl.system.actuators import Actuators
from mbrl.vision.frames import as_frame, image_and_goal, is_blank
from mbrl.vision.objects.contact import OBJECT, OBJECT_STEP, ROBOT_STEP, Step
from mbrl.vision.objects.scene import Lost, Scene
from mbrl.vision.objects.segmentation import Segmenter

TOLERANCE = 0.2  # [object radii]
PATIENCE = 40  # [steps] without getting nearer, before it has stalled
REPEATS = 10  # equal frames in a row, before it stops trying
CURIOSITY = 20.0  # [steps] of exploration bonus for each radius of epistemic standard deviation

State = Literal["reached", "pushing", "stalled", "lost"]


@dataclass(frozen=True)
class PlayStatus(Status):
    """`ok` is false when stalled or lost. `reason` starts with the state.

    Attributes:
        distance: of the object that is furthest from its place, in object radii, if all are seen.
    """

    state: State = "pushing"
    distance: float | None = None


class PlayPolicy(Policy, kind="PlayPolicy"):
    """Pushes objects to where {"goal": ...} shows them. A new goal starts afresh.

    Attributes:
        tolerance: how near to its place an object must come, in object radii.
        refine: whether the forward model checks and improves the inverse model's actions.
    """

    status: PlayStatus

    def __init__(
        self,
        actuators: Actuators,
        segmenter: Segmenter | None,
        skill: GoalActorCritic | None,
        tolerance: float = TOLERANCE,
        refine: bool = True,
    ) -> None:
        super().__init__(actuators)
        self.segmenter, self.skill, self.refine = segmenter, skill, refine
        self.tolerance = as_positive("tolerance", tolerance)
        self.scene = Scene(segmenter, skill.model) if segmenter and skill else None
        self.reset()

    def reset(self) -> None:
        self.status = PlayStatus(reason="pushing")
        self._goal: np.ndarray | None = None
        self._held: Array | None = None
        self._steps = self._progressed = 0
        self._nearest, self._chosen, self._reached = np.inf, 0, False
        if self.scene:
            self.scene.reset()

    @torch.inference_mode()
    def decide(self, observation: Any) -> Array:
        image, goal = image_and_goal(observation)
        if not (self.scene and self.skill):
            raise NoDecision(_status("lost", "it hasn't yet seen enough pushes to learn from"))
        if self._goal is None or not np.array_equal(goal, self._goal):
            self.reset()
            self.scene.aim(goal)
            self._goal = np.array(goal)
        try:
            self.scene.see(image)
        except Lost as error:
            self.status = _status("lost", str(error))
            return self._stop()
        self._steps += 1
        self.status = self._judge(self.scene)
        if self._reached or self.scene.repeats >= REPEATS:
            return self._stop()
        skill, chosen, self._held = self.skill, [self._chosen], None
        state, place = self.scene.states[chosen], self.scene.goals[chosen]
        action = skill.actions(state, place)[0]
        if self.refine:
            action = self._search(state, lambda step: skill.q_values(step, place), action)
        if self.scene.repeats > 1:  # the model is wrong here, and would stay so
            noise = np.random.default_rng(self._steps).standard_normal(len(action))
            action = action + 0.15 * self.scene.repeats * skill.model.spread @ noise
        return self.actuators.middle + self.actuators.reach * action

    def applied(self, action: Array) -> None:
        if self.scene:
            self.scene.applied((action - self.actuators.middle) / self.actuators.reach)

    def state(self) -> dict[str, Any]:
        names = "actuators", "segmenter", "skill", "tolerance", "refine"
        return {name: getattr(self, name) for name in names}

    def _judge(self, scene: Scene) -> PlayStatus:
        """Also chooses the object to push: the furthest from its place, until it is there."""
        distances = np.abs(scene.states[:, OBJECT] - scene.goals)
        if self._steps == 1 or distances[self._chosen] < self.tolerance:
            self._chosen = int(distances.argmax())
        furthest = float(distances.max())
        self._reached = furthest < self.tolerance * (1.5 if self._reached else 1)  # against noise
        if self._reached or distances.sum() < self._nearest - self.tolerance:
            self._nearest = np.inf if self._reached else distances.sum()
            self._progressed = self._steps
        if self._reached and scene.missing:
            return _status("lost", "an object of the goal image is out of sight")
        if self._reached and np.abs(scene.states[:, OBJECT_STEP]).max() < self.tolerance:
            return _status("reached", distance=furthest)
        if scene.repeats >= REPEATS:
            return _status("stalled", "the frames repeat, as from a frozen camera", furthest)
        if self._steps - self._progressed >= PATIENCE:
            return _status("stalled", "the object gets no nearer", furthest)
        return _status("pushing", distance=None if scene.missing else furthest)

    def _search(
        self, state: np.ndarray, score: Callable[[Step], Array], start: Array, rounds: int = 2
    ) -> Array:
        """The action (m,) near `start` whose predicted step from `state` (1, 8) scores lowest."""
        assert self.skill
        model, limit = self.skill.model, np.ones(len(start))

        def objective(actions: Array) -> Array:
            return score(model.step(state.repeat(len(actions), 0), actions))

        search = CrossEntropy(samples=48, iterations=rounds, spread=0.6, seed=self._steps)
        return search.minimize(objective, start, (-limit, limit)).x

    def _stop(self) -> Array:
        """The safe action. But zero moves a robot that takes positions, so the model has a say."""
        assert self.scene and self.skill
        actuators, model = self.actuators, self.skill.model
        blind = self.scene.blind and actuators.has_safe_action
        if blind or actuators.stated_safe_action is not None or not len(self.scene.states):
            raise NoDecision(self.status)
        state = self.scene.states[[self._chosen]]
        found = self._search(state, _motion, model.action(state)[0], 3)
        safe = (actuators.resting_action - actuators.middle) / actuators.reach
        choices = np.array([found, found if self._held is None else self._held, safe])
        steps = model.step(state.repeat(3, 0), choices)
        steps.states[1, ROBOT_STEP] *= self._held is None  # or small errors would add up to a drift
        preferences = [0, 0.02, 0.15 if actuators.has_safe_action else -np.inf]
        best = np.argmin(_motion(steps) - preferences)
        if best == 2:
            raise NoDecision(self.status)
        self._held = choices[best]
        return actuators.middle + actuators.reach * choices[best]


class PlayExplorer(PlayPolicy, kind="Play"):
    """Pushes towards goals of its own, and prefers pushes on which the model's members disagree.

    With no skill, or nothing in sight, it moves at random. `reset` doesn't rewind the `seed`.
    """

    def __init__(
        self,
        actuators: Actuators,
        segmenter: Segmenter | None,
        skill: GoalActorCritic | None,
        seed: int,
    ) -> None:
        super().__init__(actuators, segmenter, skill)
        self.seed, self._rng = seed, np.random.default_rng(seed)
        self._memory = 0.5 if skill else self._rng.uniform(0.5, 0.95)  # for slow robots too
        self._noise, self._place = self._rng.standard_normal(len(actuators)), np.zeros(1, complex)

    @torch.inference_mode()
    def decide(self, observation: Any) -> Array:
        fresh = np.sqrt(1 - self._memory**2) * self._rng.standard_normal(len(self._noise))
        self._noise = self._memory * self._noise + fresh
        action, self.status = 0.7 * self._noise, _status("pushing")
        if is_blank(as_frame("The image", observation["image"])):
            raise NoDecision(_status("lost", "the image is blank or not finite"))
        if self.skill and self.scene:
            with suppress(Lost):
                self.scene.see(observation["image"])
                action = self._curious(self.skill, self.scene.states)
        return self.actuators.middle + self.actuators.reach * action

    def state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("actuators", "segmenter", "skill", "seed")}

    def _curious(self, skill: GoalActorCritic, states: np.ndarray) -> Array:
        state = states[[self.seed % len(states)]]
        if self._steps % 25 == 0 or abs(state[0, OBJECT] - self._place[0]) < self.tolerance:
            self._place = skill.sample_goals(state, self._rng)
        self._steps += 1

        def score(step: Step) -> Array:
            return skill.q_values(step, self._place) - (EPISTEMIC_COST + CURIOSITY) * step.epistemic

        action = self._search(state, score, skill.actions(state, self._place)[0], 1)
        return action + 0.3 * skill.model.spread @ self._noise


def _motion(step: Step) -> Array:
    return np.abs(step.states[:, [OBJECT_STEP, ROBOT_STEP]]) @ [1, 0.3] + step.noise


def _status(state: State, why: str = "", distance: float | None = None) -> PlayStatus:
    return PlayStatus(not why, f"{state}: {why}" if why else state, False, state, distance)
