"""The learner: finds what moves, learns how it is pushed, and trains a policy in that model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import gymnasium as gym
import numpy as np

from controllers.play.actor_critic import GoalActorCritic
from controllers.play.policy import PlayExplorer, PlayPolicy
from controllers.play.training import Examples, Training, hindsight
from mbrl.core.devices import check_device, device_or_cpu
from mbrl.core.errors import Array, InputError, check_names
from mbrl.core.progress import report
from mbrl.learner import Learner
from mbrl.learner.environment.spaces import action_space, actuators_of
from mbrl.learner.history import Trial
from mbrl.system.actuators import Actuators, Limits, SafeAction
from mbrl.system.episode import Episode
from mbrl.vision.frames import as_frame, at_size, unpack
from mbrl.vision.objects.contact import OBJECT, ContactDynamics, states_along
from mbrl.vision.objects.detection import track
from mbrl.vision.objects.segmentation import Segmenter, reduced_size

GROWTH, MOST_NEW = 0.5, 2500  # a fit waits for this share of new steps, or for so many
SETTLED = 3000  # [steps] from which a segmenter that has found the robot is kept
FIRST_ROUNDS, LATER_ROUNDS = 200, 60  # of training in a fit, at most
MANY_PUSHES = 300  # pushes, after which one trial in five is random, not one in two


class PlayLearner(Learner, kind="PlayLearner"):
    """Learns to push objects to where a goal image shows them, by playing. It uses no reward.

    The camera must be fixed. The robot should have other colours than the objects.

    Args:
        actions: the limits of each action. They may be velocities, positions or whole pokes.
        safe_action: the action that stops the robot, if there is one and it isn't zero.
        loss: of the inverse model: "precision" weighs an error by its effect; "plain" doesn't.
        device: where the forward model is trained.
    """

    def __init__(
        self,
        actions: Limits,
        *,
        safe_action: SafeAction | None = None,
        loss: str = "precision",
        device: str = "cpu",
        seed: int = 0,
    ) -> None:
        super().__init__(seed)
        check_names("loss", [loss], ("precision", "plain"))
        self.actuators, self.loss = Actuators(actions, safe_action), loss
        self.device = check_device(device)
        self.segmenter: Segmenter | None = None
        self.skill: GoalActorCritic | None = None
        self._demonstrations: list[int] = []  # their places among the episodes
        self._segmented = self._studied = 0  # the steps that the segmenter and the skill know of
        self._tracks: list[np.ndarray] = []  # they follow from the episodes, so aren't saved

    @classmethod
    def from_env(cls, env: gym.Env, **settings: Any) -> Self:
        """Take the limits from the action space, and the names from the toolkit's own scenes."""
        names = getattr(env.unwrapped, "action_names", ())
        return cls(actuators_of(action_space(env), names).limits, **settings)

    @property
    def policy(self) -> PlayPolicy:
        """A fresh copy of the newest policy. With no reward, nothing ranks an older one higher."""
        return self._policy_of(self._solution())

    @property
    def explorer(self) -> PlayExplorer:
        period = 5 if self.skill and self.skill.model.count >= MANY_PUSHES else 2
        skill = self.skill if (len(self.history) + 1) % period else None  # to see what it won't try
        return PlayExplorer(self.actuators, self.segmenter, skill, self._seed("play"))

    def demonstrate(self, episodes: Episode | Sequence[Episode]) -> None:
        """`add` episodes whose every step is worth imitating, as a way to their later frames."""
        known = len(self.episodes)
        self.add(episodes)
        self._demonstrations += range(known, len(self.episodes))

    def state(self) -> dict[str, Any]:
        safe = self.actuators.stated_safe_action
        settings = {"actions": self.actuators.limits, "safe_action": safe, "loss": self.loss}
        learned = "segmenter", "skill", "device", "_demonstrations", "_segmented", "_studied"
        state = self._state(settings, *learned)
        state["learned"]["episodes"] = [_packed(e, **e.observations) for e in self.episodes]
        return state

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Self:
        learner = super().restore(state)
        learner.episodes = [unpack(**packed) for packed in state["learned"]["episodes"]]
        learner.device = device_or_cpu(learner.device)
        return learner

    def _solution(self) -> GoalActorCritic | None:
        return self.skill

    def _policy_of(self, solution: GoalActorCritic | None) -> PlayPolicy:
        return PlayPolicy(self.actuators, self.segmenter, solution)

    def _supersede(self, former: Any, trial: Trial) -> None:
        """Earlier skills aren't kept."""

    def _check_env(self, env: gym.Env) -> None:
        self._check_actions("The environment takes", action_space(env).low.size)
        if "image" not in getattr(env.observation_space, "spaces", ()):
            raise InputError(f"Play needs {_FORM}, not {env.observation_space}.")

    def _check_actions(self, what: str, count: int) -> None:
        if count != len(names := self.actuators.names):
            raise InputError(
                f"{what} {count} actions, but the learner has {len(names)}: {', '.join(names)}. "
                "Correct the one or the other."
            )

    def _assess(self, episode: Episode, trial: Trial) -> None:
        self._check_actions("The episode has", episode.actions.shape[1])
        if not episode.has_images or "image" not in episode.observations:
            raise InputError(f"Play needs episodes with {_FORM}.")
        self._screen(episode, self.episodes or [episode])

    def _screen(self, episode: Episode, known: Sequence[Episode]) -> None:
        for first in known[:1]:
            size = as_frame("An image", first.observations["image"][0]).shape[:2]
            at_size("An image", episode.observations["image"][0], size)

    def _keep(self, episode: Episode) -> Episode:
        """At a size that is enough, and with only its first goal."""
        images = episode.observations["image"]
        size, goal = reduced_size(images.shape[1:3]), episode.observations.get("goal", images[-1:])
        image, goal = (
            np.array([at_size("An image", f, size) for f in x]) for x in (images, goal[:1])
        )
        return unpack(**_packed(episode, image, goal))

    def _improve(self, rng: np.random.Generator) -> None:
        steps, trial = sum(map(len, self.episodes)), self.history[-1]
        asked = max(self._demonstrations, default=-1) >= self._learned_from
        asked |= self._learned_from == len(self.episodes)
        if not asked and steps - self._studied < min(GROWTH * self._studied, MOST_NEW):
            return
        segmenter, segmented, tracks = self._perceive(steps, rng)
        middle, reach = self.actuators.middle, self.actuators.reach
        actions = [(episode.actions - middle) / reach for episode in self.episodes]
        model = ContactDynamics.fit(tracks, actions, rng, self.device, pokes=self._pokes)
        skill = model and self._train(model, tracks, actions, rng)
        if model is None:
            trial.remark("Too few pushes have been seen to learn from.")
        if not segmenter.knows_robot or (model and model.tip is None):
            trial.remark(
                "No robot was seen to push, so each action is taken as a whole poke. If one is in "
                "view, give it other colours than the objects."
            )
        if segmenter.template is not None:
            trial.remark(
                "The robot has the objects' colours, so only its outline tells it from them. "
                "A colour of its own is more reliable."
            )
        if (seen := np.isfinite(np.vstack(tracks)[:, OBJECT]).mean()) < 0.8:
            trial.remark(f"An object was seen in {seen:.0%} of the frames. Is the camera fixed?")
        if skill or not self.skill:  # a fit that fails mustn't cost the last one's results
            self.segmenter, self._segmented, self._tracks = segmenter, segmented, tracks
        self.skill, self._studied = skill or self.skill, steps

    @property
    def _pokes(self) -> bool:
        """Whether the robot was seen not to push. Skilled pokes would pass for its steps."""
        if not (self.skill and self.segmenter) or not self.segmenter.knows_robot:
            return False
        return self.skill.model.tip is None and self.skill.model.count >= 30

    def _perceive(
        self, steps: int, rng: np.random.Generator
    ) -> tuple[Segmenter, int, list[np.ndarray]]:
        """The segmenter, the steps that it knows of, and what it sees in each episode."""
        size = self.episodes[0].observations["image"].shape[1:3]

        def sized(frames: np.ndarray) -> np.ndarray:
            same = frames.shape[1:3] == size
            return frames if same else np.array([at_size("An image", f, size) for f in frames])

        films = [sized(episode.observations["image"]) for episode in self.episodes]
        segmenter, segmented, tracks = self.segmenter, self._segmented, list(self._tracks)
        if segmenter is None or not segmenter.knows_robot or segmented < SETTLED:
            report("Finding what moves")
            goals = [sized(episode.observations["goal"][:1])[0] for episode in self.episodes]
            segmenter, segmented, tracks = Segmenter.fit(films, goals, rng), steps, []
        for film in films[len(tracks) :]:
            report("Following the objects", len(tracks) / len(films))
            tracks.append(track(segmenter, film))
        return segmenter, segmented, tracks

    def _train(
        self,
        model: ContactDynamics,
        tracks: Sequence[np.ndarray],
        actions: Sequence[Array],
        rng: np.random.Generator,
    ) -> GoalActorCritic:
        paths, steps = [model.states(states_along(t)) for t in tracks], sum(map(len, actions))
        skill, rounds = GoalActorCritic.untrained(model, rng), min(steps // 25, FIRST_ROUNDS)
        if (last := self.skill) and (last.model.tip is None) == (model.tip is None):
            skill = replace(last, model=model)
            rounds = min(steps // 40, LATER_ROUNDS if steps < 2 * self._studied else FIRST_ROUNDS)
        groups: dict[bool, list[Examples]] = {}
        for i, episode in enumerate(zip(paths, actions, strict=True)):
            shown = i in self._demonstrations
            groups.setdefault(shown, []).append(hindsight(*episode, rng, shown=shown))
        examples: Any = [[*map(np.concatenate, zip(*g, strict=True))] for g in groups.values()]
        training = Training(skill, paths, examples, rng, weighted=self.loss == "precision")
        skill = training.run(max(rounds, 1))
        self.history[-1].details |= {
            "pushes": model.count,
            "goal_distance": skill.goal_distance,
            "imagined_success": training.success,
        }
        return skill


_FORM = 'observations {"image": ..., "goal": ...}'


def _packed(episode: Episode, image: np.ndarray, goal: np.ndarray) -> dict[str, Any]:
    rest = {name: getattr(episode, name) for name in ("actions", "rewards", "terminated")}
    return {"images": image, "goals": goal[:1], **rest}
