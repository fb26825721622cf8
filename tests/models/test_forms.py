"""The linear mean with lags, the GP on what it misses, and the choice among them."""

import numpy as np
import pytest
import scipy.signal
from hypothesis import given, settings
from hypothesis import strategies as st

import mbrl
from benchmarks.mpc import cart_pole_model
from mbrl.models.selection.cross_validation import CrossValidated, log_error_ratio
from mbrl.models.selection.simulation_error import Stretches, refined
from mbrl.models.steps import Transitions, model_inputs
from tests.rigs import PENDULUM, pendulum

SPEC = mbrl.SystemSpec(["y"], {"u": (-5, 5)}, 1.0)


def filtered(seed, b, a, steps=400, noise=0.0, hold=1):
    rng = np.random.default_rng(seed)
    u = rng.normal(size=steps + 1).repeat(hold)[: steps + 1]
    return mbrl.Episode(rng.normal(scipy.signal.lfilter(b, a, u), noise), u[:-1])


def spring(seed, steps):
    """A hardening spring's position, under band-limited noise."""
    rng, x, v, seen = np.random.default_rng(seed), 0.0, 0.0, []
    noise = scipy.signal.lfilter(*scipy.signal.butter(8, 0.65), rng.normal(size=steps + 1))
    forces = 0.028 * scipy.signal.resample_poly(noise, 10, 1)
    for force in forces:
        seen.append(x)
        v += 0.07 * (force - x - 4 * x**3 - 0.09 * v)
        x += 0.07 * v
    return mbrl.Episode(rng.normal(seen[::10], 5e-5), forces[::10][:steps])


def free_run(model, test, known=40):
    so_far = mbrl.Episode(test.observations[: known + 1], test.actions[:known])
    misses = model.simulate(so_far, test.actions[known:]) - test.observations[known + 1 :]
    return np.sqrt(np.square(misses).mean())


def linear_fit(episode, changes, actions):
    steps = Transitions.of([episode], mbrl.Memory(SPEC, changes, actions))
    return CrossValidated.fit(steps, mbrl.GaussianProcess(), None, form="linear")


def test_the_linear_mean_is_least_squares():
    fit = linear_fit(filtered(0, [0, 1, 0.5], [1, -1.2, 0.5], noise=0.05), 2, 1)
    x = np.c_[fit.steps.inputs, np.ones(len(fit.targets))]
    expected = x @ np.linalg.lstsq(x, fit.targets.numpy())[0]
    assert fit.regressor.predict(fit.steps.inputs).numpy() == pytest.approx(expected, abs=1e-3)


def test_a_noise_free_linear_plant_is_recovered():
    plant = [0, 0, 0, 1, 0.5], [1, -1.2, 0.5]
    model = mbrl.Dynamics(SPEC).fit(filtered(0, *plant))
    assert (model.form, model.memory.changes, model.memory.actions) == ("linear", 1, 3)
    assert free_run(model, filtered(1, *plant)) < 1e-3


def test_a_slow_plant_on_a_fast_clock_is_simulated_below_the_noise():
    plant = [0, 2e-4], np.poly([0.99, 0.98])
    model = mbrl.Dynamics(SPEC).fit(filtered(0, *plant, 3000, noise=0.02, hold=100))
    assert free_run(model, filtered(1, *plant, 1000, hold=100)) < 0.02


def test_the_gp_learns_what_the_linear_mean_misses_and_fades_beyond_the_data():
    model = mbrl.Dynamics(SPEC).fit(spring(100, 1500))
    assert model.form == "linear + GP"
    assert free_run(model, spring(101, 600)) < 0.005
    assert abs(model.simulate([2.0], np.zeros((300, 1)))[-50:]).max() < 0.5


def test_a_linear_model_cannot_win_by_learning_where_the_controller_took_the_plant():
    model = cart_pole_model(1)  # of swing-ups, on which a true model's simulations diverge
    assert (model.form, model.memory.depth) == ("regressor", 0)


def test_a_kept_memory_yields_to_clear_evidence():
    model = mbrl.Dynamics(SPEC).fit(filtered(0, [0, 1], [1, -0.8], noise=1e-3))
    assert model.delay == 0
    assert model.fit(filtered(0, [0, 0, 0, 1], [1, -0.8], noise=1e-3), keep_form=True).delay == 2


def test_fitting_simulations_removes_the_bias_that_sensor_noise_gives_least_squares():
    plain = linear_fit(filtered(0, [0, 0.02], [1, -1.7, 0.72], 1000, noise=0.02, hold=20), 1, 1)
    assert log_error_ratio(refined(plain), plain) < np.log(0.8)


def test_the_normal_equations_have_the_gradient_of_the_simulation_loss():
    steps = Transitions.of([pendulum(0, 100)], mbrl.Memory(PENDULUM, 1, 1))
    fit = CrossValidated.fit(steps, mbrl.GaussianProcess(8), None, form="linear").with_gentle_gp(
        steps
    )
    problem = Stretches(fit, np.arange(5, 80, 8) + np.arange(6)[:, None])
    weights = fit.regressor.weights().numpy()
    grams, moments = problem.normal_equations(weights, np.arange(10) % 5)
    gradient = grams.sum(0) @ weights.ravel() - moments.sum(0) + weights.ravel()
    nudge = 1e-7 * np.random.default_rng(0).normal(size=weights.shape)
    change = (problem.loss(weights + nudge) - problem.loss(weights - nudge)) / 2
    assert gradient @ nudge.ravel() == pytest.approx(change, rel=1e-3)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(*[st.integers(0, 4)] * 4)
def test_inputs_are_matched_between_memories(a, b, c, d):
    steps = Transitions.of([pendulum(0, 12)], mbrl.Memory(PENDULUM))
    old, new = steps.remembering(a, b), steps.remembering(c, d)
    x, y = (model_inputs(s.memory, s.states[-1], s.actions[-1]).numpy() for s in (old, new))
    sources = new.sources(old)
    assert np.array_equal(sources >= 0, np.isin(y, x))
    assert np.array_equal(y[sources >= 0], x[sources[sources >= 0]])
