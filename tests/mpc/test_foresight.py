"""What MPC may know of the future: the time, and a forecast of the context."""

import numpy as np
import pytest

import mbrl
from controllers import MPC, PILCO
from tests.mpc.plants import DT, SLED, drive, sled_model

ROOM = mbrl.SystemSpec(["inside", "outside"], {"heat": (0.0, 10.0)}, 1.0, context=["outside"])
COLD_SNAP = np.where(np.arange(60) < 30, 10.0, -5.0)


def heat(policy, weather):
    inside, seen, sent = 20.0, [], []
    for outside in weather:
        seen.append([inside, outside])
        sent.append(policy(seen[-1]))
        inside += 0.05 * (outside - inside) + 0.1 * sent[-1][0]
    return mbrl.Episode(seen, sent[:-1])


@pytest.mark.parametrize("planner", ["sqp", "sampling"])
def test_with_a_forecast_it_heats_before_the_cold_comes(planner):
    rng = np.random.default_rng(0)
    log = heat(lambda _: rng.uniform(0, 10, 1), np.repeat(rng.uniform(-5, 15, 20), 10))
    model = mbrl.Dynamics(ROOM, mbrl.LinearRegressor(), mbrl.Memory(ROOM)).fit(log)
    mpc = MPC(model, mbrl.QuadraticCost(ROOM, {"inside": 20.0}), 20, planner=planner)
    blind = heat(mpc, COLD_SNAP[:45]).observations[:, 0]
    mpc.reset()
    mpc.set_forecast({"outside": COLD_SNAP})
    heat(mpc, COLD_SNAP[:21])
    assert mpc.plan.states[:, 1] == pytest.approx(COLD_SNAP[20:41], abs=1e-3)
    mpc.reset()
    ready = heat(mpc, COLD_SNAP[:45]).observations[:, 0]
    assert blind[30] == pytest.approx(20, abs=0.2)
    assert ready[30] > 21
    assert np.square(ready - 20).sum() < 0.5 * np.square(blind - 20).sum()
    with pytest.raises(mbrl.InputError, match="Unknown name 'inside' in the forecast"):
        mpc.set_forecast({"inside": [1.0]})


def wave(states, actions, time):
    return (states[..., 0] - time.sin()) ** 2 + 1e-5 * actions[..., 0] ** 2


def test_a_cost_that_takes_the_time_is_followed_without_lag():
    mpc = MPC(sled_model(), wave, planner="sqp")
    for _ in range(2):  # a reset starts the clock again
        states, _, _ = drive(mpc, [0, 1], 30)
        assert states[:, 0] == pytest.approx(np.sin(DT * np.arange(31)), abs=2e-3)


def test_a_policy_search_says_why_it_cannot_take_the_time():
    with pytest.raises(mbrl.InputError, match="Only MPC's cost may take the time"):
        PILCO(SLED, wave)
