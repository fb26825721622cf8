import numpy as np
import pytest

from tests.support import run_example


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_set_point(tmp_path):
    left = run_example("mpc_set_point")
    assert 0.35 < abs(left["cart"]).max() <= left["RAIL"]
    assert left["cart"][[49, 99, 199]] == pytest.approx([0, 0.3, 0.1], abs=0.06)
    assert abs(np.diff(left["force"])).max() <= 5
    assert (tmp_path / "mpc-set-point.png").exists()


def test_trajectory():
    with_preview, without = run_example("mpc_trajectory")["errors"].values()
    assert with_preview < 0.03 < 0.1 < without


def test_safe_learning():
    left = run_example("safe_learning")
    assert left["furthest"] <= left["RAIL"]
    assert np.cos(left["result"].observations[-20:, 2]).max() < -0.98


def test_arm_from_urdf():
    left = run_example("arm_from_urdf")
    assert 0 < left["clearance"].min() < 0.03
    assert left["reached"][-1] == pytest.approx(left["wanted"][-1], abs=2e-3)
