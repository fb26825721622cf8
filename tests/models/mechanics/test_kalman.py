import numpy as np
import pytest
import scipy.linalg

import mbrl
from mbrl.models.mechanics.form import Layout
from mbrl.models.mechanics.kalman import KalmanFilter
from mbrl.models.mechanics.lagrangian.terms import series_form
from mbrl.models.mechanics.mechanism import Mechanism
from tests.models.mechanics.rough import SPEC, crane, identified

SPRING = mbrl.SystemSpec(["x", "v"], {"u": (-1, 1)}, 0.01, velocities={"x": "v"}, derived=["v"])
STEP = scipy.linalg.expm(0.01 * np.array([[0, 1, 0], [-4, -0.3, 1.5], [0, 0, 0]]))
A, B = STEP[:2, :2], STEP[:2, 2]


def spring_filter(delay):
    form = series_form(SPRING, np.ones(2))
    layout = form.terms.places(form)
    coefficients = np.zeros((1, Layout.of(form).size))
    coefficients[0, layout.inertia], coefficients[0, layout.forces] = 2, [-8, -0.6, 3, 0]
    return KalmanFilter(Mechanism(form, coefficients), delay, np.array([1e-4, 0]), np.array([0.5]))


@pytest.mark.parametrize("delay", [0, 3])
def test_on_a_linear_plant_it_is_the_textbook_filter_and_predictor(delay):
    rng, noise = np.random.default_rng(0), 0.5 * np.array([[1e-6 / 3, 1e-4 / 2], [1e-4 / 2, 0.01]])
    readings, sent = rng.normal(0, 0.1, 40), np.r_[[0] * delay, rng.uniform(-1, 1, 40)]
    readings[[10, 11]] = np.nan
    tracker = spring_filter(delay).track(mbrl.Memory(SPRING))
    x, p = np.array([readings[0], 0]), np.diag([1e-4, 0.3**2])
    for t, reading in enumerate(readings):
        if t:
            x, p = A @ x + B * sent[t - 1], A @ p @ A.T + noise
        if np.isnan(reading):
            tracker.miss()
        else:
            if t:
                gain = p[:, 0] / (p[0, 0] + 1e-4)
                x, p = x + gain * (reading - x[0]), p - np.outer(gain, p[0])
            ahead = x
            for action in sent[t : t + delay]:
                ahead = A @ ahead + B * action
            assert tracker.observe(np.array([reading, 0]), ["v"]) == pytest.approx(ahead, abs=1e-6)
        tracker.applied(np.array([9.0]))  # a wrapper then replaces it
        tracker.applied(sent[t + delay, None])


def test_it_uses_no_future_sample_and_beats_differences():
    (episode, truth), model = crane(7), identified()
    states = model.estimate(episode)
    early = mbrl.Episode(episode.observations[:101], episode.actions[:100])
    assert np.array_equal(model.estimate(early), states[:101])
    derived = episode.completed(SPEC).observations
    assert ((states[:, :4] - truth).std(0) < 0.5 * (derived - truth).std(0))[2:].all()


def test_a_long_recording_is_followed_as_one_filter_would():
    model, memory, rng = spring_filter(2), mbrl.Memory(SPRING, actions=2), np.random.default_rng(0)
    path, sent = rng.normal(0, 0.1, (1701, 2)), rng.uniform(-1, 1, (1700, 1))
    tracker, expected = model.track(memory), []
    for reading, action in zip(path, [*sent, sent[0]], strict=True):
        expected.append(tracker.observe(reading, ["v"]))
        tracker.applied(action)
    assert model.follow(memory, [path], [sent])[0] == pytest.approx(np.array(expected), abs=1e-6)


def test_wrapped_angles_and_a_wild_reading_leave_it_on_track():
    (episode, truth), model = crane(7), identified()
    tracker = model.estimator.track(model.memory)
    for t, (reading, action) in enumerate(zip(episode.observations, episode.actions, strict=False)):
        seen = [1e200 if t == 50 else reading[0], reading[1] % (2 * np.pi), 0, 0]
        state = tracker.observe(np.array(seen), ["v", "omega"])
        tracker.applied(action)
    assert SPEC.difference(state[:4], truth[-2]) == pytest.approx(0, abs=0.1)
