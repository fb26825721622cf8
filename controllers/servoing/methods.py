"""What each value of a servo's `method` chooses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from controllers.servoing.experience import Experience
from controllers.servoing.goal import Goal
from controllers.servoing.law import AlignedLaw, FlowLaw, Law, PublishedLaw
from controllers.servoing.measurement import Sensor
from controllers.servoing.points import PointSensor
from controllers.servoing.target import FeatureSensor, TargetSensor
from controllers.servoing.tuning import tune, tune_as_published
from controllers.servoing.weights import Weights


@dataclass(frozen=True)
class Method:
    """A servo law, what measures its error, and how its weights are learned.

    Attributes:
        episodes: the latest, on which Q is fitted.
        finds_box: whether rewards teach it where to look.
        weighs_whole_view: whether it has weights to learn without a box.
    """

    law: type[Law]
    sensor: Callable[[Goal, Any], Sensor]
    tune: Callable[[Sequence[Experience], Law, Weights, Weights], Weights] = tune
    episodes: int = 30
    finds_box: bool = True
    weighs_whole_view: bool = True


def _flow_sensor(goal: Goal, law: FlowLaw) -> Sensor:
    return PointSensor(goal, law.dynamics) if goal.weights.everywhere else TargetSensor(goal, law)


METHODS = {
    "flow": Method(FlowLaw, _flow_sensor, weighs_whole_view=False),  # points weigh themselves
    "aligned": Method(AlignedLaw, FeatureSensor),
    "published": Method(PublishedLaw, FeatureSensor, tune_as_published, 10, finds_box=False),
}
