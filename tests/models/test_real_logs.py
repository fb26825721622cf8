"""Defaults on recordings of real rigs, against the baselines of their protocol."""

import os
from pathlib import Path

import pytest

import mbrl
from benchmarks import logs
from mbrl.report.open_loop import Windows

FOLDER = os.environ.get("MBRL_REAL_LOGS")


@pytest.mark.skipif(not FOLDER, reason="MBRL_REAL_LOGS doesn't name the folder of the recordings")
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    ("rig", "delays", "baseline"),
    [
        (logs.double_pendulum, (0, 1), [0.120, 0.612, 1.222, 2.372]),  # its true delay is unknown
        (logs.pendubot, (1,), [0.058, 0.120, 0.551, 1.107]),
        (logs.simple_pendulum, (0,), [0.100, 0.441]),
    ],
)
def test_the_default_model_beats_the_baselines(rig, delays, baseline):
    spec, training, test, horizon = rig(Path(FOLDER))
    model = mbrl.Dynamics(spec).fit(training)
    windows = Windows.of(test, model, horizon)
    assert model.delay in delays
    assert (windows.error(windows.by_model(model))[-1] < baseline).all()
    assert 0.8 <= logs.coverage(map(model.predict_episode, test), test).mean() <= 0.97
