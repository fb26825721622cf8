"""Format 1 to 2: visual servoing."""

from mbrl.core.migrations.records import Record, migration


@migration(1, "VisualServo")
def _lock_by_penalty(record: Record) -> None:
    """The action that did best when left alone stays so, through its penalty."""
    learned = record.state["learned"]
    learned["_excitation"] = learned.pop("_wanderer")
    locked, _, _ = (learned.pop(name) for name in ("_spared", "_trying", "_record"))
    if locked >= 0 and learned["_weights"] is not None:
        weights = learned["_weights"].state
        weights["penalties"] = weights["penalties"].copy()
        weights["penalties"][locked] = 30.0


@migration(1, "Jitter")
def _rename_noise_scale(record: Record) -> None:
    settings = record.state["settings"]
    settings["scale"] = settings.pop("share")
