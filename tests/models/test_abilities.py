"""What `Dynamics` gives every regressor: delay search, outliers, calibration and online updates."""

import functools

import numpy as np
import pytest
import torch

import mbrl
from controllers import load
from mbrl.models.outliers import NINETY

SPEC = mbrl.SystemSpec(["level"], {"pump": (-1, 1)}, dt=1.0)


class LeastSquares:
    def fit(self, x, y):
        self.weights = torch.linalg.pinv(x) @ y
        return self

    def predict(self, x):
        return x @ self.weights


class Memorising(LeastSquares):
    """It has no error on its training data, which says nothing of other data."""

    def fit(self, x, y):
        self.x, self.left = x, y - x @ super().fit(x, y).weights
        return self

    def predict(self, x):
        seen = (x[..., None, :] - self.x).square().sum(-1) < 1e-20
        return super().predict(x) + seen.double() @ self.left


class Overconfident(LeastSquares):
    noise = torch.tensor([1e-6], dtype=torch.float64)

    def variance(self, x):
        return 0 * x[..., :1]


REGRESSORS = {
    "gp": mbrl.GaussianProcess,
    "linear": mbrl.LinearRegressor,
    "ensemble": functools.partial(mbrl.Ensemble, members=2, width=8, steps=300),
    "own": LeastSquares,
}


def tank(seed, steps=160, *, delay=2, pushes=(), gain=0.5):
    rng, level = np.random.default_rng(seed), [0.0]
    pump = rng.uniform(-1, 1, steps)
    for t, inflow in enumerate(np.append(np.zeros(delay), pump)[:steps]):
        level.append(0.9 * level[-1] + gain * inflow + rng.normal(0, 0.02) + 1.5 * (t in pushes))
    return mbrl.Episode(level, pump)


def misses(model, episode):
    step = model.predict_episode(episode)
    return (episode.observations[1:] - step.mean)[2:], step.variance[2:] ** 0.5


def coverage(model):
    errors, sd = misses(model, tank(1, 1000))
    return (abs(errors) < NINETY * sd).mean()


def taught(model, episode):
    states = model.memory.extend(episode.observations, episode.actions)
    for step in zip(states[2:-1], episode.actions[2:], states[3:], strict=True):
        model = model.updated(*step)
    return model


@pytest.fixture(scope="module", params=REGRESSORS)
def model(request):
    return mbrl.Dynamics(SPEC, REGRESSORS[request.param]()).fit(tank(0, pushes=(50, 110)))


def test_the_delay_is_found(model):
    assert model.delay == 2
    assert misses(model, tank(1))[0].std() < 0.03


def test_pushes_are_left_out(model):
    assert {50, 110} <= set(model.fitted.outliers) and len(model.fitted.outliers) <= 6


def test_its_intervals_are_calibrated(model):
    assert 0.8 < coverage(model) < 0.97


@pytest.mark.parametrize("regressor", [Memorising, Overconfident])
def test_held_out_steps_expose_a_regressors_own_confidence(regressor):
    assert 0.8 < coverage(mbrl.Dynamics(SPEC, regressor()).fit(tank(0))) < 0.97


def test_a_copy_learns_a_changed_plant_online(model):
    test = tank(3, gain=0.7)
    before = misses(model, test)[0].std()
    assert misses(taught(model, tank(2, 250, gain=0.7)), test)[0].std() < 0.6 * before
    assert misses(model, test)[0].std() == before


@pytest.mark.parametrize("reading", [1e3, np.nan])
def test_a_bad_reading_teaches_nothing(model, reading):
    state = np.zeros(model.memory.size)
    assert model.updated(state, np.zeros(1), state + reading) is model


def test_what_it_learned_online_is_saved(model, tmp_path):
    model = taught(model, tank(2, 10, gain=0.7))
    model.save(tmp_path / "model.mbrl")
    code = {"regressor": model.regressor} if isinstance(model.regressor, LeastSquares) else {}
    loaded = load(tmp_path / "model.mbrl", **code)
    assert np.array_equal(misses(loaded, tank(1))[0], misses(model, tank(1))[0])


def test_a_subclass_keeps_its_own_fit():
    class Doubling(mbrl.LinearRegressor):
        def fit(self, x, y):
            return super().fit(x, 2 * y)

    model = mbrl.Dynamics(SPEC, Doubling()).fit(tank(0, 40, delay=0))
    assert model.predict([0.0], [1.0]).mean == pytest.approx([1.0], abs=0.05)


def test_a_regressor_of_fixed_width_does_without_a_memory():
    class Fixed(LeastSquares):
        def fit(self, x, y):
            return super().fit(x @ torch.eye(2, dtype=x.dtype), y)

    with pytest.warns(UserWarning, match="delay or hidden states"):
        assert mbrl.Dynamics(SPEC, Fixed()).fit(tank(0, 60)).memory.depth == 0


def test_a_model_for_another_spec_keeps_its_parts():
    physics = mbrl.Physics(lambda states, actions, leak: -leak * states, {"leak": 0.2})
    model = mbrl.Dynamics(SPEC, mbrl.LinearRegressor(), mbrl.Memory(SPEC, 1, 3), physics)
    other = mbrl.SystemSpec(["height"], SPEC.actions, dt=2.0)
    model = model.for_spec(other).fit(tank(0, 60))
    assert model.memory == mbrl.Memory(other, 1, 3)
    assert isinstance(model.regressor, mbrl.LinearRegressor) and "leak" in model.physics.parameters
