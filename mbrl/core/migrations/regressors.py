"""Format 1 to 2: regressors, and policy adjustment."""

from typing import Any

import numpy as np

from mbrl.core.migrations.records import Record, migration


@migration(1, "PolicyAdjustment")
def _first_adjusted_trial(learner: Record) -> None:
    learned = learner.state["learned"]
    trials = (trial.state for trial in learned["history"])
    judged = (trial["trial"] for trial in trials if "infeasible_share" in trial["details"])
    learned["_first_adjusted"] = next(judged, None)
    learned.setdefault("_forward", None)


@migration(1, "Expansion", "Posterior", "Basis")
def _rename_basis_functions(record: Record) -> None:
    record.rename(sharpness="inverse_lengthscale", bumps="rbf_weights", waves="fourier_weights")


@migration(1, "GaussianProcess")
def _default_kernel(gp: Record) -> None:
    gp.state |= {"kernel": None, "zero_mean": False}


@migration(1, "MechanicalGP")
def _mechanical_kernel(gp: Record) -> None:
    """It is now a `GaussianProcess` with a `MechanicalKernel`."""
    spec, lead, discrepancy, fit = (gp.state[name] for name in ("spec", "lead", "doubt", "_fit"))
    settings = {"spec": spec, "lead": lead / spec.state["dt"], "discrepancy": discrepancy}
    gp.kind = "GaussianProcess"
    gp.state = {
        "inducing": 400,
        "kernel": Record("MechanicalKernel", settings),
        "zero_mean": False,
        "fit": fit and _gaussian_fit(fit.state, discrepancy),
    }


def _gaussian_fit(fit: dict[str, Any], discrepancy: float) -> Record:
    """An exact GP with K + noise = L Lᵀ is one on the features L⁻¹k, with known weights Lᵀα."""
    import torch

    mean, x, lower = fit["mean"].state, fit["x"], fit["roots"]
    a, b, white, sensor = map(torch.stack, zip(*fit["priors"], strict=True))

    def unscaled(offset: Any) -> Record:
        return Record("Scaling", {"mean": offset, "sd": torch.ones_like(offset)})

    remote = discrepancy * fit["size"]
    covariance = {"basis": mean["basis"], "constant": a, "varying": b, "remote": remote}
    posterior = {
        "noise": white + 2 * sensor,
        "centres": x,
        "whiten": torch.linalg.inv(lower),
        "mean": torch.einsum("oba,ob->oa", lower, _alpha(mean, a, b)),
        "root": torch.zeros_like(lower),
        "covariance": Record("MechanicalCovariance", covariance),
        "linear": np.zeros(x.shape[1], bool),
        "inputs": unscaled(0 * x[0]),
    }
    scalings = {"inputs": unscaled(0 * x[0]), "targets": unscaled(mean["offset"])}
    return Record("GaussianFit", scalings | {"posterior": Record("KernelPosterior", posterior)})


def _alpha(mean: dict[str, Any], a: Any, b: Any) -> Any:
    """(K + noise)⁻¹y (o, n), by least squares: the file holds only linear functions of it."""
    import torch

    z, basis = mean["centres"], mean["basis"].state
    one = torch.ones_like(z[:, :1])
    factors = torch.cat([z, (20 * z).tanh(), one], 1)[:, basis["pairs"]].prod(-1)
    places = torch.cat([one, z[:, basis["positions"]]], 1)
    products = (places[..., None] * factors[:, None]).flatten(1)
    terms, weights = (
        factors[:, mean["factors"].flatten()],
        mean["weights"].transpose(0, 1).flatten(1),
    )
    alphas = []
    for slopes, own_a, own_b, own in zip(mean["slopes"], a, b, mean["outputs"], strict=True):
        variances = own_b.gather(1, mean["factors"]).flatten() * own
        on = variances > 0
        left = torch.cat([products.T, terms[:, on].square().sum(1).diag()])
        right = torch.cat([slopes / own_a, (weights * terms / variances)[:, on].sum(1)])
        alphas.append(torch.linalg.lstsq(left, right, driver="gelsd").solution)
    return torch.stack(alphas)
