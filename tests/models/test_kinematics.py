import numpy as np
import pytest

from mbrl.models.kinematics import Kinematics, split_noise
from tests.rigs import PENDULUM


@pytest.mark.parametrize("share", [0.0, 0.5, 1.0])
def test_the_integration_rule_is_recognised(share):
    v, dt = np.random.default_rng(0).normal(size=50), PENDULUM.dt
    p = np.append(0, np.cumsum(dt * ((1 - share) * v[:-1] + share * v[1:])))
    kinematics = Kinematics.fit(PENDULUM, [np.c_[p, v]])
    assert kinematics.learned.tolist() == [False, True]
    assert kinematics.targets(np.c_[p, v]) == pytest.approx(np.c_[np.zeros(49), np.diff(v)])


@pytest.mark.parametrize("momentum", [0, 1])
def test_sensor_noise_is_told_from_lasting_noise(momentum):
    sensor, lasting = np.random.default_rng(0).normal(0, [[0.3], [0.5]], (2, 200_000))
    errors = np.diff(sensor, 1 + momentum) + lasting[1 + momentum :]
    assert split_noise([errors], momentum) == pytest.approx((0.09, 0.25), rel=0.05)
