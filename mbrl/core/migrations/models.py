"""Format 1 to 2: models."""

from mbrl.core.migrations.records import Record, migration


@migration(1, "Dynamics")
def _without_a_surrogate(record: Record) -> None:
    record.state["surrogates"] = []


@migration(1, "DynamicsFit")
def _rename_calibration(record: Record) -> None:
    record.rename(widening="calibration")
