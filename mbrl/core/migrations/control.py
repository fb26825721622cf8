"""Format 1 to 2: control."""

from mbrl.core.migrations.records import Record, migration


@migration(1, "MPC", "ExploringMPC", "MPCLearner", "SafetyFilter")
def _planning_every_step(record: Record) -> None:
    """Plans had a stage for each control step, and no terminal cost."""
    record.state.get("settings", record.state).update(stride=1, terminal_cost=False)
