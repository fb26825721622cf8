"""What `Dynamics` finds out by itself about plants with the faults of real ones."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import mbrl
from controllers import PILCO, load
from mbrl.models.outliers import NINETY
from mbrl.models.selection.cross_validation import CrossValidated
from mbrl.models.steps import Transitions
from mbrl.report.windows import Windows
from mbrl.rollout.moments.gaussian import Gaussian
from mbrl.rollout.moments.path import MomentSimulator
from mbrl.rollout.particles import Particles
from mbrl.symbolic.parametric import ParametricDynamics
from tests.rigs import HEATER, PENDULUM, heater, pendulum, rubbing
from tests.support import Sled, tensor

SAVED = Path(__file__).parents[1] / "saved" / "late-pendulum.mbrl"


def error(model, episode, horizon=10):
    windows = Windows.of([episode], model, horizon, skip=8)
    return windows.error(windows.by_model(model))[-1]


def coverage(model, episode):
    step = model.predict_episode(episode)
    return (abs(episode.observations[1:] - step.mean) < NINETY * step.variance**0.5).mean()


def forgetful(spec, episodes):
    return mbrl.Dynamics(spec, memory=mbrl.Memory(spec)).fit(episodes)


@pytest.mark.parametrize("rigid_body", [True, False])
@pytest.mark.parametrize("delay", [1, 3])
def test_a_delay_is_found(delay, rigid_body):
    model = mbrl.Dynamics(PENDULUM, rigid_body=rigid_body)
    model.fit([pendulum(seed, delay=delay) for seed in (0, 1)])
    assert model.delay == delay
    if model.form != "linear":  # on small swings, that may win by filtering the sensors' noise
        assert (model.memory.actions, model.memory.changes) == (delay, 0)
    test = pendulum(2, 150, delay=delay)
    assert (error(model, test) < [0.02, 0.06]).all()
    assert 0.8 < coverage(model, test) < 0.97


def test_a_hidden_velocity_is_made_up_for_by_history():
    spec = mbrl.SystemSpec(["theta"], PENDULUM.actions, PENDULUM.dt, angles=["theta"])
    *training, test = (
        mbrl.Episode(e.observations[:, 0], e.actions) for e in map(pendulum, range(3))
    )
    model = mbrl.Dynamics(spec).fit(training)
    assert model.memory.changes >= 1
    assert error(model, test) < 0.15 * error(forgetful(spec, training), test)


def test_a_heater_with_dead_time_and_a_hidden_element(tmp_path):
    model, test = mbrl.Dynamics(HEATER).fit(heater(0)), heater(1)
    assert model.delay == 3
    assert error(model, test) < 0.2 * error(forgetful(HEATER, heater(0)), test)
    assert 0.8 < coverage(model, test) < 0.97

    model.save(tmp_path / "model.mbrl")
    so_far, plan = mbrl.Episode(test.observations[:51], test.actions[:50]), test.actions[50:60]
    path = load(tmp_path / "model.mbrl").simulate(so_far, plan)
    assert np.array_equal(path, model.simulate(so_far, plan))
    assert path == pytest.approx(test.observations[51:61], abs=1.0)


def test_a_plant_logged_far_faster_than_it_moves_gets_a_long_memory():
    episode, test = (heater(seed, 600, delay=0, noise=0.6) for seed in (0, 1))
    model = mbrl.Dynamics(HEATER).fit(episode)
    assert model.memory.depth >= 10
    assert error(model, test) < 1.5 * 0.6


def test_a_bare_state_gets_a_wider_interval_than_a_known_history():
    model, test = mbrl.Dynamics(PENDULUM).fit(pendulum(0, 100, delay=1)), pendulum(1, 200, delay=1)
    bare = model.predict(test.observations[:-1], test.actions)
    assert (bare.variance > model.predict_episode(test).variance)[:, 1].all()
    assert (
        0.8 < (abs(test.observations[1:] - bare.mean) < NINETY * bare.variance**0.5).mean() < 0.97
    )


def test_wild_readings_are_left_out():
    episode, test = pendulum(0, 150), pendulum(1)
    clean = error(mbrl.Dynamics(PENDULUM).fit(episode), test)
    episode.observations[[30, 77, 120], [1, 0, 1]] += [1e4, 1.5, -8]
    model = mbrl.Dynamics(PENDULUM).fit(episode)
    assert set(model.fitted.outliers) == {29, 30, 76, 77, 119, 120}
    assert (error(model, test) < 1.3 * clean).all()


@pytest.mark.parametrize(("rigid_body", "most"), [(True, 20), (False, 7)])
def test_unlogged_pushes_are_left_out(rigid_body, most):
    """A mechanism is judged on windows of several steps, and leaves those out whole."""
    torques = pendulum(0, 150).actions[:, 0]
    pushed = pendulum(0, torques=torques + 8 * np.isin(np.arange(150), [40, 41, 100]))
    model = mbrl.Dynamics(PENDULUM, rigid_body=rigid_body).fit(
        mbrl.Episode(pushed.observations, torques)
    )
    assert {40, 41, 100} <= set(model.fitted.outliers) and len(model.fitted.outliers) <= most
    assert (error(model, pendulum(1)) < [0.02, 0.06]).all()


def test_a_mechanism_with_dry_friction_is_predicted_beyond_its_logs():
    mechanism, episode = rubbing()
    plain = mbrl.Dynamics(replace(PENDULUM, velocities={})).fit(episode)
    test = pendulum(1, noise=0, dry=1.0, torques=0.8 * np.sin(0.15 * np.arange(100)))
    assert (error(mechanism, test) < 0.6 * error(plain, test)).all()


def test_every_form_of_a_model_with_dry_friction_takes_the_same_step(tmp_path):
    """The first release gave the GP the direction of motion as a further input."""
    model, action = load(SAVED), [0.5]
    assert len(model.regressor.fitted.inputs.signs) == 1
    model.save(tmp_path / "model.mbrl")
    mean, form = model.predict([0.2, 0.03], action).mean, ParametricDynamics(model)
    assert np.array_equal(load(tmp_path / "model.mbrl").predict([0.2, 0.03], action).mean, mean)
    state = model.extended_start([0.2, 0.03], np.array([action]))
    assert form.function(state, action, form.parameters(model)).full()[:2, 0] == pytest.approx(mean)
    moments = MomentSimulator(model, np.random.default_rng(0))
    start = Gaussian(tensor(state), tensor(np.zeros((len(state),) * 2)))
    _, after = moments(start, moments.open_loop(np.array([action])), 1)
    assert after.mean[:2].numpy() == pytest.approx(mean, abs=0.003)


def test_a_derived_velocity_is_noisy_for_the_policy():
    episodes = [mbrl.Episode(e.observations[:, 0], e.actions) for e in map(pendulum, range(3))]
    model = mbrl.Dynamics(PENDULUM, memory=mbrl.Memory(PENDULUM, actions=1)).fit(episodes)
    assert model.memory.derived == ("omega",)
    assert model.fitted.sensor_sd == pytest.approx([0.002, 0.002 * 2**0.5 / 0.05], rel=0.3)
    noise = Particles.draw(model, np.zeros((4, 3)), 50, np.random.default_rng(0)).sensor
    assert noise[:, 1:, 1] == pytest.approx(np.diff(noise[..., 0]) / 0.05)


def test_left_out_errors_match_refitting_without_the_step():
    steps = Transitions.of([pendulum(0, 40)], mbrl.Memory(PENDULUM))
    candidate = CrossValidated.fit(steps, mbrl.GaussianProcess(), None)
    x, y = steps.inputs, steps.targets
    ignored = 1e12 * (np.arange(40) == 17)[:, None]
    without = mbrl.GaussianProcess()
    without.hint(steps.hints())
    without.condition(candidate.priors, x, y, y.new_tensor(ignored))
    expected = (y[17] - without.predict(x[17])).numpy()
    assert candidate.residuals()[1][17] == pytest.approx(expected, rel=1e-3)


def test_a_model_saved_by_the_first_release_predicts_as_it_did():
    """It has a delay and dry friction."""
    model = load(SAVED)
    so_far = mbrl.Episode([[0.0, 0.0], [0.01, 0.2], [0.02, 0.3]], [1.0, -1.0])
    expected = np.array([[0.038226, 0.429031], [0.052736, 0.151384]])
    assert model.simulate(so_far, np.zeros((2, 1))) == pytest.approx(expected, abs=1e-6)
    variance = model.predict([0.1, 0.2], [0.5]).variance
    assert variance == pytest.approx([4.1691e-05, 0.049461], rel=1e-4)


def test_pilco_controls_a_late_plant_from_its_positions_alone():
    def run(policy):
        env, pending = Sled(steps=40), [0.0]
        positions, actions = [env.reset(seed=len(learner.episodes))[0][:1]], []
        for _ in range(40):
            actions.append(policy(positions[-1]))
            positions.append(env.step(pending)[0][:1])
            pending = actions[-1]
        return mbrl.Episode(positions, actions)

    learner = PILCO(Sled().system_spec, Sled().cost, iterations=60)
    for _ in range(3):
        learner.add(run(learner.explorer))
        learner.improve()
    assert learner.model.delay == 1
    assert run(learner.policy).observations[-10:] == pytest.approx(0.5, abs=0.05)
