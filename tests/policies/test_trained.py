import gymnasium as gym
import numpy as np
import pytest
import torch

import mbrl
from controllers import PolicyAdjustment

STEPS = 30


def pendulum():
    return gym.make("Pendulum-v1", max_episode_steps=STEPS)


@pytest.fixture(scope="module", params=["stable_baselines3.PPO", "sb3_contrib.RecurrentPPO"])
def trained(request):
    """A model under VecNormalize, and its actions from seed 0 in the library's own loop."""
    package, name = request.param.split(".")
    kind = getattr(pytest.importorskip(package), name)
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    vector = VecNormalize(DummyVecEnv([pendulum]), training=False)
    vector.obs_rms.mean[:], vector.obs_rms.var[:] = [0.5, -0.5, 1], [0.1, 0.1, 9]
    model = kind("MlpPolicy" if name == "PPO" else "MlpLstmPolicy", vector, seed=0, device="cpu")
    observation, hidden, actions = vector.reset(), None, []
    for step in range(STEPS):
        action, hidden = model.predict(observation, hidden, np.array([step == 0]), True)
        observation = vector.step(action)[0]
        actions.append(action[0])
    return model, np.array(actions)


def test_a_model_acts_as_in_its_own_library_wherever_a_policy_goes(trained):
    (model, expected), env = trained, pendulum()
    spec, episode = mbrl.spec_of(env), mbrl.run_episode(env, model, seed=0)
    adjusted = PolicyAdjustment(spec, model, [episode]).policy
    for policy in 2 * [model, mbrl.FunctionPolicy(spec, model), adjusted]:
        assert mbrl.run_episode(env, policy, seed=0).actions == pytest.approx(expected, abs=1e-6)
    assert mbrl.evaluate(env, model, 1)["length"] == STEPS
    with pytest.raises(mbrl.InputError, match="vector environment"):
        mbrl.evaluate(model.get_env(), model)


def test_a_model_that_lost_its_normalisation_is_refused_as_a_source(trained, tmp_path):
    model, env = trained[0], pendulum()
    model.save(tmp_path / "model.zip")
    bare = type(model).load(tmp_path / "model.zip", device="cpu")
    with pytest.raises(mbrl.InputError, match=r"didn't make.*VecNormalize"):
        PolicyAdjustment(mbrl.spec_of(env), bare, [mbrl.run_episode(env, model, seed=0)])


def test_a_hidden_state_lasts_for_one_episode():
    class Counter:
        def predict(self, observation, state=None, episode_start=None, deterministic=False):
            count = 1 if state is None else state + 1
            return [count / 4], count

    policy = mbrl.FunctionPolicy(mbrl.spec_of(pendulum()), Counter())
    for _ in range(2):
        assert mbrl.run_episode(pendulum(), policy, steps=2).actions.tolist() == [[0.25], [0.5]]


def test_a_float32_network_gets_what_the_environment_gave():
    env, gains = pendulum(), torch.tensor([[0.1, 0.2, -0.1]], dtype=torch.float32)
    policy = mbrl.FunctionPolicy(mbrl.spec_of(env), lambda x: (gains @ torch.tensor(x)).numpy())
    episode = mbrl.run_episode(env, mbrl.Explorer(policy, 0, seed=0), seed=0)
    assert episode.actions == pytest.approx(episode.observations[:-1] @ gains.numpy().T, abs=1e-6)
