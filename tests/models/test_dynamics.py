"""`Dynamics` on a clean plant."""

from dataclasses import replace

import numpy as np
import pytest

import mbrl
from mbrl.core.errors import Error
from tests.rigs import PENDULUM, pendulum, swing

TRAINING, TEST = [pendulum(0), pendulum(1)], pendulum(2, 30)
STATES, ACTIONS = TEST.observations[:-1], TEST.actions


@pytest.fixture(scope="module")
def model():
    return mbrl.Dynamics(PENDULUM).fit(TRAINING)


def changed(episodes, observations=lambda x: x, actions=lambda u: u):
    return [mbrl.Episode(observations(e.observations), actions(e.actions)) for e in episodes]


def error(model, states=STATES):
    """The RMS error (2,) of the first two states' predictions, against the true plant."""
    truth = [swing(x, u) for x, (u,) in zip(STATES, ACTIONS, strict=True)]
    return np.sqrt(np.square(model.predict(states, ACTIONS).mean[:, :2] - truth).mean(0))


def test_a_clean_plant_gets_a_plain_and_accurate_model(model):
    assert (model.memory.depth, model.delay, len(model.fitted.outliers)) == (0, 0, 0)
    assert (error(model) < [0.002, 0.02]).all()
    assert model.fitted.sensor_sd == pytest.approx([0.002, 0.01], rel=0.35)


@pytest.mark.parametrize("factor", [1e3, 1e-3])
def test_units_dont_matter(factor):
    spec = replace(PENDULUM, angles=[], safe_action=None)
    scaled = replace(spec, actions={"torque": (-2 * factor, 2 * factor)})
    episodes = changed(TRAINING, lambda x: factor * x, lambda u: factor * u)
    plain = mbrl.Dynamics(spec).fit(TRAINING).predict(STATES, ACTIONS)
    other = mbrl.Dynamics(scaled).fit(episodes).predict(factor * STATES, factor * ACTIONS)
    assert other.mean / factor == pytest.approx(plain.mean, abs=1e-5)
    assert other.variance / factor**2 == pytest.approx(plain.variance, rel=1e-2)


@pytest.mark.parametrize("turn", [lambda a: a % (2 * np.pi), lambda a: a - 6 * np.pi])
def test_angles_may_be_wrapped_or_shifted(model, turn):
    def turned(x):
        return np.c_[turn(x[:, 0]), x[:, 1]]

    other = mbrl.Dynamics(PENDULUM).fit(changed(TRAINING, turned)).predict(turned(STATES), ACTIONS)
    plain = model.predict(STATES, ACTIONS)
    assert other.mean - turned(STATES) == pytest.approx(plain.mean - STATES, abs=1e-5)
    assert other.variance == pytest.approx(plain.variance, rel=1e-2)


@pytest.mark.parametrize(
    "repeats",
    [TRAINING * 2, [mbrl.Episode(np.zeros((301, 2)), np.zeros(300))]],
    ids=["episodes added again", "a long rest"],
)
def test_repeated_rows_dont_distort_the_fit(model, repeats):
    other = mbrl.Dynamics(PENDULUM).fit(TRAINING + repeats)
    assert other.memory.depth == 0
    assert (error(other) < 1.5 * error(model)).all()
    spreads = [m.predict(STATES, ACTIONS).variance.mean(0) ** 0.5 for m in (model, other)]
    assert spreads[1] == pytest.approx(spreads[0], rel=0.2)


def test_a_constant_column_has_no_say_when_it_changes_later():
    def beside(x, volts):
        return np.c_[x, np.full(len(x), volts)]

    model = mbrl.Dynamics(PENDULUM, rigid_body=False).fit(TRAINING)
    spec = replace(PENDULUM, states=[*PENDULUM.states, "volts"])
    other = mbrl.Dynamics(spec).fit(changed(TRAINING, lambda x: beside(x, 12.1)))
    step = other.predict(beside(STATES, 12.101), ACTIONS)
    assert step.mean == pytest.approx(beside(model.predict(STATES, ACTIONS).mean, 12.101), abs=1e-4)
    assert np.isfinite(step.variance).all()

    later = changed(TRAINING[:1], lambda x: beside(x, 12.1))
    later += changed(TRAINING[1:], lambda x: beside(x, 12.101))
    assert (error(other.fit(later), beside(STATES, 12.103)) < 1.5 * error(model)).all()


def test_a_noise_free_plant_is_learned_closely():
    exact = mbrl.Dynamics(PENDULUM).fit([pendulum(seed, noise=0) for seed in (0, 1)])
    assert (exact.memory.depth, len(exact.fitted.outliers)) == (0, 0)
    assert (error(exact) < 1e-3).all()


@pytest.mark.parametrize("steps", [1, 2, 5])
def test_a_few_steps_are_enough_to_fit(steps):
    step = mbrl.Dynamics(PENDULUM).fit(pendulum(0, steps)).predict(STATES, ACTIONS)
    assert np.isfinite([step.mean, step.variance]).all()


def test_a_plant_that_never_moved_is_predicted_to_stay():
    still = mbrl.Dynamics(PENDULUM).fit(mbrl.Episode(np.zeros((31, 2)), np.zeros(30)))
    assert still.simulate([0, 0], np.zeros((3, 1))) == pytest.approx(0)


def test_a_simulation_chains_predictions(model):
    first = model.predict(STATES[0], ACTIONS[0]).mean
    expected = [first, model.predict(first, ACTIONS[1]).mean]
    assert model.simulate(STATES[0], ACTIONS[:2]) == pytest.approx(np.array(expected))


def test_mistakes_are_named_and_leave_the_model_as_it_was(model):
    before = model.predict(STATES, ACTIONS).mean
    with pytest.raises(mbrl.InputError, match="names 2 columns: theta, omega"):
        model.fit(mbrl.Episode(np.zeros((3, 3)), np.zeros(2)))
    with pytest.raises(mbrl.InputError, match=r"actions must have shape \(30, 1\)"):
        model.predict(STATES, ACTIONS[:5])
    with pytest.raises(Error, match="call `fit"):
        mbrl.Dynamics(PENDULUM).predict(STATES, ACTIONS)
    assert np.array_equal(model.predict(STATES, ACTIONS).mean, before)
