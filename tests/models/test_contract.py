"""What every regressor promises."""

import functools

import numpy as np
import pytest
import torch

import mbrl
from controllers import load
from mbrl.core.errors import NotReadyError
from mbrl.models.base import Drawable, Expandable, Regressor, Uncertain
from mbrl.models.regressors.bilinear import Bilinear
from tests.support import tensor

SPRING = mbrl.SystemSpec(["x", "v"], {"u": (-2, 2)}, 0.1, velocities={"x": "v"})


def spring(count, seed):
    """A damped spring's state and force, and the change of its state."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, (count, 3))
    step = torch.linalg.matrix_exp(0.1 * tensor([[0, 1, 0], [-3, -0.4, 2], [0, 0, 0]])).numpy()
    return tensor(x), tensor((x @ step.T - x)[:, :2] + 0.002 * rng.standard_normal((count, 2)))


CASES = {
    "gp": (mbrl.GaussianProcess, spring),
    "linear": (mbrl.LinearRegressor, spring),
    "ensemble": (functools.partial(mbrl.Ensemble, width=16, steps=400), spring),
    "bilinear": (functools.partial(Bilinear, [(1, 2)], channels=1, actions=1), spring),
    "mechanical gp": (
        functools.partial(mbrl.GaussianProcess, kernel=mbrl.MechanicalKernel(SPRING)),
        spring,
    ),
}


@pytest.fixture(scope="module", params=CASES)
def case(request):
    """A maker, a fitted regressor, its data, and fresh inputs with their targets."""
    make, data = CASES[request.param]
    return make, make().fit(*data(100, 0)), data(100, 0), data(24, 1)


def test_it_learns(case):
    _, regressor, _, (x, y) = case
    assert isinstance(regressor, Regressor)
    assert (regressor.predict(x) - y).std() < 0.08 * y.std()


def test_it_takes_any_batch(case):
    _, regressor, _, (x, _) = case
    flat = regressor.predict(x)
    torch.testing.assert_close(regressor.predict(x.unflatten(0, (4, 6))).flatten(0, 1), flat)
    torch.testing.assert_close(regressor.predict(x[0]), flat[0])


def test_it_is_differentiable(case):
    _, regressor, _, (x, _) = case
    assert torch.autograd.gradcheck(
        regressor.predict, x[:2].clone().requires_grad_(), fast_mode=True
    )


def test_a_fit_depends_on_its_data_alone(case):
    make, regressor, data, (x, y) = case
    assert torch.equal(make().fit(x, y).fit(*data).predict(x), regressor.predict(x))


def test_it_saves_and_loads(case, tmp_path):
    _, regressor, _, (x, _) = case
    regressor.save(tmp_path / "regressor.mbrl")
    torch.testing.assert_close(load(tmp_path / "regressor.mbrl").predict(x), regressor.predict(x))


def test_misuse_is_named(case):
    make, _, _, (x, y) = case
    with pytest.raises(NotReadyError, match="fit"):
        make().predict(x)
    with pytest.raises(mbrl.InputError, match="NaN"):
        make().fit(x, y * torch.nan)


def test_its_further_abilities_agree_with_it(case):
    _, regressor, _, (x, _) = case
    if isinstance(regressor, Expandable):
        torch.testing.assert_close(regressor.expansion()(x), regressor.predict(x))
    if isinstance(regressor, Uncertain):
        assert (regressor.noise > 0).all()
        assert (regressor.variance(5 * x).mean(0) > regressor.variance(x).mean(0)).all()
    if isinstance(regressor, Drawable):
        values = regressor.draw(2000, np.random.default_rng(0))(x[0].expand(2000, -1))
        sd = regressor.variance(x[0]).sqrt()
        assert ((values.mean(0) - regressor.predict(x[0])).abs() < 0.1 * sd).all()
        torch.testing.assert_close(values.std(0), sd, rtol=0.2, atol=0)
