"""A submersible's policy, moved to one with other ballast and drag, and a dead thruster."""

import dataclasses
import functools

import numpy as np
import pytest
import scipy.optimize
import torch

import mbrl
from controllers import PolicyAdjustment, export_c, load
from controllers.adjustment.models import before_tumbling
from controllers.adjustment.reference import accelerations
from controllers.adjustment.tracking import tracking_costs
from mbrl.envs.free_body import FreeBodyEnv, cross
from mbrl.policies.explorer import Explorer
from mbrl.policies.function import FunctionPolicy
from mbrl.policies.network import NetworkPolicy
from tests.models.mechanics.test_free_body import VIEWS, turned
from tests.symbolic.test_c_code import Compiled

BODY = VIEWS["depth"]
STATES = ["u", "v", "w", "depth", *BODY.angular_velocity, *BODY.attitude]
SPEC = mbrl.SystemSpec(STATES, {f"t{i}": (-1, 1) for i in range(6)}, 0.1, body=BODY)
# Three thrusters point ahead and three down. Rows: forces, and then torques.
MIXER = np.zeros((6, 6))
MIXER[[0, 5], :3] = [1, 1, 1], [2, -2, 1]
MIXER[[2, 3, 4], 3:] = [1, 1, 1], [2, -2, 0], [1, 1, -2]


class Submersible(FreeBodyEnv):
    UP, draw = -1, None

    def __init__(self, thrusts=1.0, drag=1.0, weight=0.0, trim=0.0, lag=0.1):
        self.mixer, self.drag, self.weight, self.trim = MIXER * thrusts, drag, weight, trim
        cost = mbrl.SaturatingCost(SPEC, {"attitude": (1, 0, 0, 0)}, {"attitude": 1.0})
        super().__init__(SPEC, cost, np.ones(6), lag, [0.002] * 4, 80, 0.1, None)

    def thrust(self, motors):
        return self.mixer @ (motors * abs(motors))

    def load(self, vertical, speeds):
        static = np.append(self.weight * vertical, cross(np.array([self.trim, 0, 0.5]), vertical))
        return static - self.drag * (0.5 + abs(speeds)) * speeds

    def states_of(self, motion):
        return motion[[7, 8, 9, 2, 10, 11, 12, 3, 4, 5, 6]]


def target():
    return Submersible([1, 1, 0, 1, 0.7, 1], drag=1.3, weight=0.2, trim=0.3, lag=0.2)


@functools.cache
def source():
    """A model of the source, a linear law on its filter that circles at 1 m, and an episode."""
    env = Submersible()
    noise = Explorer(FunctionPolicy(SPEC, None), 0.6, 0, 0.7)
    model = mbrl.Dynamics(SPEC).fit([mbrl.run_episode(env, noise, seed=i) for i in range(2)])
    control = model.for_control(coarse=False)
    law = torch.nn.Linear(control.memory.space.feature_size, 6, dtype=torch.float64)
    gains = np.zeros((6, law.in_features))
    gains[[0, 2, 2, 3, 4, 5], [0, 3, 2, 4, 5, 6]] = -1, -1.5, -2, -2, -2, -1.5
    gains[[3, 4], [-2, -3]] = -3, 3  # on the vertical
    law.weight.data = torch.tensor(np.linalg.pinv(MIXER) @ gains)
    law.bias.data = torch.tensor(np.linalg.pinv(MIXER) @ [1.2, 0, 1.5, 0, 0, 1])
    policy = NetworkPolicy(control.memory, law, estimator=control.estimator)
    return model, policy, mbrl.run_episode(env, policy, seed=0)


@functools.cache
def learner():
    return PolicyAdjustment(SPEC, *source()[1:]).learn(target(), progress=False)


def gap(policy):
    """From the source's path, at the most, in the states' units."""
    path = mbrl.run_episode(target(), policy, seed=0).observations
    return abs(SPEC.difference(path, source()[2].observations)).max()


def test_one_trial_restores_the_motion_and_names_the_dead_thruster():
    assert gap(source()[1]) > 0.4
    assert gap(learner().policy) < 0.12
    note = learner().history[0].note
    assert "No effect of t2 shows" in note
    assert "excitation" not in note
    assert learner().feasibility.ok


def test_the_allocation_converges_to_scipys():
    allocation, rng = learner().adjusted.allocation, np.random.default_rng(0)
    low, high = -np.ones(6), np.ones(6)
    for state in source()[2].observations[::20]:
        sent = rng.uniform(-1, 1, 6)
        wanted = accelerations(allocation.reference.mechanism, state, sent)
        metric = allocation.metric(wanted[None])

        def errors(outputs):
            miss = accelerations(allocation.target, state, outputs) - wanted  # noqa: B023
            return np.append(miss @ metric, outputs - sent)  # noqa: B023

        best = scipy.optimize.least_squares(errors, sent, bounds=(low, high)).fun
        ours = errors(allocation.solve(state, sent, sent, low, high, repeats=2))
        assert np.linalg.norm(ours) < 1.1 * np.linalg.norm(best) + 0.3


def test_a_turned_world_and_the_other_sign_change_nothing():
    policy, episode = learner().policy, learner().episodes[0]
    other = turned(SPEC, episode.observations)
    other[:, 3] -= 30  # the source policy's goal is a depth
    actions = []
    for path in episode.observations, other:
        policy.reset()
        actions.append([policy(state) for state in path[:30]])
    assert np.array(actions[1]) == pytest.approx(np.array(actions[0]), abs=1e-3)

    own = source()[2]
    moved = mbrl.Episode(turned(SPEC, own.observations), own.actions)
    assert tracking_costs(SPEC, [own], moved).max() < 1e-9
    assert tracking_costs(SPEC, [own], episode).max() > 0.5


def test_it_saves_and_exports(tmp_path):
    learner().save(tmp_path / "learner.mbrl")
    policy = load(tmp_path / "learner.mbrl", network=source()[1].network).policy
    episode = mbrl.run_episode(target(), learner().policy, seed=1, steps=20)
    export_c(policy, tmp_path / "pilot.c")
    pilot = Compiled(tmp_path / "pilot.c")
    pilot.call("reset")
    for seen, sent in zip(episode.observations, episode.actions, strict=False):
        assert policy(seen) == pytest.approx(sent, abs=1e-9)
        assert pilot(seen)[1] == pytest.approx(sent, abs=1e-4)
        pilot.call("applied", sent)


def test_a_users_own_policy_takes_the_source_model_that_is_given():
    model, policy, _ = source()

    def own(state):
        return policy.act(policy.memory.at_rest(state))

    episode = mbrl.run_episode(Submersible(), own, seed=0)
    other = PolicyAdjustment(SPEC, own, episode, source_model=model)
    other.add(learner().episodes)
    other.improve()
    assert gap(other.policy) < 0.12
    with pytest.raises(mbrl.InputError, match="target's states, body and dt"):
        wrong = mbrl.Dynamics(dataclasses.replace(SPEC, dt=0.2))
        PolicyAdjustment(SPEC, own, episode, source_model=wrong)


def test_a_tumble_is_left_out():
    episode = source()[2]
    spun = episode.observations.copy()
    spun[50:, 4] = 30
    assert len(before_tumbling(SPEC, episode)) == 80
    assert len(before_tumbling(SPEC, mbrl.Episode(spun, episode.actions))) == 50


def test_an_inverse_model_holds_at_any_place_and_heading():
    episode = learner().episodes[0]
    model, path = mbrl.InverseDynamics(SPEC).fit(episode), episode.observations[:10]
    other = turned(SPEC, path)
    assert model.action(other[:-1], other[1:]) == pytest.approx(
        model.action(path[:-1], path[1:]), abs=1e-6
    )
