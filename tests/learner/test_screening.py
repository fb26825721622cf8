"""Honest episodes of many kinds must pass; reversed, mis-scaled and repeated ones must not."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mbrl
from mbrl.learner.overlap import unseen
from mbrl.learner.screening import check_consistent

SPEC = mbrl.SystemSpec(
    ["theta", "omega"], {"u": (-2, 2)}, 0.05, angles=["theta"], velocities={"theta": "omega"}
)
STYLES = "gentle", "wild", "sine", "swing-up", "balance"


def run(seed, style="wild", steps=80, *, delay=0, noise=1e-3, cart=False, tacho=True, sign=1):
    """A pendulum, driven at its pivot or by a cart, whose push changes sign with the angle."""
    rng = np.random.default_rng(seed)
    theta, omega, smooth = np.pi * (style == "balance") + 0.05 * rng.normal(), 0.0, 0.0
    rows, sent, frequency = [], [0.0] * delay, rng.uniform(0.1, 1.5)
    for step in range(steps + 1):
        rows.append(seen := np.array([theta, omega]) + noise * rng.normal(size=2))
        lever = np.cos(seen[0]) if cart else 1.0
        smooth = 0.7 * smooth + 0.7 * rng.normal()
        action = {
            "gentle": 0.1 * smooth,
            "wild": 1.4 * smooth,
            "sine": np.sin(frequency * step),
            "swing-up": 2 * np.sign(seen[1] * lever),
            "balance": lever * (8 * np.sin(seen[0]) - 1.2 * seen[1]),
        }[style]
        sent.append(np.clip(action, -2, 2))
        push = 4 * sign * sent[step] + 20 * noise * rng.normal()
        for _ in range(5):
            friction = 0.3 * omega + 0.2 * np.sign(omega)
            omega += 0.01 * (push * (np.cos(theta) if cart else 1) - 12 * np.sin(theta) - friction)
            theta += 0.01 * omega
    return mbrl.Episode(np.array(rows)[:, : 1 + tacho], sent[delay:-1])


def cut(episode, start=0, stop=80, decimals=15):
    observations, actions = episode.observations[start : stop + 1], episode.actions[start:stop]
    return mbrl.Episode(observations.round(decimals), actions.round(decimals))


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.integers(0, 10**6),
    st.lists(st.tuples(st.sampled_from(STYLES), st.integers(1, 120)), min_size=2, max_size=4),
    st.fixed_dictionaries(
        {
            "delay": st.integers(0, 6),
            "noise": st.sampled_from([1e-5, 1e-3, 3e-2]),
            "cart": st.booleans(),
            "tacho": st.booleans(),
        }
    ),
)
def test_an_honest_episode_is_never_refused(seed, kinds, rig):
    *known, new = (run(seed + i, *kind, **rig) for i, kind in enumerate(kinds))
    assert check_consistent(SPEC, known, new) is None


@pytest.mark.parametrize("rig", [{}, {"delay": 2}, {"tacho": False}, {"noise": 0.02}])
@pytest.mark.parametrize("style", ["wild", "swing-up"])
def test_a_reversed_motor_is_refused(rig, style):
    honest = run(1, style, **rig)
    mirrored = mbrl.Episode(honest.observations, -honest.actions)
    with pytest.raises(mbrl.InputError, match=r"u moves the plant the opposite way.*force"):
        check_consistent(SPEC, [run(0, **rig)], mirrored)


def test_the_reversed_one_of_two_motors_is_named():
    spec = mbrl.SystemSpec(["a", "b"], {"left": (0, 1), "right": (0, 1)}, 0.1)
    rng = np.random.default_rng(0)

    def drive(signs):
        actions, states = rng.uniform(size=(60, 2)), [np.zeros(2)]
        for action in (actions - 0.5) * signs:
            states.append(0.9 * states[-1] + [[1, 1], [1, -1]] @ action + 0.01 * rng.normal(size=2))
        return mbrl.Episode(states, actions)

    with pytest.raises(mbrl.InputError, match="episode right moves"):
        check_consistent(spec, [drive([1, 1])], drive([1, -1]))


def test_actions_far_past_the_limits_are_refused_even_in_the_first_episode():
    episode = run(0)
    with pytest.raises(mbrl.InputError, match=r"u reaches -?2000.*\(-2, 2\).*force"):
        check_consistent(SPEC, [], mbrl.Episode(episode.observations, 1000 * episode.actions))
    check_consistent(SPEC, [], mbrl.Episode(episode.observations, 2 * episode.actions))


@pytest.mark.parametrize("tacho", [True, False])
@pytest.mark.parametrize("decimals", [1, 2, 4, 15])
def test_a_copy_holds_nothing_new_however_it_is_rounded_or_trimmed(tacho, decimals):
    episode = run(0, tacho=tacho)
    assert unseen(SPEC, [run(1), episode], cut(episode, decimals=decimals)) == []
    assert unseen(SPEC, [episode], cut(episode, 13, 60, decimals)) == []
    assert unseen(SPEC, [cut(episode, decimals=decimals)], episode) == []


def test_a_recording_that_grows_gives_each_step_once():
    episode, known = run(0, tacho=False), []
    for stop in 30, 55, 55, 80:
        known += unseen(SPEC, known, cut(episode, stop=stop))
    assert list(map(len, known)) == [30, 25, 25]
    assert np.vstack([part.actions for part in known]) == pytest.approx(episode.actions)
    assert known[-1].observations == pytest.approx(episode.completed(SPEC).observations[55:])


@pytest.mark.parametrize("style", STYLES)
def test_another_run_of_the_same_controller_is_new(style):
    new = run(9, style)
    assert unseen(SPEC, [run(seed, style) for seed in range(9)], new) == [new]


@pytest.mark.parametrize("decimals", [2, 3])
def test_rounding_is_seen_through_units_and_resampling(decimals):
    fast = run(0, "swing-up", 400)
    degrees = np.degrees(np.angle(np.exp(1j * fast.observations[:-1, 0])))
    time = 0.01 * np.arange(400)
    log = pd.DataFrame(
        {"time": time, "theta [deg]": degrees, "u": fast.actions[:, 0] * np.cos(time)}
    )
    first, copy = (mbrl.read_log(table, SPEC)[0] for table in (log, log.round(decimals)))
    assert unseen(SPEC, [first], copy) == []


def test_a_replay_of_the_same_actions_is_new():
    first = run(0)
    noise = np.random.default_rng(0).normal(0, 1e-3, first.observations.shape)
    replay = mbrl.Episode(first.observations + noise, first.actions)
    assert unseen(SPEC, [first], replay) == [replay]
