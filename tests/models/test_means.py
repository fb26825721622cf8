"""What `Dynamics` promises, whichever mean it has."""

import copy

import numpy as np
import pytest
import torch

import mbrl
from controllers import load
from mbrl.models.compiled.packing import can_pack
from mbrl.models.outliers import NINETY
from tests.rigs import HEATER, PENDULUM, heater, pendulum


def equations(states, actions, gravity, gain):
    return torch.stack(
        [states[..., 1], gain * actions[..., 0] - gravity * states[..., 0].sin()], -1
    )


def swings(seed):
    return pendulum(seed, 150, delay=1)


PHYSICS = mbrl.Physics(equations, {"gravity": 10, "gain": 3})
CASES = {
    "mechanism": (mbrl.Dynamics(PENDULUM), swings, "mechanism"),
    "linear": (mbrl.Dynamics(HEATER), heater, "linear"),
    "physics": (mbrl.Dynamics(PENDULUM, physics=PHYSICS), swings, ""),
    "none": (mbrl.Dynamics(PENDULUM, rigid_body=False), swings, "regressor"),
}


@pytest.fixture(scope="module", params=CASES)
def case(request):
    """A fitted model, its training episode, and another."""
    model, record, form = CASES[request.param]
    model = copy.copy(model).fit(record(0))
    assert model.form.startswith(form)
    return model, record(0), record(1)


def first(episode, steps):
    return mbrl.Episode(episode.observations[: steps + 1], episode.actions[:steps])


def test_it_predicts_within_its_intervals(case):
    model, _, test = case
    step = model.predict_episode(test)
    assert model.error(test) < 0.3
    assert (
        0.8 < (abs(test.observations[1:] - step.mean) < NINETY * step.variance**0.5).mean() < 0.98
    )


def test_it_simulates_from_the_past_alone(case):
    model, _, test = case
    assert model.estimate(first(test, 50)) == pytest.approx(model.estimate(test)[:51])
    path, seen = model.simulate(first(test, 50), test.actions[50:60]), test.observations[50:61]
    assert path[0] == pytest.approx(model.predict_episode(test).mean[50])
    assert (abs(path - seen[1:]).max(0) < 0.1 * test.observations.std(0)).all()


def test_its_draws_spread_round_its_mean_and_more_so_far_from_the_data(case):
    model, _, test = case
    state, action, n = model.estimate(test)[50], test.actions[50], model.spec.n_states
    states, actions = (torch.tensor(part).expand(256, -1) for part in (state, action))
    drawn = model.draw(256, np.random.default_rng(0))(states, actions)[:, :n].numpy()
    assert (abs(drawn.mean(0) - model.step(state, action).mean) < 0.4 * drawn.std(0)).all()
    near, far = (model.epistemic_sd(k * np.r_[state, action]).sum() for k in (1, 10))
    assert 0 < near < far


def test_it_is_compiled(case):
    assert can_pack(case[0].transition())


def test_it_saves_and_loads(case, tmp_path):
    model, _, test = case
    model.save(tmp_path / "model.mbrl")
    loaded = load(tmp_path / "model.mbrl", **({"equations": equations} if model.physics else {}))
    assert loaded.form == model.form
    assert loaded.predict_episode(test).mean == pytest.approx(model.predict_episode(test).mean)


def test_it_keeps_its_form_and_memory_as_data_comes(case):
    model, training, test = case
    later = copy.copy(model).fit([training, test], keep_form=True)
    assert (later.form, later.memory) == (model.form, model.memory)
