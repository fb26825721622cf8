"""Which products a free body has, by stepwise regression on its accelerations."""

import itertools
from dataclasses import dataclass

import numpy as np

from mbrl.core.errors import Array, InputError
from mbrl.models.mechanics.form import Form, Layout, scale_of
from mbrl.models.mechanics.free_body.stepwise import Row, select
from mbrl.models.mechanics.free_body.terms import ONE, POWERS, UP, Products
from mbrl.models.mechanics.prior import POSSIBLE, UNUSUAL, USUAL, Guess, Prior, Proposal
from mbrl.models.mechanics.segments import Record
from mbrl.models.mechanics.weak_form import lagged
from mbrl.system import rotations

Prices = dict[tuple[int, int], float]  # of the products of two signals
MOST_STEPS = 3000
LENGTHS = 4, 16  # [steps] of a segment at least: the slow axes show their forces only so
LAGS = 0.0, 0.5, 1.0, 2.0, 4.0, 8.0  # [steps] that are tried for the motors
INTERACTS = 0.1  # the share of a row's error that a product of two inputs must explain
HANDED_OVER = 9.0  # the evidence, as a price, that the motors ran before an episode
TUMBLING = 0.5  # [rad] in a step: past this, a difference of attitudes doesn't show the spin
AGREES = 0.5  # the share of a motion's size by which its measured rate may miss it


@dataclass(frozen=True)
class _Steps:
    """The middle `states` (T, n) of steps, and the `rates` (T, n) in them."""

    states: Array
    rates: Array
    record: Record
    kept: np.ndarray  # (T,): their numbers, through all runs

    @classmethod
    def of(cls, record: Record) -> "_Steps":
        stride, parts, passed = record.stride, [], 0
        for path in record.paths:
            starts = np.arange(0, len(path) - stride, stride)
            before, after = path[starts], path[starts + stride]
            parts.append(((before + after) / 2, after - before, passed + starts))
            passed += len(path) - 1
        states, changes, kept = (np.concatenate(part) for part in zip(*parts, strict=True))
        some = np.flatnonzero(~record.repeats[kept])[-MOST_STEPS:]
        return cls(states[some], changes[some] / (stride * record.spec.dt), record, kept[some])

    def with_motors(self, delay: int, lag: float, idle: Array | None = None) -> Array:
        """(T, n + m): with the mean outputs of motors that are `delay` and `lag` steps slow.

        Before each run they had the `idle` action, or else the run's first.
        """
        outputs = []
        for sent in self.record.sent:
            rest = sent[0] if idle is None else idle
            late = np.pad(sent - rest, [(delay, 0), (0, 0)])[: len(sent)]
            outputs.append(rest + lagged(late, lag))
        within = self.kept[:, None] + np.arange(self.record.stride)
        return np.c_[self.states, np.vstack(outputs)[within].mean(1)]


def propose(record: Record) -> Proposal:
    steps, spec = _Steps.of(record), record.spec
    terms, form = _bare_form(record, steps)
    usual, candidates = _candidates(terms, form, len(steps.kept))
    targets = _accelerations(terms, steps, *terms.signals(form, steps.with_motors(0, 0)))
    motors = range(len(terms.inputs) - spec.n_actions, len(terms.inputs))
    plain = [(ONE, POWERS + 3 * j + power) for j in motors for power in (0, 1)]

    def rows(signals: Array) -> list[Row]:
        """With the usual terms, and each motor's simplest."""
        inputs = (_products(signals, [*usual[row], *plain]) for row in targets)
        return [Row.of(x, y, steps.kept) for x, y in zip(inputs, targets.values(), strict=True)]

    def loss(slow: tuple) -> float:
        return sum(row.log_error for row in rows(terms.signals(form, steps.with_motors(*slow))[0]))

    delays = range(0, record.longest_delay + 1, max(record.stride // 2, 1))
    delay, lag = min(itertools.product(delays, LAGS), key=loss)
    rest = spec.actuators.resting_action
    others = rest + np.outer(np.linspace(0, 2, 17), spec.actuators.middle - rest)
    losses = [
        loss((delay, lag, idle)) + HANDED_OVER * (i > 0) / len(steps.kept)
        for i, idle in enumerate(others)
    ]
    idle = others[np.argmin(losses)]
    signals = terms.signals(form, steps.with_motors(delay, lag, idle))[0]
    gravity = _gravity(targets, rows(signals))
    for row in {3, 4, 5} & {*targets}:
        targets[row] = targets[row] - gravity * signals[:, UP + row - 3]

    pairs, prices = [*candidates], np.array([*candidates.values()])
    given = [len(usual[row]) for row in targets]
    families = (np.array(pairs) + 3 - POWERS) // 3 @ [1, len(signals.T)]  # of the same two inputs
    chosen = select(rows(signals), given, _products(signals, pairs), prices, families)
    factors, table = [], [(gravity, 0.0, USUAL)]
    for (row, target), (picked, found) in zip(targets.items(), chosen, strict=True):
        own = dict(zip([*usual[row], *(pairs[i] for i in picked)], found, strict=True))
        for pair in own | dict.fromkeys(plain[::2]):  # any motor may yet matter to any row
            size = target.std() / (np.sqrt(np.square(_products(signals, [pair])).mean()) or np.inf)
            factors.append((row, *pair))
            table.append((own.get(pair, 0.0), size, usual[row].get(pair, POSSIBLE)))
    form = form._replace(terms=terms._replace(factors=np.array(factors)))
    prior, weights = _prior(form, record, np.array(table), lag * spec.dt)
    return Proposal(form, prior, [Guess(weights, 1.0 * prior.core, delay)], LENGTHS, idle)


def _prior(form: Form, record: Record, table: Array, lag: float) -> tuple[Prior, Array]:
    """And the weights, from a `table` (t + 1, 3) of each term's value, usual size and price.

    The motors share one `lag` [s], and the products stand in for dead zones and saturation.
    """
    layout = Layout.of(form)
    values, sizes, prices = np.pad(table, [(0, layout.size - len(table)), (0, 0)]).T
    row, left, right = form.terms.factors.T  # type: ignore[attr-defined]
    drag = 1 + np.flatnonzero((row < 6) & (left == ONE) & np.isin(right - POWERS - 3 * row, (0, 1)))
    shared, sd = layout.lag[0], np.maximum(sizes, abs(values))
    values[drag], sd[drag] = values[drag].clip(max=0), -sd[drag]  # or the model could run away
    values[shared], prices[shared] = lag, UNUSUAL
    sd[shared] = max(record.spec.dt, 0.2 / record.rate)
    basis, weights = np.diag(sd), np.divide(values, sd, out=0 * sd, where=sd != 0)
    basis[shared, layout.lag] = sd[shared]
    positive = np.isin(np.arange(layout.size), [*drag, shared])
    core = (weights != 0) | (positive & (sd != 0))
    return Prior(0 * sd, basis, prices, positive, np.zeros(layout.size, bool), core), weights


def _bare_form(record: Record, steps: _Steps) -> tuple[Products, Form]:
    """Without any product. It refuses data that contradicts the spec's body."""
    spec, n = record.spec, steps.states.shape[1]
    assert spec.places is not None
    places = spec.places.with_velocity(spec.n_states)
    position, velocity = (np.r_[[-1] * (3 - len(p)), p].astype(int) for p in places[2:4])
    named = {*places.attitude, *places.spin, *places.position, *places.velocity}
    others = [i for i in range(n) if i not in named]
    inputs = np.r_[places.spin, velocity, others, n : n + spec.n_actions].astype(int)
    terms = Products(np.zeros((0, 3), int), position, 1.0, inputs, places.in_world)
    moving = [i for i in inputs[: 6 + len(others)] if i >= 0 and i not in spec.index(spec.context)]
    rate_of = dict(zip(velocity, position, strict=True)) if places.in_world else {}
    positions = np.array([rate_of.get(i, -1) for i in moving])
    scale = scale_of(spec, places.pooled(steps.states.std(0)))
    attitude = np.array(places.attitude)
    form = Form(
        terms, n, positions, np.array(moving), attitude, spec.dt, record.substeps, scale, 0.0
    )

    q = steps.states[:, attitude]
    spin = 2 * rotations.product(q * rotations.CONJUGATE, steps.rates[:, attitude])[:, 1:]
    slow = np.linalg.norm(spin, axis=1) * record.stride * spec.dt < TUMBLING
    if _sign(spin[slow], steps.states[slow][:, places.spin]) != 1:
        raise InputError(
            "The attitude doesn't turn as the angular velocity says. The quaternion must have its "
            "scalar first and turn the body's frame into the world's, and the angular velocity "
            "must be in the body's frame, in rad/s."
        )
    travel = steps.states[:, velocity] * (velocity >= 0)
    if not places.in_world:
        travel = (rotations.matrix(q) @ travel[..., None])[..., 0]
    signs = [
        _sign(steps.rates[:, position[axes]], travel[:, axes]) if position[axes[0]] >= 0 else 1
        for axes in ([0, 1], [2])
    ]
    if signs[0] != 1 or not signs[1] or (places.in_world and signs[1] < 0):
        raise InputError(
            "The position doesn't move as the velocity says. Check their units, their order, and "
            f"whether the velocity is in the {'world' if places.in_world else 'body'}'s frame."
        )
    terms = terms._replace(height=float(signs[1]))
    return terms, form._replace(terms=terms)


def _sign(rates: Array, measured: Array) -> int:
    """±1 if `rates` (T, d), from differences, are ± the `measured` ones, and 0 if they aren't.

    Sums over ever longer stretches take the noise out. A body that kept still agrees with either.
    """
    found, on_rates, on_measured = (
        1,
        *(np.square(np.diff(x, axis=0)).sum() for x in (rates, measured)),
    )
    for length in (length for length in (1, 4, 16, 64) if len(rates) >= 4 * length):
        sums = [np.add.reduceat(x, np.arange(0, len(x), length)) for x in (rates, measured)]
        for a, b in sums, [part - part.mean(0) for part in sums]:  # a sensor may have a bias
            for sign in (1, -1):
                if np.linalg.norm(a - sign * b) < AGREES * np.linalg.norm(a):
                    return sign
        noise = on_rates / (3 * length) + on_measured / 2
        found = 0 if max(np.square(a).sum(), np.square(b).sum()) > 16 * noise else found
    return found


def _accelerations(terms: Products, steps: _Steps, signals: Array, turn: Array) -> dict[int, Array]:
    """What each row's terms add up to, (T,), for the rows that the data shows."""
    spec, inputs = steps.record.spec, terms.inputs[: -steps.record.spec.n_actions]
    rates = steps.rates[:, inputs] * (inputs >= 0)
    if terms.in_world:
        rates[:, 3:6] = (turn.mT @ rates[:, 3:6, None])[..., 0]
    else:
        rates[:, 3:6] += np.cross(steps.states[:, inputs[:3]], steps.states[:, inputs[3:6]])
    shown = ~np.isin(inputs, spec.index(spec.context))
    shown[3:6] = inputs[5] >= 0
    return {int(row): rates[:, row] for row in np.flatnonzero(shown)}


def _gravity(targets: dict[int, Array], rows: list[Row]) -> float:
    """The three axes' estimates, each weighed by its precision."""
    found = [row.first() for number, row in zip(targets, rows, strict=True) if 3 <= number < 6]
    values, variances = np.reshape(found, (-1, 2)).T
    return float((values / variances).sum() / (1 / variances).sum()) if found else 0.0


def _candidates(terms: Products, form: Form, steps: int) -> tuple[list[Prices], Prices]:
    """For each row the products that a rigid body has, and then all others, with their prices."""
    first = POWERS + 3 * np.arange(len(terms.inputs))
    count = len(first) - len(form.scale) + form.n_states
    usual: list[Prices] = []
    for row in range(count):
        own = {(ONE, first[row]): USUAL, (ONE, ONE): POSSIBLE}
        if row < 6:
            axis = row % 3
            b, c = (axis + 1) % 3, (axis + 2) % 3
            own[ONE, first[row] + 1] = USUAL
            if row < 3:  # the righting moment, the gyroscopic one and Munk's
                own |= dict.fromkeys([(ONE, UP + b), (ONE, UP + c)], POSSIBLE)
                own |= dict.fromkeys([_pair(first[[b, c]]), _pair(first[[3 + b, 3 + c]])], POSSIBLE)
            else:  # what added mass does to gravity and to the transport term
                own = {(ONE, UP + axis): UNUSUAL} | own
                own |= dict.fromkeys([_pair(first[[b, 3 + c]]), _pair(first[[c, 3 + b]])], POSSIBLE)
        usual.append(own)

    motion, motors = first[:count], first[count:]
    driving = [signal + power for signal in motors for power in range(3)]
    single = [*range(UP, POWERS), *motion, *motion + 1, *driving]
    pairs = {(ONE, signal): POSSIBLE for signal in single}
    pairs |= dict.fromkeys(itertools.combinations_with_replacement(motion, 2), UNUSUAL)
    on_fins = itertools.product([*motion, *motion[3:6] + 1], motors)
    together = (
        pair
        for pair in itertools.combinations(driving, 2)
        if len({(s - POWERS) // 3 for s in pair}) == 2
    )
    # Under feedback, one of so many would always seem to explain a little.
    pairs |= dict.fromkeys([*on_fins, *together], max(2 * UNUSUAL, INTERACTS * steps))
    return usual, pairs


def _pair(signals: np.ndarray) -> tuple[int, int]:
    return int(signals.min()), int(signals.max())


def _products(signals: Array, pairs: list[tuple[int, int]]) -> Array:
    left, right = np.reshape(pairs, (-1, 2)).T
    return signals[:, left] * signals[:, right]
