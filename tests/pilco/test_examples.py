import pytest

import mbrl
from tests.support import run_example


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_swing_up():
    assert run_example("swing_up")["scores"]["success"] >= 0.9


def test_own_plant():
    assert run_example("own_plant")["lower"] == pytest.approx(15, abs=0.5)


def test_own_regressor():
    left = run_example("own_regressor")
    for policy in left["policies"].values():
        angles = mbrl.run_episode(left["env"], policy, seed=1).observations[-5:, 0]
        assert angles == pytest.approx(0.4, abs=0.06)
