"""The learner: models what becomes of a grasp. The robot and its adversary both consult that.

Reference: Duan, Wang, Pinto, Kuo and Nikolaidis, "Robot Learning via Human Adversarial Games",
IROS 2019. The pretraining is that of Pinto and Gupta, ICRA 2016.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from controllers.grasping.adversaries import (
    ADVERSARIES,
    Adversary,
    drawn_push,
    persons_push,
    push_name,
)
from controllers.grasping.network import PUSHES, GraspNetwork
from controllers.grasping.policy import LIMITS, GraspPolicy, grasp_crops, image_of
from mbrl.core.devices import check_device, device_or_cpu
from mbrl.core.errors import Array, InputError, as_array, as_count, as_positive, check_names
from mbrl.core.storage import given
from mbrl.learner import Learner
from mbrl.learner.environment.spaces import action_space
from mbrl.learner.history import Trial
from mbrl.learner.teachers.window import Curves, Window, window_in
from mbrl.system.episode import Episode
from mbrl.vision.crops import relief

STEPS = 8  # of the optimiser, for each attempt
CHOICES = 4, 16, 64, 256  # a trial takes the best of this many grasps, so it often explores


class GraspLearner(Learner, kind="GraspLearner"):
    """Learns where to grasp what it sees, so that it is lifted and can't be pushed out of the hand.

    A trial is one attempt. Its reward is 1 for a lift, less α if the adversary's push then frees
    the object. A loop of your own gives `add` episodes like those of mbrl/Grasping-v0.

    Args:
        adversary: "none", "random", "learned", or "person" at an `mbrl.Window`. Or a function from
            the observation and the grasp to a name in `PUSHES`. Or a recorded run's `pushes`.
        alpha: α, from 0 to 1.
        pretraining: the first attempts, which are random grasps that label themselves by whether
            they lift. Nobody pushes in them.
        sees: the key of the observation's image: square, from above, with a plain background.
        opening: the gripper's, as a share of the image's side.
        device: where the networks run.
    """

    def __init__(
        self,
        adversary: str | Sequence[str] | Adversary = "learned",
        *,
        alpha: float = 1.0,
        pretraining: int = 100,
        sees: str = "height",
        opening: float = 1 / 3,
        device: str = "cpu",
        seed: int = 0,
    ) -> None:
        super().__init__(seed)
        if isinstance(adversary, str):
            check_names("adversary", [adversary], ADVERSARIES)
        elif not callable(adversary):
            check_names("the pushes", filter(None, adversary := list(adversary)), PUSHES)
        self.adversary, self.sees = adversary, sees
        self.alpha = as_positive("alpha", alpha, or_zero=True)
        self.pretraining = as_count("pretraining", pretraining, 0)
        self.opening = as_positive("opening", opening)
        if alpha > 1:
            raise InputError(f"alpha can be at most 1, not {alpha}: missing would beat lifting.")
        if opening > 1:
            raise InputError(f"opening is a share of the image's side, so it can't be {opening}.")
        self.device = check_device(device, torch.float32)
        self.network = GraspNetwork.untrained(self._rng("network"))
        self._crops: list[Tensor] = []  # they follow from the episodes, so they aren't saved
        self._window: Window | None = None

    @classmethod
    def from_env(cls, env: gym.Env, **settings: Any) -> Self:
        """It sees the observation's "height" or "depth", or else its "image"."""
        parts = getattr(env.observation_space, "spaces", ())
        sees = next((key for key in ("height", "depth") if key in parts), "image")
        learner = cls(sees=settings.pop("sees", sees), **settings)
        learner._check_spaces(env)
        return learner

    @property
    def pushes(self) -> list[str]:
        """Each attempt's push, or "". Given as the adversary, they replay the run."""
        return [push_name(e.actions[1, 3:]) if len(e) > 1 else "" for e in self.episodes]

    def curves(self) -> Curves:
        """For each attempt: whether it lifted, and whether a push freed it (NaN if none came)."""
        attempts = [trial.details for trial in self.history]
        return {
            "lifted": [attempt["lifted"] for attempt in attempts],
            "lost when pushed": [a["lost"] if a["pushed"] else np.nan for a in attempts],
        }

    def state(self) -> dict[str, Any]:
        names = "adversary", "alpha", "pretraining", "sees", "opening", "device"
        settings = {name: getattr(self, name) for name in names}
        if callable(self.adversary):
            settings["adversary"] = given("adversary", self.adversary)
        state = self._state(settings, "network")
        state["learned"]["episodes"] = [
            [e.observations[self.sees][0], e.actions, e.rewards, e.terminated]
            for e in self.episodes
        ]
        return state

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Self:
        state["settings"]["device"] = device_or_cpu(state["settings"]["device"])
        learner = super().restore(state)
        learner.episodes = [learner._attempt(*parts) for parts in state["learned"]["episodes"]]
        return learner

    def _solution(self) -> GraspNetwork:
        return self.network

    def _policy_of(self, solution: GraspNetwork) -> GraspPolicy:
        return GraspPolicy(solution, self.sees, self.opening, self.alpha, device=self.device)

    def _supersede(self, former: Any, trial: Trial) -> None:
        """One attempt can't rank two policies, so only the newest is kept."""

    def _explore(self, policy: Any) -> GraspPolicy:
        policy = replace(policy, seed=self._seed("grasp"))
        if len(self.history) < self.pretraining:
            return replace(policy, rounds=(1,))
        choices = int(self._rng("choices").choice(CHOICES))
        return replace(policy, rounds=(choices,), adversary=self._next_adversary())

    def _next_adversary(self) -> Adversary | None:
        adversary, network, seed = self.adversary, self.network, self._seed("push")
        if callable(adversary):
            return adversary
        if isinstance(adversary, list):
            recorded = adversary[len(self.history) :] or [""]
            return lambda *_: recorded[0]
        if adversary == "none":
            return None
        if adversary == "person":
            return lambda *_: persons_push(self._window)
        if adversary == "random":
            return lambda *_: drawn_push(np.ones(len(PUSHES)), seed)
        return lambda seen, grasp: drawn_push(
            network.chances(self._crop(seen[self.sees], grasp))[0, 1:], seed
        )

    def _check_env(self, env: gym.Env) -> None:
        self._check_spaces(env)
        if self.adversary == "person":
            self._window = window_in(env)
            self._window.plot(self.curves())

    def _check_spaces(self, env: gym.Env) -> None:
        parts = getattr(env.observation_space, "spaces", ())
        if action_space(env).shape != (len(LIMITS),) or not all(
            key in parts for key in (self.sees, "held")
        ):
            raise InputError(
                f"A grasping environment observes a dict with {self.sees!r} and 'held', and takes "
                f"the actions {', '.join(LIMITS)}, as mbrl/Grasping-v0 does."
            )

    def _assess(self, episode: Episode, trial: Trial) -> None:
        if len(episode) > 2 or episode.actions.shape[1] != len(LIMITS) or episode.rewards is None:
            raise InputError(
                f"An attempt is a grasp and at most one push, with the actions {', '.join(LIMITS)}"
                ". Its rewards are 1 for a lift, and then −1 if the object is lost."
            )
        relief(as_array("An attempt's image", image_of(episode.observations, self.sees)[0]))
        lifted = float(episode.rewards[0] > 0)
        pushed = lifted * float(episode.actions[1:, 3:].any())
        lost = lifted * float((episode.rewards[1:] < 0).any())
        trial.details |= {"lifted": lifted, "pushed": pushed, "lost": lost}
        trial.cost, trial.worked = self.alpha * lost - lifted, lifted > lost

    def _keep(self, episode: Episode) -> Episode:
        shown = relief(episode.observations[self.sees][0]).numpy()[..., None]
        image = np.rint(255 * shown / (shown.max() or 1)).astype(np.uint8)
        return self._attempt(image, episode.actions, episode.rewards, episode.terminated)

    def _attempt(self, image: np.ndarray, actions: Array, *rest: Any) -> Episode:
        """An episode that holds its image once."""
        episode = Episode({self.sees: np.zeros(len(actions) + 1)}, actions, *rest)
        episode.observations[self.sees] = np.broadcast_to(image, (len(actions) + 1, *image.shape))
        return episode

    def _crop(self, image: Any, grasp: Array) -> Tensor:
        return grasp_crops(relief(image).to(self.device), grasp[None], self.opening)

    def _improve(self, rng: np.random.Generator) -> None:
        for episode in self.episodes[len(self._crops) :]:
            self._crops += [self._crop(episode.observations[self.sees][0], episode.actions[0, :3])]
        curves, tried = self.curves(), np.array(self.pushes)[:, None] == np.array([*PUSHES])
        lifted, lost = np.array([*curves.values()])[..., None]
        labels = np.hstack([lifted, np.where(tried, lost, np.nan)])
        steps = STEPS * max(len(labels) - self._learned_from, 1)
        self.network = self.network.trained(torch.cat(self._crops), labels, steps, rng)
        if self._window is not None:
            self._window.plot(curves)
