"""Teaching a fitted GP one more step, quickly enough to do between two actions.

The hyperparameters stay. The weights take a Kalman update, after the input has joined the inducing
points if they don't span it. Reference: Csató and Opper, Neural Computation 2002.
"""

import copy
import dataclasses

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from controllers.mpc.misfit import WILD
from mbrl.core.errors import Array
from mbrl.models.dynamics import Dynamics
from mbrl.models.regressors.gp import GaussianProcess
from mbrl.models.regressors.posterior import Posterior
from mbrl.models.steps import model_inputs
from mbrl.system.angles import wrap

NOVEL = 0.05  # of the noise: an input that leaves more variance out becomes an inducing point


def with_step(model: Dynamics, before: Array, action: Array, after: Array) -> Dynamics:
    """A copy of a GP `model` that also knows one step between extended states (size,)."""
    gp, kinematics, n = model.regressor, model.fitted.kinematics, model.spec.n_states
    assert isinstance(gp, GaussianProcess)
    expected = model.transition()(torch.tensor(before), torch.tensor(action)).numpy()
    error = kinematics.uncoupling @ wrap(after - expected, model.memory.is_angle)[:n]
    if not np.isfinite(error).all():
        return model
    fit = gp.fitted
    x = fit.inputs(model_inputs(model.memory, before, action))
    posterior = _spanning(fit.posterior, x, gp.inducing)
    posterior = _updated(posterior, x, torch.tensor(error[kinematics.learned]) * fit.targets.gain)
    taught = copy.copy(model)
    taught.regressor = gp.restore(
        gp.state() | {"fit": dataclasses.replace(fit, posterior=posterior)}
    )
    return taught


def _spanning(posterior: Posterior, x: Tensor, limit: int) -> Posterior:
    """The same posterior with a weight for `x` (i,): one more row of the Cholesky factor."""
    features, left_out = posterior.features(x)
    novel = left_out > NOVEL * posterior.noise
    if not novel.any() or posterior.centres.shape[1] >= limit:
        return posterior
    row = torch.einsum("oa,oab->ob", features[:, len(x) :], posterior.whiten)
    whiten, root = pad(posterior.whiten, (0, 1, 0, 1)), pad(posterior.root, (0, 1, 0, 1))
    whiten[:, -1] = pad(-row, (0, 1), value=1) * torch.where(novel, left_out.rsqrt(), 0)[:, None]
    root[:, -1, -1] = 1
    centres = torch.cat([posterior.centres, (x * posterior.sharpness)[:, None]], dim=1)
    mean = pad(posterior.mean, (0, 1))
    return dataclasses.replace(posterior, centres=centres, whiten=whiten, mean=mean, root=root)


def _updated(posterior: Posterior, x: Tensor, error: Tensor) -> Posterior:
    """Given the prediction's `error` (o,) at `x`, in Potter's square-root form."""
    features, left_out = posterior.features(x)
    spread = torch.einsum("oab,ob->oa", posterior.root, features)
    noise = posterior.noise + left_out
    total = noise + spread.square().sum(-1)
    gain = torch.einsum("oab,oa->ob", posterior.root, spread)
    gain = gain * (error.abs() < WILD * total.sqrt()).all()
    shrink = spread / (total + (total * noise).sqrt())[:, None]
    return dataclasses.replace(
        posterior,
        mean=posterior.mean + gain * (error / total)[:, None],
        root=posterior.root - shrink[:, :, None] * gain[:, None],
    )
