"""The learner: explores for the feature dynamics, then learns from rewards what matters."""

import copy
import warnings
from collections.abc import Sequence
from typing import Any, Self

import gymnasium as gym
import numpy as np
import torch

from controllers.servoing import attention
from controllers.servoing.experience import Experience, summarise
from controllers.servoing.exploration import ExcitationPolicy, ServoExplorer, explore
from controllers.servoing.methods import METHODS
from controllers.servoing.policy import ServoPolicy
from controllers.servoing.weights import Box, Weights, as_box, window
from mbrl.core.errors import Array, InputError, as_count, check_names
from mbrl.core.progress import progress_bar, report, say
from mbrl.learner import Learner
from mbrl.learner.environment.spaces import action_space
from mbrl.learner.history import Trial
from mbrl.learner.outcome import Outcome
from mbrl.policies.base import Policy
from mbrl.system.actuators import Actuators, Limits, SafeAction
from mbrl.system.episode import Episode
from mbrl.vision.dynamics.filters import FeatureDynamics
from mbrl.vision.dynamics.flow import FlowDynamics
from mbrl.vision.features import Features
from mbrl.vision.frames import pack, shrink_episode, shrink_observation, unpack

IDENTIFICATION = 300  # [steps] that the first trials spend on the dynamics, if nothing else has
SAME = 0.75  # a box that has this share of its weight in common with the last one is no news
NOISE = 0.5  # in trials, as a share of a typical exploring step


class VisualServo(Learner, kind="VisualServo"):
    """Learns to move a camera until it sees a goal image, with no calibration and no gains.

    Call `learn_dynamics` first. The policy then works, with equal weights on the whole image.
    Where there is a reward, `learn` finds where to look and which features to weight.

    Args:
        actions: the limits of each action. They must be velocities or steps, not positions.
        features: a `Features`, or its `source`: a name or your own torch module.
        box: where the target is in the goal image: (left, top, right, bottom), as shares of it.
        safe_action: the action that stops the camera, if that isn't zero.
        method: "flow", the default, learns how points move. "aligned" learns filters on the feature
            maps instead, and "published" also has the paper's servo law and fitted Q-iteration.
        shared, kernel: whether the channels share those filters, and their side: True and 3 by
            default, and False and 5 in the paper. Giving either makes "aligned" the default.
        device: where the features are computed. By default a `Features` keeps its own, and any
            other is on the CPU.
    """

    def __init__(
        self,
        actions: Limits,
        features: Features | str | torch.nn.Module = "resnet18",
        *,
        box: Box | None = None,
        safe_action: SafeAction | None = None,
        method: str | None = None,
        shared: bool | None = None,
        kernel: int | None = None,
        device: str | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(seed)
        given = {"shared": shared, "kernel": kernel}
        filters: dict[str, Any] = {k: value for k, value in given.items() if value is not None}
        if method is None:
            method = "aligned" if filters else "flow"
        check_names("method", [method], METHODS)
        if filters and method == "flow":
            raise InputError(
                f'The method "flow" has no filters for {" and ".join(filters)} to set. '
                'Leave that out, or choose the method "aligned" or "published".'
            )
        self.method, self.actuators = method, Actuators(actions, safe_action)
        self.actuators.safe_action("A servo must stop when it is lost")
        self.box = None if box is None else as_box(box)
        if not isinstance(features, Features):
            features = Features(features, device=device or "cpu")
        elif device not in (None, features.device):
            features = copy.deepcopy(features).to(str(device))
        model = FlowDynamics if method == "flow" else FeatureDynamics
        self.dynamics = model(self.actuators, features, **filters)
        self._box_given, self._explored = box is not None, False
        self._weights: Weights | None = None
        self._excitation = ExcitationPolicy(self.actuators, self._seed("wander"))
        # By the episode's number. Both follow from the episodes, so they aren't saved.
        self._experiences: dict[int, Experience] = {}
        self._displacements: dict[int, Array] = {}

    @classmethod
    def from_env(cls, env: gym.Env, **settings: Any) -> Self:
        """Take the limits from the action space, and the names from the toolkit's own cameras."""
        space = action_space(env)
        numbered = [f"u{i}" for i in range(space.low.size)]
        names = getattr(env.unwrapped, "action_names", numbered)
        limits = zip(space.low.ravel().tolist(), space.high.ravel().tolist(), strict=True)
        return cls(dict(zip(names, limits, strict=True)), **settings)

    @property
    def policy(self) -> ServoPolicy:
        policy = super().policy
        assert isinstance(policy, ServoPolicy)
        return policy

    @property
    def explorer(self) -> Policy:
        return self._excitation if self._identifying else super().explorer

    def _solution(self) -> Weights | None:
        return self._weights

    def _policy_of(self, solution: Weights | None) -> ServoPolicy:
        weights = solution or self._prior(self.box if self._box_given else None)
        return ServoPolicy(self.dynamics.frozen(), weights, self.method)

    def _explore(self, policy: Policy) -> Policy:
        assert isinstance(policy, ServoPolicy)
        return ServoExplorer(policy, NOISE, self._seed("noise"))

    def _outcome(self, episode: Episode, trial: int) -> Outcome | None:
        if episode.rewards is None or self._identifying:
            return None
        rewarded = [e for e in (*self.episodes, episode) if e.rewards is not None]
        return Outcome.judge(rewarded, [-np.asarray(e.rewards) for e in rewarded])

    def learn_dynamics(
        self,
        source: gym.Env | Episode | Sequence[Episode],
        steps: int = 1000,
        *,
        progress: bool = True,
    ) -> Self:
        """Learn how the actions move the image. It needs no reward, and counts as no trial.

        Args:
            source: an environment, to explore for `steps` steps. Or recorded episodes, in which
                every action has been varied.
        """
        if isinstance(source, Episode | Sequence):
            batches: Any = [[source] if isinstance(source, Episode) else list(source)]
        else:
            self._check_env(source)
            rng = self._rng(f"dynamics {self.dynamics.steps}")
            batches = explore(source, self.actuators, as_count("steps", steps), rng)
        with progress_bar(progress):
            for episodes in batches:
                self.dynamics.update(episodes)
                self._explored, self._experiences = True, {}
            say(f"Feature dynamics: learned from {self.dynamics.steps} steps")
        if names := self.dynamics.unexplored:
            warnings.warn(
                f"{', '.join(names)} never moved, so the servo can't correct that motion. Learn "
                "from more steps: exploring first spends about 15 on each action in turn.",
                stacklevel=2,
            )
        return self

    def state(self) -> dict[str, Any]:
        settings = {
            "actions": self.actuators.limits,
            "features": "pixels",  # a stand-in: the real ones come back with the dynamics
            "safe_action": self.actuators.stated_safe_action,
            "method": self.method,
        }
        learned = "_box_given", "_explored", "_weights"
        state = self._state(settings, "dynamics", "box", "_excitation", *learned)
        state["learned"]["episodes"] = [pack(episode) for episode in self.episodes]
        return state

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Self:
        learner = super().restore(state)
        learner.episodes = [unpack(**packed) for packed in state["learned"]["episodes"]]
        return learner

    @property
    def _identifying(self) -> bool:
        return not self._explored and self.dynamics.steps < IDENTIFICATION

    def _prior(self, box: Array | None) -> Weights:
        penalties = np.full(len(self.actuators), METHODS[self.method].law.initial_penalty)
        return Weights.uniform(self.dynamics.pyramid, penalties, box)

    def _check_env(self, env: gym.Env) -> None:
        space, names = action_space(env), self.actuators.names
        if space.low.size != len(names):
            raise InputError(
                f"The environment takes actions of shape {space.shape}, but the servo has "
                f"{len(names)}: {', '.join(names)}. Correct the one or the other."
            )

    def _assess(self, episode: Episode, trial: Trial) -> None:
        self.dynamics.check([*self.episodes[:1], episode])
        trial.cost = None if episode.rewards is None else -float(episode.rewards.sum())

    def _record(self, observation: Any) -> Any:
        return shrink_observation(observation)

    def _keep(self, episode: Episode) -> Episode:
        return shrink_episode(episode)

    def _improve(self, rng: np.random.Generator) -> None:
        # Trials that follow a moving target would teach that actions change nothing.
        if self._learned_from < len(self.episodes) and self._identifying:
            dynamics = copy.copy(self.dynamics)
            dynamics.forget()  # the first trial alone is too short to show the camera's latency
            self.dynamics = dynamics.update(self.episodes)
            self._experiences, self._displacements = {}, {}
        rewarded = [i for i, e in enumerate(self.episodes) if e.rewards is not None]
        if not rewarded or not np.ptp(np.concatenate([self.episodes[i].rewards for i in rewarded])):
            self.history[-1].remark("No reward to learn from: the weights stay equal.")
            return
        method = METHODS[self.method]
        law, rewarded = method.law(self.dynamics), rewarded[-method.episodes :]
        box = self._find_box(rewarded) if method.finds_box and not self._box_given else self.box
        known = self._experiences if box is self.box else {}
        prior, experiences = self._prior(box), {}
        for done, i in enumerate(rewarded if method.weighs_whole_view or box is not None else []):
            report(f"Trial {len(self.history)}: weighing the features", done / len(rewarded))
            experiences[i] = known.get(i) or summarise(self.episodes[i], law, prior)
        self._weights = method.tune([*experiences.values()], law, prior, self._weights or prior)
        if box is not self.box:
            where = "the whole image" if box is None else f"the box {box.round(2).tolist()}"
            self.history[-1].remark(f"Now looking at {where}.")
        self.box, self._experiences = box, experiences

    def _find_box(self, rewarded: Sequence[int]) -> Array | None:
        """`self.box` itself, unless the episodes point to quite another."""
        report(f"Trial {len(self.history)}: finding where to look")
        for i in set(rewarded) - set(self._displacements):
            self._displacements[i] = attention.displacements(self.episodes[i], self.dynamics)
        box = attention.find_target([self._displacements[i] for i in rewarded])
        return self.box if self._overlap(box) > SAME else box

    def _overlap(self, box: Array | None) -> float:
        pyramid = self.dynamics.pyramid
        return float(np.minimum(window(pyramid, box), window(pyramid, self.box)).sum())
