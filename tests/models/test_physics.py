import numpy as np
import pytest
import torch

import mbrl
from controllers import load
from mbrl.core.errors import Error
from tests.rigs import PENDULUM, pendulum

GUESSES = {"gain": 2.0, "gravity": 20.0, "damping": 1.0}


def equations(states, actions, gain, gravity, damping):
    theta, omega = states.unbind(-1)
    return torch.stack(
        [omega, gain * actions[..., 0] - gravity * theta.sin() - damping * omega], -1
    )


def fit(episodes, equations=equations, guesses=GUESSES):
    return mbrl.Dynamics(PENDULUM, physics=mbrl.Physics(equations, guesses)).fit(episodes)


@pytest.mark.parametrize("delay", [0, 2])
def test_parameters_and_delay_are_fitted_and_hold_far_from_the_data(delay):
    model = fit(pendulum(0, 80, delay=delay))
    truth = {"gain": 4.0, "gravity": 12.0, "damping": 0.4}
    assert model.physics.parameters == pytest.approx(truth, rel=0.05)
    assert model.physics.delay == model.delay == delay
    far = pendulum(1, noise=0, delay=delay, torques=2 * np.sign(np.sin(0.16 * np.arange(50))))
    path = model.simulate(mbrl.Episode(far.observations[:41], far.actions[:40]), far.actions[40:])
    assert path == pytest.approx(far.observations[41:], abs=0.1)


def test_the_gp_learns_what_the_equations_miss():
    def frictionless(states, actions, gain):
        return equations(states, actions, gain, 12.0, 0.0)

    model, test = fit(pendulum(0, 100), frictionless, {"gain": 2.0}), pendulum(1, 30, noise=0)
    states, actions = test.observations[:-1], test.actions
    alone = model.physics.advance(torch.tensor(states), torch.tensor(actions), PENDULUM.dt).numpy()
    errors = abs(np.array([model.predict(states, actions).mean, alone]) - test.observations[1:])
    assert errors[0, :, 1].mean() < 0.4 * errors[1, :, 1].mean()


def test_a_saved_model_asks_for_its_equations(tmp_path):
    episode, path = pendulum(0, 30), tmp_path / "model.mbrl"
    model = fit(episode)
    model.save(path)
    with pytest.raises(mbrl.InputError, match="equations="):
        load(path)
    again = load(path, equations=equations)
    assert np.array_equal(again.predict_episode(episode).mean, model.predict_episode(episode).mean)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda states, actions: states[..., 0], "the equations returned"),
        (lambda states, actions, mass: states, "The equations failed.*mass"),
        (lambda states, actions: states / 0, "aren't finite"),
    ],
)
def test_faulty_equations_are_explained(wrong, message):
    with pytest.raises(Error, match=message):
        fit(pendulum(0, 20), wrong, {})
