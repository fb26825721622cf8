"""Several behaviours from one model, to be composed (after Meger et al., ICRA 2015)."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import gymnasium as gym
import numpy as np
import torch

from controllers.pilco.improvement import by_particles
from mbrl.core.errors import Array, InputError, NotReadyError, check_names
from mbrl.core.progress import progress_bar, report
from mbrl.core.storage import Saveable
from mbrl.learner.environment.tasks import spec_of
from mbrl.learner.history import Trial
from mbrl.learner.model_learner import ModelLearner
from mbrl.models.dynamics import Dynamics
from mbrl.policies.base import Policy
from mbrl.policies.explorer import first_exploration
from mbrl.policies.mission import Mission, Stage
from mbrl.policies.network import NetworkPolicy
from mbrl.rollout.engine import Engine
from mbrl.search.search import PolicySearch
from mbrl.search.starts import Starts
from mbrl.system.behaviour import Behaviour
from mbrl.system.costs import check_cost
from mbrl.system.episode import Episode, as_episodes
from mbrl.system.spec import SystemSpec

ENDS = 6  # states that stand for where a behaviour may end
SPREAD = 0.05  # of the starts round those, in the states' scale
PARTICLES, RELIABLE = 64, 0.95  # a policy that ends near its goal so often isn't searched again
HOPELESS = 0.5  # below this share of arrivals, a search begins with fresh plans too

Step = str | tuple[str, float | Literal["arrival"]]


@dataclass
class Skill(Saveable, kind="Skill"):
    """What was learned for a behaviour.

    Attributes:
        ends: (ENDS, n) where it leaves the plant, as the next behaviour sees that.
        expected: the share of starts from which the model expects it to arrive.
        tries: how often this policy has run on the plant, and `arrivals` how often it got there.
    """

    policy: NetworkPolicy
    ends: Array
    expected: float
    tries: int = 0
    arrivals: int = 0


class Repertoire(ModelLearner, kind="Repertoire"):
    """Learns a policy for each of `behaviours`, from the end of any other, on one shared model.

    Each trial tries those that are least proven. A policy that has always arrived on the plant is
    kept, unless the model bears that out, and expects it to drift off or to fail from other starts.

    Args:
        first_policy, fallback, exploration: as `PILCO`'s.

    Attributes:
        skills: by name.
    """

    def __init__(
        self,
        spec: SystemSpec,
        behaviours: Mapping[str, Behaviour],
        seed: int = 0,
        *,
        model: Dynamics | None = None,
        first_policy: Callable[[Array], Any] | None = None,
        fallback: Callable[[Array], Any] | None = None,
        exploration: float | None = None,
        rigid_body: bool = True,
    ) -> None:
        super().__init__(
            spec,
            None,
            seed,
            model,
            first_policy=first_policy,
            fallback=fallback,
            rigid_body=rigid_body,
        )
        if not isinstance(behaviours, Mapping) or not behaviours:
            raise InputError('Give behaviours by name, like {"dive": mbrl.Behaviour(cost, 10.0)}.')
        self.behaviours = {name: self._checked(behaviours[name]) for name in behaviours}
        self.exploration = first_exploration(exploration, guided=first_policy is not None)
        self.skills: dict[str, Skill] = {}
        self._tour: Mission | None = None

    @classmethod
    def from_env(  # type: ignore[override]
        cls, env: gym.Env, behaviours: Mapping[str, Behaviour] | None = None, **settings: Any
    ) -> Self:
        """By default, with the environment's own `behaviours`."""
        own = getattr(env.unwrapped, "behaviours", {})
        return cls(spec_of(env), own if behaviours is None else behaviours, **settings)

    def mission(self, steps: Sequence[Step]) -> Mission:
        """A policy that does these in turn.

        Each is a name, which runs for its behaviour's time, (name, seconds), or (name, "arrival").
        """
        if not self.skills:
            raise NotReadyError("No behaviour has been learned yet: run a trial first.")
        if isinstance(steps, str) or not steps:
            raise InputError('Give a mission as a list, like ["cruise", ("dive", "arrival")].')
        stages = []
        for name, end in ((step, None) if isinstance(step, str) else step for step in steps):
            check_names("the mission", [name], self.skills)
            behaviour = self.behaviours[name]
            if end not in (None, "arrival"):
                behaviour = replace(behaviour, seconds=end)
            policy = copy.copy(self.skills[name].policy)
            policy.estimator = None  # the mission has the one that serves all
            stages.append(Stage(name, behaviour, policy, end == "arrival"))
        model = self.model.for_control(coarse=False)
        return copy.deepcopy(Mission(model.memory, stages, model.estimator))

    def teach(self, name: str, behaviour: Behaviour, *, progress: bool = False) -> Self:
        """Add a behaviour, or replace one, and learn it on the model as it is: with no trial."""
        behaviours = self.behaviours | {name: self._checked(behaviour)}
        if self.skills:
            known = {other: skill for other, skill in self.skills.items() if other != name}
            with progress_bar(progress), torch.inference_mode(False):
                skills = self._search(self.model, behaviours, known, self._rng(f"teach {name}"))
            self._adopt(self.model, behaviours, skills)
        self.behaviours = behaviours
        return self

    def _checked(self, behaviour: Behaviour) -> Behaviour:
        if not isinstance(behaviour, Behaviour):
            raise InputError(f"Expected an mbrl.Behaviour, not a {type(behaviour).__name__}.")
        check_cost(behaviour.cost, self.spec)
        return behaviour

    def _solution(self) -> Mission | None:
        return self._tour

    def _policy_of(self, solution: Mission | None) -> Policy:
        return self._first() if solution is None else copy.deepcopy(solution)

    def _explore(self, policy: Policy) -> Policy:
        guided = self._tour is not None or self.first_policy is not None
        noise = 0.0 if self._tour else self.exploration
        return self._guarded(policy, noise, guided=guided, fallback=self.fallback)

    def _suspects(self, episode: Episode, trial: Trial) -> list[tuple[int, Policy]]:
        return [(self._next_version, self.explorer)]

    def _judge(self, episode: Episode, trial: Trial, version: int | None) -> None:
        """Each behaviour is judged by itself, since trials run different ones."""
        if version is None or self._tour is None:
            return
        tour = copy.deepcopy(self._tour)
        for observation, action in zip(episode.observations, episode.actions, strict=False):
            tour(observation)
            tour.applied(action)
        for name, _, arrived in tour.endings:
            self.skills[name].tries += 1
            self.skills[name].arrivals += arrived
        missed = [name for name, _, arrived in tour.endings if not arrived]
        trial.worked = bool(tour.endings) and not (missed or episode.terminated)
        trial.converged = trial.worked and all(map(_is_proven, self.skills.values()))
        trial.details["arrived"] = len(tour.endings) - len(missed)
        if missed:
            trial.remark(f"These didn't arrive in time: {', '.join(missed)}.")

    def _improve(self, rng: np.random.Generator) -> None:
        model, self.rigid_body = self._fit(self.spec, as_episodes(self.episodes, self.spec))
        self._adopt(model, self.behaviours, self._search(model, self.behaviours, self.skills, rng))

    def _adopt(
        self, model: Dynamics, behaviours: dict[str, Behaviour], skills: dict[str, Skill]
    ) -> None:
        self.model, self.behaviours, self.skills = model, behaviours, skills
        names = list(np.roll([*skills], -2 * len(self.history)))  # so that each gets its turn
        names.sort(key=lambda name: skills[name].arrivals)
        self._tour = self.mission([(str(name), "arrival") for name in names])

    def _search(
        self,
        model: Dynamics,
        behaviours: Mapping[str, Behaviour],
        known: Mapping[str, Skill],
        rng: np.random.Generator,
    ) -> dict[str, Skill]:
        episodes, limits, body = (
            as_episodes(self.episodes, self.spec),
            self.spec.state_limits,
            self.spec.places,
        )
        if body:  # a behaviour doesn't know where it is, so such limits are the guard's alone
            episodes = [
                Episode(body.seen_from(body.frame(e.observations[0]), e.observations), e.actions)
                for e in episodes
            ]
            placed = {self.spec.states[place] for place in body.position} | {"heading"}
            limits = {name: pair for name, pair in limits.items() if name not in placed}
        # A first model is soon outdated, and the next search goes on from this one.
        engine = Engine(iterations=Engine.iterations // (1 if self.skills else 4))
        searches = {
            name: PolicySearch(model, own.cost, episodes, own.steps, rng, None, engine, limits)
            for name, own in behaviours.items()
        }
        ends = {name: _ends(search, behaviours[name]) for name, search in searches.items()}
        first = np.resize([e.observations[0] for e in episodes], (ENDS, self.spec.n_states))
        starts, skills = np.vstack([first, *ends.values()]), {}
        for name, search in searches.items():
            report(f"Learning {name}")
            spread = (
                SPREAD * np.minimum(search.goal.scale, search.model.fitted.scale)[: starts.shape[1]]
            )
            search.starts = Starts(starts, spread)
            skills[name] = _improved(search, behaviours[name], known.get(name), ends[name])
        return skills

    def state(self) -> dict[str, Any]:
        settings = {"behaviours": self.behaviours, "exploration": self.exploration}
        state = self._state(settings, "skills", "_tour")
        del state["settings"]["cost"]
        return state


def _is_proven(skill: Skill) -> bool:
    return skill.arrivals == skill.tries > 0


def _improved(search: PolicySearch, behaviour: Behaviour, old: Skill | None, ends: Array) -> Skill:
    @torch.no_grad()
    def near(policy: NetworkPolicy) -> Array:
        """(PARTICLES, T + 1): when each particle is near the goal."""
        return behaviour.is_near(search.rollout(policy, PARTICLES).states).double().numpy()

    if old is None or old.policy.memory not in (search.model.memory, search.seeder.memory):
        policy = by_particles(search, "rbf", [])
        return Skill(policy, ends, float(near(policy)[:, -1].mean()))
    share = float((visits := near(old.policy))[:, -1].mean())
    # A model that denies an arrival that the plant has shown is the one at fault.
    denied = _is_proven(old) and not visits[:, visits.shape[1] // 4 :].any()
    if share >= RELIABLE or denied:
        return replace(old, ends=ends, expected=share)
    policy = by_particles(search, "rbf", [old.policy], replan=share < HOPELESS)
    if (gained := float(near(policy)[:, -1].mean())) <= share and _is_proven(old):
        return replace(old, ends=ends, expected=share)
    return Skill(policy, ends, gained)


def _ends(search: PolicySearch, behaviour: Behaviour) -> Array:
    """The goal, or states from all round the orbit of one that keeps turning."""
    held, body = (
        search.planner.hold.states[:, : search.model.spec.n_states],
        search.model.spec.places,
    )
    states = held[np.arange(ENDS) * len(held) // ENDS]
    if body:
        states = body.seen_from(behaviour.end_frame(torch.tensor(states)).numpy(), states)
    return states
