from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mbrl
from mbrl.logs.resampling import step_means
from tests.rigs import PENDULUM


def swinging(t):
    return pd.DataFrame({"t": t, "theta": 3 + np.sin(t), "omega": np.cos(t), "torque": np.sin(t)})


@given(st.lists(st.integers(1, 17), min_size=10, max_size=40))
def test_an_action_is_its_mean_over_the_step(tenths):
    actions = np.random.default_rng(0).normal(size=(len(tenths), 2))
    steps, held = sum(tenths) // 10, np.repeat(actions, tenths, axis=0)
    means = step_means(np.cumsum([0, *tenths]) / 10, actions, steps)
    assert means == pytest.approx(held[: 10 * steps].reshape(steps, 10, 2).mean(1))


def test_a_fast_jittered_clock_and_a_wrapped_angle():
    t = np.cumsum(np.append(0, np.random.default_rng(0).uniform(0.001, 0.009, 500)))
    frame = swinging(t)
    log = mbrl.read_log(frame.assign(theta=(frame.theta + np.pi) % (2 * np.pi) - np.pi), PENDULUM)
    grid = swinging(0.05 * np.arange(int(t[-1] / 0.05) + 1))
    assert log[0].observations == pytest.approx(grid[["theta", "omega"]].to_numpy(), abs=2e-5)
    assert log.dropped == {"rows that fill no whole step": (t > grid.t.max()).sum() - 1}


def test_gaps_and_restarts_begin_new_episodes():
    t = 0.05 * np.r_[0:11, 12:33, 0:31]
    log = mbrl.read_log(swinging(t), PENDULUM)
    assert [len(episode) for episode in log] == [10, 20, 30]
    assert log[1].observations[0, 1] == pytest.approx(np.cos(0.6))


def test_a_policy_derives_the_velocity_that_its_model_was_trained_on():
    frame = swinging(0.05 * np.arange(20)).drop(columns="omega")
    (episode,) = mbrl.read_log(frame, PENDULUM)
    seen = []
    policy = mbrl.FunctionPolicy(PENDULUM, lambda state: seen.append(state) or 0.0)
    for theta in frame.theta:
        policy([(theta + np.pi) % (2 * np.pi) - np.pi])
    assert episode.derived == ("omega",)
    assert episode.observations[1:, 1] == pytest.approx(np.diff(frame.theta) / 0.05)
    assert np.array(seen)[:, 1] == pytest.approx(episode.observations[:, 1])


@pytest.mark.parametrize(("highest", "terminated"), [(3.5, True), (4.5, False)])
def test_a_log_that_ends_outside_the_state_limits_was_terminated(highest, terminated):
    spec = replace(PENDULUM, state_limits={"theta": (2, highest)})
    assert mbrl.read_log(swinging(0.05 * np.arange(20)), spec)[0].terminated == terminated
