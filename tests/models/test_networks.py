"""An ensemble's warm start, and its place in model selection."""

import copy
import functools
from unittest import mock

import numpy as np
import torch

import mbrl
from controllers import load
from mbrl.models.regressors import ensemble
from mbrl.models.scaling import Scaling
from mbrl.models.selection.networks import NetworkFit
from tests.support import tensor

RATES = {f"x{i}": f"v{i}" for i in range(5)}
SPEC = mbrl.SystemSpec([*RATES, *RATES.values()], {"u": (-1, 1)}, 0.05, velocities=RATES)
GAINS = np.linspace(2, 6, 5)


def rattle(seed, steps=900, wall=0.2):
    """Five shaken masses, each of which bounces between two walls."""
    rng, path = np.random.default_rng(seed), [np.zeros(10)]
    actions = rng.uniform(-1, 1, steps // 6).repeat(6)
    for u in actions:
        x, v = np.split(path[-1], 2)
        free = v + SPEC.dt * (GAINS * (u - x) - v)
        v = np.where((abs(x) > wall) & (x * v > 0), -0.5 * v, free)
        path.append(np.r_[x + SPEC.dt * v, v])
    return mbrl.Episode(path, actions)


def default(regressor=None):
    return mbrl.Dynamics(SPEC, regressor, mbrl.Memory(SPEC))  # which spares the search for lags


@functools.cache
def with_contacts():
    return default().fit(rattle(0))


def test_contacts_among_many_states_call_for_networks():
    linear = default(mbrl.LinearRegressor()).fit(rattle(0))
    assert with_contacts().form == "networks"
    assert with_contacts().error(rattle(1)) < 0.8 * linear.error(rattle(1))


def test_a_smooth_plant_never_waits_for_them():
    with mock.patch.object(NetworkFit, "fit") as fit:
        default().fit(rattle(0, wall=np.inf))
    fit.assert_not_called()


def test_a_later_fit_goes_on_from_them_and_so_does_a_loaded_model(tmp_path, monkeypatch):
    monkeypatch.setattr(ensemble, "WARM_STEPS", 100)
    with_contacts().save(tmp_path / "model.mbrl")
    models = copy.copy(with_contacts()), load(tmp_path / "model.mbrl")
    with mock.patch.object(mbrl.GaussianProcess, "tune") as tune:
        own, loaded = (m.fit([rattle(0), rattle(2)], keep_form=True) for m in models)
    tune.assert_not_called()
    assert own.error(rattle(1)) == loaded.error(rattle(1)) < 1.5 * with_contacts().error(rattle(1))
    assert loaded.fit(rattle(0, 60, wall=np.inf)).form != "networks"


def test_rescaling_leaves_the_function_as_it_was():
    x = tensor(np.random.default_rng(0).normal(2, 3, (50, 3)))
    x[:, 2] = 1  # a constant input, which then begins to vary
    fit = mbrl.Ensemble(2, 8, steps=20).fit(x, x[:, :2].sin()).fitted
    wider = 3 * x.roll(1, 1) + x
    other = fit.rescaled(Scaling.of(wider), Scaling.of(wider[:, :2]))
    torch.testing.assert_close(other.means(wider), fit.means(wider))


def test_a_member_never_sees_the_rows_held_from_it():
    x = torch.linspace(-1, 1, 40, dtype=torch.float64)[:, None]
    halves = [np.arange(20), np.arange(20, 40)]
    means = mbrl.Ensemble(2, 8, steps=200).fit(x, x.sign(), halves).fitted.means(x[[5, 34]])
    errors = (means[..., 0] - x[[5, 34], 0].sign()).abs().numpy()
    assert errors.diagonal().max() < 0.05 and errors[[0, 1], [1, 0]].min() > 0.5
