"""Discrete actions, from the spec to the plant and back through a log."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from hypothesis import given
from hypothesis import strategies as st

import mbrl
from controllers import PILCO, MPCLearner, export_c, load
from mbrl.logs.resampling import longest_held

VALVE = 0.0, 0.25, 1.0


def plant(**more):
    actions = {"valve": (0, 1), "heat": (-1, 1)}
    return mbrl.SystemSpec(["level"], actions, 0.1, **{"levels": {"valve": VALVE}} | more)


class Strict(gym.Env):
    """It takes only members of its action space."""

    observation_space = Box(-1, 1, (1,))

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action)
        assert np.asarray(action).dtype == self.action_space.dtype
        return np.zeros(1, np.float32), 0.0, False, False, {}


@given(st.floats(-3, 3), st.floats(-1, 1))
def test_a_policy_sends_the_nearest_level_and_leaves_other_actions_alone(valve, heat):
    sent = mbrl.FunctionPolicy(plant(), lambda _: [valve, heat])([0.0])
    assert sent.tolist() == [min(VALVE, key=lambda level: abs(level - valve)), heat]


@pytest.mark.parametrize(
    ("space", "levels"),
    [
        (Discrete(3, start=-5), [{-5, -4, -3}]),
        (MultiDiscrete([2, 3], start=[1, -1]), [{1, 2}, {-1, 0, 1}]),
        (MultiBinary([2, 1]), [{0, 1}, {0, 1}]),
        (Box(2, 4, (1,), np.uint8), [{2, 3, 4}]),
    ],
)
def test_exploration_visits_each_level_of_a_space_evenly_and_nothing_else(space, levels):
    spec = mbrl.spec_of(env := Strict(space))
    assert [set(own) for own in spec.levels.values()] == levels
    episode = mbrl.run_episode(env, mbrl.Explorer(mbrl.FunctionPolicy(spec), 0.7, 0), steps=600)
    for column, own in zip(episode.actions.T, levels, strict=True):
        shares = [np.mean(column == level) for level in own]
        np.testing.assert_allclose(shares, 1 / len(own), atol=0.1)
    assert len(mbrl.run_episode(env, lambda _: [2.4] * len(levels), steps=2)) == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"levels": {"valve": [0.5]}}, "two or more"),
        ({"levels": {"valve": [0, 0, 1]}}, "once"),
        ({"levels": {"valve": [0, 2]}}, "leave its limits"),
        ({"levels": {"valve": [0, np.nan]}}, "finite"),
        ({"levels": {"vlave": [0, 1]}}, "Unknown name"),
        ({"levels": [0, 1]}, "by name"),
        ({"safe_action": [0.5, 0]}, "isn't at the levels"),
    ],
)
def test_bad_levels_are_refused(settings, message):
    with pytest.raises(mbrl.InputError, match=message):
        plant(**settings)


def test_zero_is_the_safe_action_only_if_it_is_a_level():
    def answer(*levels):
        spec = mbrl.SystemSpec(["x"], {"u": (-1, 1)}, 0.1, levels={"u": levels})
        return mbrl.FunctionPolicy(spec)([np.nan])

    assert answer(-1, 0, 1) == 0
    with pytest.raises(mbrl.InputError, match="no safe action"):
        answer(-1, 1)


def test_a_wrapper_that_makes_actions_discrete_keeps_the_spec_and_finds_the_safe_one():
    class Relay(gym.ActionWrapper):
        def action(self, action):
            return np.array([(2.5, -2.5, 0.0)[action]])

    env = Relay(gym.make("mbrl/PendulumSwingUp-v0"))
    env.action_space = Discrete(3)
    spec = mbrl.spec_of(env)
    assert (spec.angles, spec.levels) == (("theta",), {"torque": (0, 1, 2)})
    assert spec.safe_action == {"torque": 2}


def test_what_needs_continuous_actions_says_what_does_not(tmp_path):
    spec, env = plant(safe_action=[0, 0]), Strict(Discrete(2))
    smooth = mbrl.SystemSpec(["x"], {"u": (0, 1)}, 0.1)
    for attempt in [
        lambda: PILCO.from_env(env),
        lambda: PILCO(smooth).learn(env),
        lambda: export_c(mbrl.FunctionPolicy(spec), tmp_path / "valve.c"),
        lambda: MPCLearner(spec, mbrl.QuadraticCost(spec, {"level": 1}), planner="sqp"),
    ]:
        with pytest.raises(mbrl.InputError, match=r"discrete.*QLearner"):
            attempt()
    with pytest.raises(mbrl.InputError, match="rate limit"):
        MPCLearner(spec, rate_limits={"valve": 0.1})
    with pytest.raises(mbrl.InputError, match="its levels are"):
        MPCLearner(spec).add(mbrl.Episode([[0], [1]], [[0.5, 0]], [0]))


def test_levels_come_from_a_rig_file_and_survive_saving(tmp_path):
    (file := tmp_path / "rig.toml").write_text(
        'states = ["level"]\ndt = 0.1\nactions = { valve = [0, 1], heat = [-1, 1] }\n'
        "levels = { valve = [1, 0, 0.25] }"
    )
    assert mbrl.read_rig(file).spec == plant()
    mbrl.FunctionPolicy(plant()).save(tmp_path / "idle.mbrl")
    assert load(tmp_path / "idle.mbrl")([0.0]).tolist() == [0.25, 0]


@given(st.lists(st.tuples(st.integers(1, 9), st.sampled_from(VALVE)), min_size=1, max_size=12))
def test_a_step_has_the_level_that_was_held_longest(holds):
    ticks = np.repeat([level for _, level in holds], [length for length, _ in holds])
    steps, clock = len(ticks) // 7, np.cumsum([0, *(length for length, _ in holds[:-1])]) / 7
    found = longest_held(clock, np.array([[level] for _, level in holds]), steps)
    for (level,), own in zip(found, ticks[: 7 * steps].reshape(-1, 7), strict=True):
        assert (own == level).sum() == max((own == other).sum() for other in VALVE)


def test_a_log_keeps_to_the_levels_and_names_what_is_at_none(tmp_path):
    spec = mbrl.SystemSpec(["level"], {"relay": (0, 1)}, 0.3, levels={"relay": (0, 1)})

    def read(*words):
        rows = [f"{t / 10},{t / 50},{words[t // 4 % 2]}" for t in range(31)]
        (file := tmp_path / "log.csv").write_text("\n".join(["time,level,relay", *rows]))
        return mbrl.read_log(file, spec)[0].actions[:, 0].tolist()

    assert read("off", "ON") == read(0.0001, 0.9999) == [0, 1, 1, 0, 1, 0, 0, 1, 0, 1]
    with pytest.warns(UserWarning, match="none of its levels in 5 steps, as at 255"):
        read(0, 255)
