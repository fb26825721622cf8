"""What is believed of a small mechanism, and where its fit begins."""

import numpy as np

from mbrl.models.mechanics.form import Form, Layout
from mbrl.models.mechanics.lagrangian.terms import Series, series_form
from mbrl.models.mechanics.prior import POSSIBLE, SMALL, UNUSUAL, USUAL, Guess, Prior, Proposal
from mbrl.models.mechanics.segments import Record
from mbrl.models.mechanics.weak_form import first_guess


def propose(record: Record) -> Proposal:
    form = series_form(record.spec, np.vstack(record.paths).std(0))
    form = form._replace(substeps=record.substeps)
    assert isinstance(form.terms, Series)
    prior = _prior(form.terms, form, record)
    guesses = [first_guess(form, prior, record)]
    if prior.core.sum() < SMALL:  # on a slow clock, differences may be too coarse for that
        guesses.append(Guess(0 * prior.mean, 1.0 * prior.core, 0, blind=True))
    return Proposal(form, prior, guesses)


def _prior(terms: Series, form: Form, record: Record) -> Prior:
    """The unit of energy makes M about the identity in the velocities' scales."""
    own = terms.places(form)
    spec, layout, states = record.spec, Layout.of(form), np.vstack(record.paths)
    k, n, v = len(form.positions), spec.n_states, form.velocities
    speed, joints, stride = form.scale[v], np.arange(len(v)), record.stride
    changes = np.vstack([np.diff(path[::stride, v], axis=0) for path in record.paths])
    push = np.sqrt(np.square(changes).mean(0)) / (stride * spec.dt) if len(changes) else 0
    force = np.maximum(push, 0.1 * record.rate * speed) / speed**2
    inertia, sent = 1 / np.outer(speed, speed), np.vstack(record.sent)
    varied = np.where(np.ptp(sent, 0) > 0, np.maximum(sent.std(0), form.scale[n:] / 10), np.inf)
    on_inputs = np.r_[spec.space.select(0.0, 1 / form.scale[:n]), 1 / varied, 1]
    mean, sd, price = (
        np.zeros(layout.size),
        np.zeros(layout.size),
        np.full(layout.size, UNUSUAL),
    )

    mean[own.inertia], sd[own.inertia] = inertia * np.eye(k), inertia
    sd[own.series] = inertia / 2
    for h, harmonic in enumerate(terms.harmonics):
        arc = np.clip((states[:, form.positions] @ harmonic).std(), 0.1, 1)
        sd[own.potential[h]] = force[harmonic != 0].min() / arc
    sd[own.forces], sd[layout.dry] = np.outer(force, on_inputs), force / 3
    sd[layout.dead_zone], sd[layout.saturation] = form.scale[n:] / 5, 1 / form.scale[n:]
    sd[layout.lag] = max(spec.dt, 0.2 / record.rate)

    first, order = abs(terms.harmonics).max(1, initial=0) == 1, abs(terms.harmonics).sum(1)
    price[own.potential[first]] = price[own.series[order <= 2, 0]] = POSSIBLE
    price[own.potential[order == 1, 0]] = price[own.series[order == 1, 0]] = USUAL
    # A link's inertia seldom depends on its own angle.
    itself = own.series[:, 0, joints, joints]
    price[itself] = np.where(terms.harmonics != 0, 2 * UNUSUAL, price[itself].clip(min=POSSIBLE))
    price[own.inertia], price[own.forces[joints, v]] = POSSIBLE, USUAL
    price[own.inertia.diagonal()] = USUAL
    price[np.r_[own.forces[:, n:-1].ravel(), layout.dry]] = POSSIBLE

    basis = np.diag(sd)
    # Scaling every coefficient alike changes nothing, so one inertia is fixed. That holds at
    # the data's poses: on a short arc a cosine would stand in for it, and let all else shrink.
    phases, corner = states[:, form.positions] @ terms.harmonics.T, own.series[..., 0, 0]
    means = np.stack([np.cos(phases), np.sin(phases)], -1).mean(0)
    basis[0, 0], basis[corner, 0] = 0, -means * sd[corner]

    places = np.arange(layout.size)
    positive = places >= layout.dry[0]
    core = (price <= POSSIBLE) | (k <= 2) | (places >= own.forces[0, 0])
    core[own.potential[first]] = True
    switches = np.isin(places, layout.saturation)
    return Prior(mean, basis, price, positive, switches, core & ~switches & basis.any(1))
