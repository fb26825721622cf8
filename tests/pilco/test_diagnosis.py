import gymnasium as gym

import mbrl
from controllers import PILCO
from controllers.pilco.diagnosis import has_stalled
from tests.support import PENDULUM, Sled, learned_pendulum


def test_success_is_no_stall():
    assert not any(trial.stalled for trial in learned_pendulum().history)


def test_a_stall_is_two_trials_without_progress_where_some_is_possible():
    assert has_stalled([1.0, 0.98, 1.2])
    assert not any(map(has_stalled, ([1.0, 1.0], [1.0, 0.9, 1.2], [0.0, 0.0, 0.0])))


def test_a_motor_that_is_too_weak_stalls_the_search():
    env = gym.make(PENDULUM, max_torque=0.3, steps=25)
    last = PILCO.from_env(env, iterations=16).learn(env, 4, progress=False).history[-1]
    assert last.stalled == "search"
    assert "strong enough" in last.note


def test_a_plant_that_changes_stalls_the_model():
    learner = PILCO.from_env(Sled(), iterations=16).learn(Sled(), 2, progress=False)
    rewired = gym.wrappers.TransformAction(Sled(), lambda u: -u, None)
    last = learner.learn(rewired, 1, progress=False).learn(rewired, 1, progress=False).history[-2:]
    assert "model" in [trial.stalled for trial in last]
    assert "the plant disagreed" in " ".join(trial.note for trial in last)


def test_a_proven_policy_outlives_a_model_that_denies_it():
    class Backwards(mbrl.LinearRegressor):
        def fit(self, x, y):
            return super().fit(x, -y)

    env = Sled()
    learner = PILCO.from_env(env, iterations=20, rigid_body=False).learn(env, 1, progress=False)
    learner.add(mbrl.run_episode(env, learner.policy, seed=0))
    before, learner.model = learner.policy, mbrl.Dynamics(env.system_spec, Backwards())
    learner.improve()
    assert learner.policy([0.1, 0.0]) == before([0.1, 0.0])


def test_a_horizon_that_is_too_short_is_not_blamed_on_the_motor():
    env = gym.make(PENDULUM, steps=30)
    last = PILCO.from_env(env, iterations=8, horizon=5).learn(env, 4, progress=False).history[-1]
    assert last.stalled == "search"
    assert "looks only 0.5 s ahead" in last.note and "motors" not in last.note
