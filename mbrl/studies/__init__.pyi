from .baselines import Baseline as Baseline
from .curves import LearningCurve as LearningCurve
from .curves import evaluate as evaluate
from .results import Study as Study
from .runner import study as study
from .tuning import tune as tune
