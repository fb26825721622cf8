"""Rigs with encoders, friction, a dead zone, lag and delay, on a fast clock."""

import gymnasium as gym
import numpy as np
import pytest

import mbrl
from controllers import PILCO, load
from mbrl.rollout import closed_loop


@pytest.mark.parametrize("name", ["CartPole", "Pendulum"])
def test_a_rough_swing_up_is_learned_in_two_trials_and_forecast(name, tmp_path, monkeypatch):
    env = gym.make(f"mbrl/Rough{name}SwingUp-v0")
    learner = PILCO.from_env(env).learn(env, 2, progress=False)
    assert learner.model.delay >= 1 and learner.model.for_control().fitted.stride > 1
    assert not any("outside its limits" in trial.note for trial in learner.history)
    assert mbrl.evaluate(env, learner.policy, 2)["success"] == 1
    last = learner.history[-1]
    assert last.worked and last.cost == pytest.approx(last.predicted_cost, rel=0.2)

    # A long episode is simulated in the search's steps, with the same result.
    model, start, paths = learner.model, learner.episodes[0].observations[0], []
    for longest in (1000, 100):
        monkeypatch.setattr(closed_loop, "LONG", longest)
        paths.append(closed_loop.simulate_policy(model, learner.candidate, start, 400))
    full, coarse = (learner.cost(path.observations).sum() for path in paths)
    assert coarse != full and coarse == pytest.approx(full, rel=0.05)

    learner.policy.save(tmp_path / "policy.mbrl")
    first, second = (
        mbrl.run_episode(env, policy, seed=0, steps=100).actions
        for policy in (learner.policy, load(tmp_path / "policy.mbrl"))
    )
    assert np.array_equal(first, second)
