"""A model report's figures in plain words."""

from collections.abc import Iterator, Sequence

import numpy as np

from mbrl.core.errors import Array
from mbrl.models.dynamics import Dynamics
from mbrl.models.grey_box import GreyBox
from mbrl.models.mechanics.lagrangian.terms import is_mechanism
from mbrl.models.selection.excitation import unexcited
from mbrl.models.selection.mechanism import LEAST_STEPS
from mbrl.report.feedback import is_feedback_alone, is_open_loop
from mbrl.report.measures import Measures
from mbrl.system.episode import Episode

GOOD, USELESS = 0.5, 0.9  # the model's error, as a share of that of holding the state
NOTICEABLE = 1.1  # the factor in an error that is more than chance
FREE = 0.05  # the least share of an action's spread that must be its own
ASTRAY = 3.0  # of the data's range: a simulation with a larger error has diverged
UNEXPLAINED = 0.1  # of the accelerations: a mechanism that misses more isn't all of the plant
COVERAGE = 0.8, 0.97


class Verdict:
    """Judges a model at its best horizon.

    No fixed horizon would do. On an unstable plant even a good model soon loses to holding the
    state, and on a slow one every model ties with it until the motion rises above the noise.

    Attributes:
        trusted: whether the model predicts well, and knows what the actions do.
        horizon: the most steps at which its error is below half of holding's; 0 if it never is.
        sentences: the judgement first, and then the findings.
    """

    def __init__(self, model: Dynamics, training: Sequence[Episode], measures: Measures) -> None:
        self._model, self._spec, self._measures = model, model.spec, measures
        self._training = training
        self._states = np.vstack([model.spec.space.unwrap(e.observations)[:-1] for e in training])
        self._actions = np.vstack([episode.actions for episode in training])
        context = np.isin(self._spec.states, self._spec.context)
        self._idle = self._idle_states() & ~context
        self._judged = ~self._idle & ~context & (measures.hold > 0).all(0)
        self._shares = measures.model[:, self._judged] / measures.hold[:, self._judged]
        good = np.flatnonzero(self._shares.sum(1) < GOOD * self._judged.sum())
        self.horizon = int(good[-1]) + 1 if len(good) else 0
        faults = [*self._state_faults(), *self._action_faults(), *self._divergence()]
        self.trusted = self.horizon > 0 and not faults
        self.sentences = [self._judgement(), *faults, *self._form(), *self._remarks()]

    def _judgement(self) -> str:
        if not self._judged.any():
            return "Don't trust this model: nothing moves in the held-out data to test it on."
        best = int(self._shares.mean(1).argmin())
        figure = f"{self._shares[best].mean():.0%} of that of holding the state"
        if not self.horizon:
            return (
                f"Don't trust this model: at best, {self._ahead(best + 1)}, its error is {figure}."
            )
        reach = "at least" if self.horizon == len(self._shares) else "up to"
        predicts = f"predicts well {reach} {self._ahead(self.horizon)}"
        start = "This model" if self.trusted else "Don't control with this model yet, though it"
        return f"{start} {predicts}. At its best, {self._ahead(best + 1)}, its error is {figure}."

    def _idle_states(self) -> np.ndarray:
        """(n,): constant, or nothing but noise that no model foresees."""
        spread, rms_change = self._states.std(0), np.diff(self._states, axis=0).std(0)
        constant = np.ptp(self._states, axis=0) <= 1e-9 * abs(self._states).max(0)
        idle = constant | ((rms_change > 1.2 * spread) & (self._measures.model[0] > 0.7 * spread))
        for pair in self._spec.velocities.items():
            p, v = self._spec.index(pair)
            idle[v] |= idle[p]
        return idle

    def _state_faults(self) -> Iterator[str]:
        names = np.array(self._spec.states)
        for name in names[self._idle]:
            yield (
                f"{name} was never excited: it is constant or only noise, so the model can't know "
                "how it moves. Record a run in which it does."
            )
        for name in names[self._judged][self._shares.min(0) > USELESS]:
            yield f"{name} is predicted no better than by holding it, at any horizon."

    def _action_faults(self) -> Iterator[str]:
        measures, causes = (
            self._measures,
            unexcited(self._spec, self._states, self._actions, FREE),
        )
        for a, name in enumerate(self._spec.actions):
            if causes.get(name) == "constant":
                yield f"{name} never varied, so its effect is unknown. Vary it in the next run."
            elif name in causes or is_feedback_alone(self._spec, self._training, a):
                yield (
                    f"{name} follows from the state by feedback, or from another action, so its "
                    "own effect can't be told. Add noise to it in the next run."
                )
            elif not (measures.without[a] > NOTICEABLE * measures.model)[:, self._judged].any():
                yield (
                    f"{name} has no measurable effect on the held-out steps. Check that the "
                    "actuator was on and that the column is right, or drive it harder."
                )

    def _divergence(self) -> Iterator[str]:
        """The plant is taken for stable if it ran without feedback, or if the ARX model is."""
        spec, (own, linear) = self._spec, self._measures.strays
        # A position drifts freely on the least error in its velocity.
        bounded = self._judged & ~spec.is_angle & ~np.isin(spec.states, [*spec.velocities])
        if not (astray := bounded & (own > ASTRAY)).any():
            return
        if (linear[bounded] < 1).all() or all(
            is_open_loop(spec, self._training, a) for a in range(spec.n_actions)
        ):
            yield (
                f"In a long simulation its {', '.join(np.array(spec.states)[astray])} diverges, "
                "though the plant is stable. Record longer runs, over a wider range."
            )

    def _form(self) -> Iterator[str]:
        model, form = self._model, self._model.form
        enough = len(self._states) >= LEAST_STEPS * self._spec.n_states
        causes = "A flexible joint, backlash or a contact could be why."
        if form == "mechanism + GP":
            yield f"The plant is not quite a rigid mechanism: a GP learns the residual. {causes}"
        elif isinstance(model.core, GreyBox) and (missed := model.core.error_share) > UNEXPLAINED:
            yield (
                f"The plant is not quite a rigid mechanism: that misses {missed:.0%} of the "
                f"accelerations, and a GP of the residual doesn't help. {causes}"
            )
        elif form == "mechanism":
            yield "The plant behaves as a rigid mechanism."
        elif model.rigid_body and is_mechanism(self._spec) and enough:
            yield f"A black box predicts the plant better than a rigid mechanism does. {causes}"
        if form.startswith("linear"):
            yield ("The model is linear" + ", with a GP on what that misses" * ("GP" in form) + ".")

    def _remarks(self) -> Iterator[str]:
        memory, measures, judged = self._model.memory, self._measures, self._judged
        if delay := self._model.delay:
            yield f"The actions act {self._span(delay)} late, and the model allows for it."
        elif memory.actions > bool(memory.derived):
            yield f"The actions linger: the model remembers them for {self._span(memory.actions)}."
        if memory.changes:
            yield (
                "The states don't tell all: the model also uses their changes over the last "
                f"{self._span(memory.changes)}."
            )
        for name in self._spec.context:
            if not np.ptp(self._states[:, self._spec.states.index(name)]):
                yield f"{name} had one value throughout, so the model holds only for that value."
        if count := len(self._model.fitted.outliers):
            yield f"{count} of {len(self._states)} training steps were left out as outliers."
        if not judged.any():
            return
        if self.horizon and (self._shares[-1] > 1).any():
            yield (
                "Far ahead it loses to holding the state. Where a plant is unstable or chaotic any "
                "model does, and feedback makes up for it."
            )
        within = slice(self.horizon or None)
        ratio = _typical(measures.model[within, judged]) / _typical(measures.linear[within, judged])
        arx = f"linear (ARX) model of order {measures.order}"
        if ratio > NOTICEABLE:
            yield f"A {arx} predicts better, with {1 / ratio:.0%} of its error."
        elif ratio > 1 / NOTICEABLE:
            yield f"A {arx} predicts about as well."
        else:
            yield f"Its error is {ratio:.0%} of that of a {arx}."
        covered = measures.coverage[0, judged].mean()
        low, high = COVERAGE
        how = "too narrow" if covered < low else "wide" if covered > high else "about right"
        yield f"Its 90% intervals are {how}: they hold {covered:.0%} of the held-out steps."
        if covered >= low and (later := measures.coverage[within, judged][-1].mean()) < 0.7:
            yield f"Far ahead they are too narrow, and hold only {later:.0%}."

    def _span(self, steps: int) -> str:
        return f"{steps} step{'s' * (steps != 1)} ({steps * self._spec.dt:.3g} s)"

    def _ahead(self, steps: int) -> str:
        return f"{self._span(steps)} ahead"


def _typical(errors: Array) -> float:
    """The geometric mean, which the states' units don't tilt."""
    return float(np.exp(np.log(errors + 1e-300).mean()))
