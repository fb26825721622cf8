"""Format 1 to 2: visual servoing."""

from mbrl.core.migrations.records import Record, migration


@migration(1, "VisualServo")
def _rename_locks_and_excitation(record: Record) -> None:
    learned = record.state["learned"]
    for old, new in [
        ("_spared", "_best_lock"),
        ("_trying", "_next_lock"),
        ("_record", "_lock_trials"),
        ("_wanderer", "_excitation"),
    ]:
        learned[new] = learned.pop(old)


@migration(1, "Jitter")
def _rename_noise_scale(record: Record) -> None:
    settings = record.state["settings"]
    settings["scale"] = settings.pop("share")
