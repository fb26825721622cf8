"""PILCO's trials and waits, on the cart-pole and on harder and unfamiliar plants."""

import math

import mbrl
from benchmarks.common import main, show
from benchmarks.plants import PLANTS
from controllers import PILCO

CART_POLE = "mbrl/CartPoleSwingUp-v0"


def from_spec(env, seed, **settings):
    """A learner that has nothing of the environment's but a description of its states."""
    spec = mbrl.SystemSpec(
        states=["x", "x_dot", "theta", "theta_dot"],
        actions={"force": (-10.0, 10.0)},
        dt=0.05,
        angles=["theta"],
        velocities={"x": "x_dot", "theta": "theta_dot"},
    )
    cost = mbrl.SaturatingCost(spec, {"x": 0.0, "theta": math.pi}, {"x": 0.5, "theta": 1.0})
    return PILCO(spec, cost, seed, **settings)


def curve(seed, env, trials, learner=PILCO.from_env, **settings):
    return mbrl.LearningCurve(learner, PLANTS.get(env, env), trials)(seed, **settings)


def compare(bench, name, seeds, settings):
    if bench.quick:
        settings = {label: setting | {"trials": 1} for label, setting in settings.items()}
    results = bench.study(name, curve, seeds, settings)
    table = results.summary("success").pivot(index="setting", columns="trial", values="mean")
    table["median wait [CPU s]"] = results.table.groupby("setting").cpu_seconds.median()
    show(f"Success after each trial: {name}", table.reset_index())
    results.plot(bench.folder / f"{name}.png", "success")
    return results


def cart_pole(bench):
    common = {"env": CART_POLE, "trials": 5}
    settings = {"its own cost": common, "spec and cost given": common | {"learner": from_spec}}
    compare(bench, "cart-pole", 20, settings)


def cart_pole_variants(bench):
    settings = {
        "GP only": {"env": CART_POLE, "trials": 4, "rigid_body": False},
        "moment matching": {"env": CART_POLE, "trials": 4, "propagation": "moments"},
    }
    compare(bench, "cart-pole-variants", 2, settings)


def harder(bench):
    settings = {
        name: {"env": f"mbrl/{name}SwingUp-v0", "trials": trials}
        for name, trials in [("Pendulum", 4), ("Furuta", 4), ("CartDoublePendulum", 5)]
    }
    compare(bench, "harder", 10, settings)


def unfamiliar(bench):
    compare(bench, "unfamiliar", 5, {name: {"env": name, "trials": 5} for name in PLANTS})


if __name__ == "__main__":
    main("pilco", __doc__, [cart_pole, harder, unfamiliar, cart_pole_variants])
