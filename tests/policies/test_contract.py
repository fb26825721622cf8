"""What every policy promises."""

import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mbrl
from controllers import MPC, PILCO, PolicyAdjustment, SafetyFilter, load
from tests.support import Sled, explore

SAFE = -0.25


def spring(observation):
    return [2 * (0.5 - observation[0]) - observation[1]]


@functools.cache
def sled():
    env = Sled(safe_action=[SAFE])
    episodes = explore(env, 2)
    return env, episodes, mbrl.Dynamics(env.system_spec).fit(episodes)


def learned(**settings):
    env, episodes, _ = sled()
    learner = PILCO.from_env(env, iterations=10, **settings)
    learner.add(episodes)
    learner.improve()
    return learner.policy


def remembering():
    spec = sled()[0].system_spec
    return learned(model=mbrl.Dynamics(spec, memory=mbrl.Memory(spec, changes=1, actions=1)))


def adjusted():
    env = sled()[0]
    source = [mbrl.run_episode(env, spring, seed=seed) for seed in range(3)]
    return PolicyAdjustment(env.system_spec, spring, source).learn(env, 1, progress=False).policy


def function():
    return mbrl.FunctionPolicy(sled()[0].system_spec, spring)


MAKERS = {
    "function": function,
    "explorer": lambda: mbrl.Explorer(function(), 0.5, seed=0),
    "rbf": learned,
    "linear": lambda: learned(network="linear"),
    "remembering": remembering,
    "adjusted": adjusted,
    "mpc": lambda: MPC(sled()[2], sled()[0].cost, horizon=8),
    "filter": lambda: SafetyFilter(function(), sled()[2], 8, state_limits={"x": (-2, 0.4)}),
}
OBSERVATIONS = np.random.default_rng(0).uniform(-0.3, 0.3, (4, 2))


@pytest.fixture(scope="module", params=MAKERS)
def policy(request):
    return MAKERS[request.param]()


def actions(policy):
    policy.reset()
    return np.array([policy(observation) for observation in OBSERVATIONS])


@settings(max_examples=10)
@given(st.lists(st.tuples(st.floats(), st.floats()), min_size=1, max_size=3))
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # overflows, on observations of 1e308
def test_an_action_is_finite_and_inside_the_limits(policy, observations):
    policy.reset()
    for observation in observations:
        action = policy(observation)
        assert action.dtype == np.float64 and action.shape == (1,) and -2 <= action[0] <= 2


@pytest.mark.parametrize("fault", [np.nan, np.inf])
def test_a_fault_gets_the_safe_action_and_leaves_no_trace(policy, fault):
    policy.reset()
    policy([0.0, 0.0])
    assert policy([fault, 0.0]).tolist() == [SAFE]
    assert not policy.status.ok and "NaN" in policy.status.reason
    assert policy([0.0, 0.0]).tolist() != [SAFE] and policy.status.ok


def test_a_wrong_shape_is_named(policy):
    with pytest.raises(mbrl.InputError, match="shape"):
        policy([0.0, 0.0, 0.0])


def test_it_saves_and_loads(policy, tmp_path):
    policy.reset()
    policy.save(tmp_path / "policy.mbrl")
    again = load(tmp_path / "policy.mbrl", policy=spring, source_policy=spring)
    np.testing.assert_allclose(actions(again), actions(policy), atol=1e-9)


def test_reset_forgets_the_episode(policy):
    if isinstance(policy, mbrl.Explorer):  # each episode should have fresh noise
        assert (actions(policy) != actions(policy)).any()
    else:
        np.testing.assert_allclose(actions(policy), actions(policy), atol=1e-9)
