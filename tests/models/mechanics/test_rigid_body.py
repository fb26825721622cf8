import gymnasium as gym
import numpy as np
import pytest

import mbrl
from controllers import load
from tests.support import CART_POLE, PENDULUM, explore, fitted


@pytest.mark.parametrize("env_id", [CART_POLE, "mbrl/FurutaSwingUp-v0"])
def test_it_predicts_round_the_upright(env_id):
    model, plant = fitted(env_id, mbrl.RigidBody)[0], gym.make(env_id).unwrapped
    rng = np.random.default_rng(0)
    states = [0, 0, np.pi, 0] + 0.3 * rng.standard_normal((50, 4))
    actions = plant.system_spec.actuators.high * rng.uniform(-1, 1, (50, 1))
    truth = np.array(list(map(plant.advance, states, actions)))
    error = model.predict(states, actions).mean - truth
    assert (error.std(0) < 0.05 * (truth - states).std(0)).all()


@pytest.mark.parametrize("seed", range(2))
def test_a_long_balance_does_not_drown_the_swings(seed):
    env, rng = gym.make("mbrl/CartDoublePendulumSwingUp-v0"), np.random.default_rng(seed)
    plant, (swings,) = env.unwrapped, explore(env, seed=301 + seed)
    states = rng.normal([0, 0, np.pi, 0, np.pi, 0], [0.02, 0.1] * 3, (500, 6))
    calm = [
        mbrl.Episode(rng.normal([x, plant.advance(x, u)], 0.01), [u])
        for x, u in zip(states, rng.normal(0, 2, (500, 1)), strict=True)
    ]
    assert mbrl.RigidBody(plant.system_spec).fit([swings, *calm]).error(swings) < 0.1


@pytest.mark.parametrize("env_id", [PENDULUM, CART_POLE, "mbrl/FurutaSwingUp-v0"])
def test_a_mechanism_is_recognised_after_one_trial(env_id):
    spec, episodes = mbrl.spec_of(gym.make(env_id)), explore(gym.make(env_id))
    model = mbrl.Dynamics(spec).fit(episodes)
    assert isinstance(mbrl.RigidBody.within(model), mbrl.RigidBody)
    assert model.estimator is None and model.for_control().fitted.stride == 1


def test_a_users_own_regressor_is_not_replaced():
    model, episodes = fitted(PENDULUM)
    assert mbrl.Dynamics(model.spec, mbrl.LinearRegressor()).fit(episodes).mechanism is None


def test_it_is_less_sure_of_poses_that_it_has_not_seen():
    env = gym.make(CART_POLE)
    gentle = mbrl.Explorer(mbrl.FunctionPolicy(mbrl.spec_of(env)), 0.05, seed=0)
    model = mbrl.RigidBody(mbrl.spec_of(env)).fit(mbrl.run_episode(env, gentle, seed=0))
    states, actions = np.array([[0, 0, 0, 0], [0, 0, 2.0, 6], [0, 1, -1.5, -4]]), np.ones((3, 1))
    step, truth = model.predict(states, actions), list(map(env.unwrapped.advance, states, actions))
    assert (abs(step.mean - truth) < 4 * step.variance**0.5).all()
    assert (step.variance[1:, 3] > 100 * step.variance[0, 3]).all()


def test_it_saves_and_loads(tmp_path):
    model, (episode, _) = fitted(CART_POLE, mbrl.RigidBody)
    model.save(tmp_path / "model.mbrl")
    before, after = (m.predict_episode(episode) for m in (model, load(tmp_path / "model.mbrl")))
    assert np.array_equal(before.mean, after.mean)
    assert np.array_equal(before.variance, after.variance)


def test_it_needs_positions_with_velocities():
    with pytest.raises(mbrl.InputError, match="Use Dynamics"):
        mbrl.RigidBody(mbrl.SystemSpec(["level"], {"pump": (0, 1)}, 1))
