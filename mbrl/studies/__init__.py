"""Studies: one experiment over many seeds and settings, in parallel, and tuning."""

from mbrl.studies.baselines import Baseline
from mbrl.studies.curves import LearningCurve, evaluate
from mbrl.studies.results import Study
from mbrl.studies.runner import study
from mbrl.studies.tuning import tune

__all__ = ["Baseline", "LearningCurve", "Study", "evaluate", "study", "tune"]
