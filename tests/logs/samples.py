"""One short recording, to be saved in every way, and the episode that it must give."""

import numpy as np
import pandas as pd
import pytest

from tests.rigs import PENDULUM as SPEC

STEPS = 40
TIME = (0.05 * np.arange(STEPS + 1)).round(2)
THETA = (0.8 * np.sin(2 * TIME) + 0.1 * TIME).round(6)
TORQUE = np.repeat(np.random.default_rng(0).uniform(-1, 1, STEPS // 2 + 1), 2)[:-1].round(3)
CLEAN = pd.DataFrame({"time": TIME, "theta": THETA, "torque": TORQUE})
NANOSECONDS = 1_700_000_000 * 10**9 + 50_000_000 * np.arange(STEPS + 1)


def assert_clean(log, tolerance=1e-9):
    (episode,) = log
    rate = np.diff(THETA, prepend=THETA[0]) / SPEC.dt
    assert episode.observations[:, 0] == pytest.approx(THETA, abs=tolerance)
    assert episode.observations[:, 1] == pytest.approx(rate, abs=2 * tolerance / SPEC.dt)
    assert episode.actions[:, 0] == pytest.approx(TORQUE[:-1], abs=tolerance)
