"""Format 1 to 2: regressors, and policy adjustment."""

from mbrl.core.migrations.records import Record, migration


@migration(1, "PolicyAdjustment")
def _first_adjusted_trial(learner: Record) -> None:
    learned = learner.state["learned"]
    trials = (trial.state for trial in learned["history"])
    judged = (trial["trial"] for trial in trials if "infeasible_share" in trial["details"])
    learned["_first_adjusted"] = next(judged, None)
    learned.setdefault("_forward", None)
