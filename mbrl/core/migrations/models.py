"""Format 1 to 2: models."""

import numpy as np

from mbrl.core.migrations.records import Record, migration


@migration(1, "Dynamics")
def _with_a_core(record: Record) -> None:
    """The fit moved into an object of its own, which may be a mechanism's too."""
    old = record.state
    parts = {"fitted": old["fit"], "regressor": old["regressor"], "physics": old["physics"]}
    plain = getattr(old["regressor"], "kind", "") == "GaussianProcess"
    record.state = {
        "spec": old["spec"],
        "rigid_body": plain and old["memory"] is None and old["physics"] is None,
        "_memory": old["memory"],
        "_physics": None if old["fit"] else old["physics"],
        "_regressor": None if old["fit"] else old["regressor"],
        "_core": old["fit"] and Record("BlackBox", parts),
    }


@migration(1, "RigidBody")
def _with_friction_and_motors(record: Record) -> None:
    """The coefficients gained dry friction, and each motor's dead zone, saturation and lag."""
    regressor, fitted = record.state["regressor"].state, record.state["fit"]
    record.state = {"spec": regressor["spec"]}
    if fitted is not None:
        fit = regressor["_fit"].state
        names = "positions", "velocities", "harmonics", "dt", "substeps", "scale"
        form, joints = dict(zip(names, fit["form"], strict=True)), len(fit["form"][0])
        form["terms"] = {"series": {"harmonics": form.pop("harmonics")}}
        form |= {"n_states": 2 * joints, "attitude": form["positions"][:0], "least_inertia": 1e-4}
        added = 0, joints + 3 * (len(form["scale"]) - 2 * joints)
        mean = {"form": form, "coefficients": np.pad(fit["coefficients"], added)[None]}
        root = np.pad(fit["root"], [added, (0, 0)])
        posterior = {"mean": Record("Mechanism", mean), "root": root, "wide_root": root}
        core = {"fitted": fitted, "mechanism": Record("MechanismPosterior", posterior)}
        core["coarse"] = [1, form["substeps"]]
        record.state["_core"] = Record("GreyBox", core)


@migration(1, "DynamicsFit")
def _rename_calibration(record: Record) -> None:
    record.rename(widening="calibration")
