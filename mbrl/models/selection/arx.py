"""The linear mean with lags (ARX), alone or with a GP on what it misses.

Both are the default GP under other priors: every input has a slope of its own, and the RBF term,
which vanishes away from the data, sees a few inputs or none. So they share its posterior, its
online update and its compiled form.
Reference: Ljung, "System Identification", 1999, sections 4.2 and 16.4.
"""

from collections.abc import Iterable

import numpy as np

from mbrl.core.progress import report
from mbrl.models.regressors.evidence import ROWS_AN_INPUT
from mbrl.models.selection.cross_validation import CrossValidated, held_out_losses
from mbrl.models.steps import Transitions

ORDERS = 0, 1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 32  # [steps]
MOST_INPUTS, MANY_OUTPUTS = (
    200,
    12,
)  # with more outputs, fewer inputs: a fit costs outputs × inputs²
# Any memory averages sensor noise out a little, and every controller pays for a larger state.
# These add to the log of the held-out error: for any past changes, and for e times the size.
CHANGES_PRICE, SIZE_PRICE = 0.1, 0.02


def with_best_order(model: CrossValidated) -> CrossValidated:
    """A linear `model` with the memory that predicts held-out steps best, for its size."""
    report("Choosing the linear model's order")
    least = model.steps.memory
    best = _best_of(model, [(k, max(k, least.actions)) for k in ORDERS[1:] if k != 5])
    changes = best.steps.memory.changes
    best = _best_of(best, [(changes, k) for k in ORDERS if k >= least.actions])
    return _best_of(best, [(k, best.steps.memory.actions) for k in ORDERS if k < changes])


def with_fewer_lags(model: CrossValidated, least_actions: int) -> CrossValidated:
    """`model` without the lags that only stood in for what its GP has now learned."""
    for axis, least in enumerate((0, least_actions)):
        while True:
            order = [model.steps.memory.changes, model.steps.memory.actions]
            if order[axis] <= least:
                break
            order[axis] = max(order[axis] // 2 if order[axis] > 4 else order[axis] - 1, least)
            if (shorter := _best_of(model, [(order[0], order[1])])) is model:
                break
            model = shorter
    return model


def price(steps: Transitions) -> float:
    """What a memory must gain, in the log of the held-out error."""
    memory = steps.memory
    return CHANGES_PRICE * bool(memory.changes) + SIZE_PRICE * np.log(memory.size)


def _best_of(model: CrossValidated, orders: Iterable[tuple[int, int]]) -> CrossValidated:
    """Among `model` and its refits with these numbers of past changes and actions."""
    steps, memory, fits = model.steps, model.steps.memory, [model]
    most = MOST_INPUTS * min(MANY_OUTPUTS / len(model.priors), 1) ** 0.5
    most = min(int(np.count_nonzero(~steps.repeats)) // ROWS_AN_INPUT, most)
    for order in orders:
        other = steps.remembering(*order)
        affordable = other.memory.size + memory.spec.n_actions <= most
        if other.memory != memory and affordable and max(order) <= steps.deepest_lag:
            fits.append(model.with_memory(other))
    if len(fits) == 1 or (losses := held_out_losses(fits)) is None:
        return model
    return fits[int(np.argmin(losses.mean(1) + [price(fit.steps) for fit in fits]))]
