"""The structure of observations that nobody has described."""

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mbrl
from controllers import PILCO
from mbrl.system.discovery import discover
from mbrl.system.stops import find_stops, smooth_pieces
from tests.reaching import Arm, Point, box, tip
from tests.support import explore


def test_nested_parts_are_read_by_name_in_any_order():
    env = Point()
    parts = gym.spaces.Tuple([box(1), gym.spaces.Box(0, 1, (2, 2))])
    env.observation_space = gym.spaces.Dict(a=gym.spaces.Dict(b=box(2)), c=parts)
    spec = mbrl.spec_of(env)
    assert spec.states == ("a/b[0]", "a/b[1]", "c/0", *(f"c/1[{i}]" for i in range(4)))
    seen = {"c": (np.array([3]), np.array([[4, 5], [6, 7]])), "a": {"b": [1, 2]}}
    episode = mbrl.Episode([seen, seen], [[0, 0]]).completed(spec)
    assert episode.observations.tolist() == [[1, 2, 3, 4, 5, 6, 7]] * 2
    assert mbrl.FunctionPolicy(spec, lambda x: x["a"]["b"])(seen).tolist() == [1, 1]
    with pytest.raises(mbrl.InputError, match="no entry 'c/0'"):
        mbrl.FunctionPolicy(spec)({"a": seen["a"]})


@pytest.mark.parametrize(
    "part",
    [gym.spaces.Discrete(3), gym.spaces.Box(0, 255, (8, 8, 3), np.uint8), gym.spaces.Text(4)],
)
def test_a_part_that_cannot_be_served_is_named_before_any_episode(part):
    env = Point()
    env.observation_space = gym.spaces.Dict(place=box(2), odd=part)
    with pytest.raises(mbrl.InputError, match="observation's 'odd'"):
        PILCO.from_env(env)


def test_a_goal_is_context_and_a_copy_is_left_out():
    env = Point()
    spec = discover(raw := mbrl.spec_of(env), [explore(env)[0].completed(raw)]).spec
    assert spec.states == ("place[0]", "place[1]", "target[0]", "target[1]")
    assert spec.context == spec.states[2:]


def test_a_hidden_target_and_the_angles_are_found_from_the_geometry():
    env = Arm()
    decoding = discover(mbrl.spec_of(env), explore(env))
    assert decoding.spec.angles == ("x0", "x1") and decoding.spec.n_states == 6
    q, target = np.array([2.5, -2.0]), np.array([0.1, -0.7])
    observation = np.r_[q, target - tip(q), 3, 4, 0]
    assert decoding.decode(observation) == pytest.approx([*q, *target, 3, 4], abs=1e-6)
    assert decoding.encode(decoding.decode(observation)) == pytest.approx(observation)


@given(st.integers(0, 1000), st.integers(2, 60), st.floats(0.5, 0.99))
def test_smooth_states_of_their_own_are_all_kept(seed, steps, smoothness):
    rng = np.random.default_rng(seed)
    rows = np.zeros((steps + 1, 6))
    for t in range(steps):
        rows[t + 1, 1:] = smoothness * rows[t, 1:] + rng.standard_normal(5)
        rows[t + 1, 0] = rows[t, 0] + 0.1 * rows[t + 1, 1]
    raw = mbrl.SystemSpec(list("abcdef"), {"u": (-1, 1)}, 0.1)
    spec = discover(raw, [mbrl.Episode(rows, rng.random(steps))]).spec
    assert spec.states == raw.states and not spec.context


def test_a_hard_stop_is_found_and_its_steps_are_left_out():
    env = Arm(steps=150, stop=1.5)
    spec = mbrl.SystemSpec(
        list("abxyvwz"), mbrl.spec_of(env).actions, 0.05, (), {"a": "v", "b": "w"}
    )
    stops = find_stops(spec, episodes := explore(env, 2))
    assert stops == {"b": (-np.inf, 1.5)}
    assert (
        max(piece.observations[:, 1].max() for piece in smooth_pieces(spec, episodes, stops)) < 1.5
    )
    assert not find_stops(spec, explore(Arm(steps=150), 2))
