"""Novelty search: planning, through the model, to states far from all that were seen."""

from typing import Any

import numpy as np
from scipy.spatial import KDTree

from mbrl.core.errors import Array
from mbrl.models.base import ForwardModel
from mbrl.models.compiled.linearise import MeanStep
from mbrl.policies.base import StatePolicy

PLANS, HORIZON, KEPT = 192, 60, 10  # plans of this many steps, of which so many are carried out
MOST_SEEN = 2000
FURTHEST = 3.0  # in the states' scales: a model that promises more is only guessing


class Curious(StatePolicy, kind="Curious"):
    """Random shooting for the path that gets furthest from all states `seen` (N, n).

    That distance is what a GP's variance grows with, for the dynamics and the reward alike. The
    states that it passes join the others, so it moves on.
    """

    def __init__(self, model: ForwardModel, seen: Array, seed: int) -> None:
        self.model, self.seed = model, seed
        self.seen = seen[:: 1 + len(seen) // MOST_SEEN]
        self._coarse = model.for_control()
        super().__init__(model.memory, self._coarse.estimator)
        self._step = MeanStep(self._coarse.transition())
        self.reset()

    def reset(self) -> None:
        super().reset()
        self._rng, self._passed = np.random.default_rng(self.seed), list[Array]()
        self._plan, self._steps = np.zeros((HORIZON, self.spec.n_actions)), 0

    def act(self, state: Array) -> Array:
        step, within = divmod(self._steps, self._coarse.fitted.stride)
        self._steps += 1
        if not within:
            self._passed.append(state[: self.spec.n_states])
            if step % KEPT == 0:
                self._plan = self._replanned(state[: self._coarse.memory.size])
        return self.actuators.middle + self.actuators.reach * self._plan[step % KEPT]

    def _replanned(self, state: Array) -> Array:
        """(H, m), in shares of the actions' reach."""
        spec, rng, shape = self.spec, self._rng, (PLANS, self.spec.n_actions)
        # Square waves of all periods pump energy in. Half of the plans begin as the last went on.
        rates = np.geomspace(0.5 / HORIZON, 0.5, PLANS)[rng.permutation(PLANS), None]
        times = np.arange(HORIZON)[:, None, None]
        plans = np.sin(rates * np.pi * times + rng.uniform(0, 2 * np.pi, shape))
        plans = np.clip(plans * rng.uniform(0.5, 6, shape), -1, 1)
        rest = np.roll(self._plan, -KEPT, axis=0)[:, None]
        plans = np.where(times < rng.integers(-HORIZON, HORIZON - KEPT, (PLANS, 1)), rest, plans)

        states, path = np.tile(state, (PLANS, 1)), []
        for shares in plans:
            actions = self.actuators.snap(self.actuators.middle + self.actuators.reach * shares)
            states = self._step(states, actions)
            path.append(states[:, : spec.n_states])
        known = np.vstack([self.seen, self._passed])
        scale = spec.space.feature_scale(known.std(0))
        scale[spec.index(spec.context)] = 0
        gain = np.divide(1, scale, out=np.zeros_like(scale), where=scale > 0)
        ahead = np.nan_to_num(np.array(path[2::3]), nan=0, posinf=0, neginf=0).clip(-1e9, 1e9)
        tree = KDTree(gain * spec.space.features(known))
        novelty = tree.query(gain * spec.space.features(ahead), eps=0.5)[0].clip(max=FURTHEST)
        low, high = spec.limit_bounds()
        limited = spec.limited(ahead)
        alive = np.logical_and.accumulate(((low <= limited) & (limited <= high)).all(-1))
        return plans[:, np.where(alive, novelty, -FURTHEST).sum(0).argmax()]

    def state(self) -> dict[str, Any]:
        return {"model": self.model, "seen": self.seen, "seed": self.seed}
