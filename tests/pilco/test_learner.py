import subprocess
import sys

import gpytorch
import gymnasium as gym
import numpy as np
import pytest
import torch

import mbrl
from controllers import PILCO, load
from mbrl.core.errors import NotReadyError
from tests.support import CART_POLE, PENDULUM, Sled, explore, learned_pendulum


def learn(env, trials=2, **settings):
    return PILCO.from_env(env, **{"iterations": 16} | settings).learn(env, trials, progress=False)


def ending(policy, env=None):
    return mbrl.run_episode(env or Sled(), policy, seed=0).observations[-5:, 0].mean()


def test_the_gp_alone_swings_the_pendulum_up():
    env = gym.make(PENDULUM)
    learner = learn(env, 4, rigid_body=False, iterations=80)
    assert mbrl.evaluate(env, learner.policy, 10)["success"] >= 0.9


def test_the_cart_pole_is_learned_from_its_spec_and_episodes_alone():
    env = gym.make(CART_POLE)
    spec = mbrl.spec_of(env)
    cost = mbrl.SaturatingCost(spec, {"x": 0, "theta": np.pi}, {"x": 0.5, "theta": 1})
    learner = PILCO(spec, cost)
    for seed in range(2):
        episode = mbrl.run_episode(env, learner.explorer, seed=seed)
        learner.add(mbrl.Episode(episode.observations, episode.actions))
        learner.improve()
    assert mbrl.evaluate(env, learner.policy, 10)["success"] >= 0.9


def test_the_history_compares_promise_and_outcome():
    learner = learned_pendulum()
    first, *_, last = learner.history
    angles = learner.episodes[-1].observations[:-1, 0]
    assert first.predicted_cost is first.model_error is None
    assert last.cost == pytest.approx(np.sum(1 - np.exp(-4 * (1 + np.cos(angles)))))
    assert abs(last.cost - last.predicted_cost) < 4 * last.predicted_spread + 0.5
    assert 0 < last.model_error < 0.2
    assert last.plant_seconds == pytest.approx(4)


def test_a_trial_is_one_episode():
    learn(env := Sled(), 2)
    assert (env.resets, len(env.sent)) == (2, 50)


def test_another_process_goes_on_from_its_file(tmp_path):
    learner = learn(env := gym.make(PENDULUM), 1)
    learner.save(path := tmp_path / "learner.mbrl")
    script = (
        "import sys, gymnasium, controllers, mbrl; learner = controllers.load(sys.argv[1]);"
        "print(learner.policy([1, 2])[0]);"
        f"learner.learn(gymnasium.make({PENDULUM!r}), 1).save(sys.argv[1])"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, path], text=True)
    assert float(printed) == learner.policy([1, 2])[0]
    learner.learn(env, 1, progress=False)
    assert load(path).history[-1].cost == learner.history[-1].cost
    assert load(path).policy([1, 2]) == learner.policy([1, 2])


def test_an_interrupted_improvement_keeps_its_episode(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(PILCO, "_forecast", interrupt)
        PILCO.from_env(Sled(), iterations=16).learn(Sled(), 1, checkpoint=tmp_path / "l.mbrl")
    resumed = load(tmp_path / "l.mbrl").learn(env := Sled(), 0)
    assert env.resets == 0
    assert resumed.policy([0, 0]) == learn(Sled(), 1).policy([0, 0])


def test_a_refused_episode_leaves_the_learner_as_it_was():
    learner, (good, spoiled) = PILCO.from_env(Sled()), explore(Sled(), 2)
    spoiled.observations[3, 1] = np.nan
    for bad, message in [
        (spoiled, r"entry \[3, 1\] is NaN"),
        (mbrl.Episode(np.zeros((3, 5)), np.zeros((2, 1))), r"shape \(3, 5\).*x, v"),
        (np.zeros((3, 2)), "mbrl.Episode"),
    ]:
        with pytest.raises(mbrl.InputError, match=message):
            learner.add([good, bad])
    with pytest.raises(mbrl.InputError, match="continuous actions"):
        learner.learn(gym.make("CartPole-v1"))
    with pytest.raises(mbrl.InputError, match="observations have shape"):
        learner.learn(gym.make(CART_POLE))
    assert learner.episodes == learner.history == []
    with pytest.raises(NotReadyError):
        learner.improve()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"horizn": 5}, "Unknown name 'horizn'.*horizon"),
        ({"horizon": 0}, "whole number"),
        ({"start": {"y": 0}}, "Unknown name 'y'"),
        ({"start_spread": -1}, "can't be negative"),
        ({"goals": {"v": (0, 1)}}, "doesn't measure it"),
        ({"network": torch.nn.Linear(5, 1)}, "from 2 features"),
        ({"first_policy": 3}, "must be callable"),
        ({"device": "abacus"}, "device"),
    ],
)
def test_a_bad_setting_is_refused_before_any_trial(settings, message):
    with pytest.raises(mbrl.InputError, match=message):
        PILCO.from_env(Sled(), **settings)


def test_moment_matching_refuses_another_kernel():
    regressor = mbrl.GaussianProcess(kernel=gpytorch.kernels.MaternKernel())
    model = mbrl.Dynamics(Sled().system_spec, regressor)
    with pytest.raises(mbrl.InputError, match="without `physics` or a `kernel`"):
        PILCO.from_env(Sled(), model=model, propagation="moments")


def test_the_first_trial_runs_the_first_policy_with_the_noise_asked_for():
    policy = PILCO.from_env(Sled(), first_policy=lambda _: 1, exploration=0.05).explorer
    actions = mbrl.run_episode(Sled(steps=400), policy).actions
    assert (actions.mean(), actions.std()) == pytest.approx((1, 0.1), abs=0.03)


def test_the_search_uses_the_start_and_horizon_given():
    forecast = learn(Sled(), 1, start={"x": 0.3}, start_spread={"x": 0.1}, horizon=12).forecast
    assert forecast.states.shape == (3, 13, 2)
    assert forecast.states[:, 0, 0] == pytest.approx([0.136, 0.3, 0.464], abs=0.04)


def test_the_search_keeps_inside_the_state_limits():
    limited = Sled(steps=40, state_limits={"v": (-0.4, 0.4)})
    episode = mbrl.run_episode(limited, learn(limited, 3, iterations=80).policy)
    assert not episode.terminated
    assert episode.observations[-1, 0] == pytest.approx(0.5, abs=0.05)
    assert mbrl.run_episode(limited, learn(Sled(), 1).policy).observations[:, 1].max() > 0.5


def test_one_policy_serves_a_range_of_goals():
    policy = learn(Sled(), goals={"x": (-0.6, 0.6)}).policy
    for goal in (-0.5, 0.1, 0.6):
        policy.set_goal({"x": goal})
        assert ending(policy) == pytest.approx(goal, abs=0.04)
    with pytest.raises(mbrl.InputError, match="outside the range"):
        policy.set_goal({"x": 1})


def own_cost(states, actions):
    return torch.log1p(30 * (states[..., 0] - 0.5).square())


def own_network():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return torch.nn.Sequential(torch.nn.Linear(2, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))


@pytest.mark.parametrize(
    "settings",
    [
        {"network": "linear", "iterations": 60},
        {"network": own_network()},
        {"cost": own_cost},
        {"cost": own_cost, "rollouts": "torch", "rigid_body": False},
        {"propagation": "moments"},
        {"model": mbrl.Dynamics(Sled().system_spec, mbrl.Ensemble(width=16, steps=400))},
    ],
    ids=["linear", "own network", "own cost", "torch", "moments", "ensemble"],
)
def test_every_variant_learns_and_is_saved(settings, tmp_path):
    learner = PILCO.from_env(Sled(), **{"iterations": 16} | settings)
    learner.add(explore(Sled(), 3))
    learner.improve()
    assert ending(learner.policy) == pytest.approx(0.5, abs=0.05)
    learner.save(tmp_path / "learner.mbrl")
    loaded = load(tmp_path / "learner.mbrl", cost=own_cost, network=own_network())
    assert loaded.policy([0.2, 0.1]) == learner.policy([0.2, 0.1])
