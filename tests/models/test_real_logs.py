"""Defaults on recordings of real rigs, against the baselines of their protocol."""

import os
from pathlib import Path

import numpy as np
import pytest

import mbrl
from benchmarks import logs, recordings
from mbrl.report.baseline import ARX

FOLDER = os.environ.get("MBRL_REAL_LOGS")
pytestmark = [
    pytest.mark.skipif(not FOLDER, reason="MBRL_REAL_LOGS doesn't name the recordings' folder"),
    pytest.mark.filterwarnings("error::UserWarning"),
]


@pytest.mark.parametrize(
    ("read", "delays", "baseline"),
    [
        (recordings.double_pendulum, (0, 1), [0.120, 0.612, 1.222, 2.372]),  # its delay is unknown
        (recordings.pendubot, (1,), [0.058, 0.120, 0.551, 1.107]),
        (recordings.simple_pendulum, (0,), [0.100, 0.441]),
    ],
)
def test_the_default_model_beats_the_baselines(read, delays, baseline):
    recording = read(Path(FOLDER))
    model, test = mbrl.Dynamics(recording.spec).fit(recording.training), recording.test
    assert model.delay in delays
    assert (logs.errors(model, recording) < baseline).all()
    coverage = logs.coverage(map(model.predict_episode, test), test).mean()
    assert coverage >= 0.8
    if read is recordings.simple_pendulum:
        # A model has one noise level. One training run's tachometer is three times as noisy as that
        # of the other two runs, so only all three together can show intervals that are too wide.
        runs = [*recording.training, *test]
        coverage = logs.coverage(map(model.predict_episode, runs), runs).mean()
    assert coverage <= 0.97


def test_the_tanks_are_simulated_better_than_by_a_tuned_arx():
    recording = recordings.cascaded_tanks(Path(FOLDER))
    spec, training, _, horizon = recording[:4]
    model, arx = mbrl.Dynamics(spec).fit(training), ARX.tuned(spec, training, horizon)
    assert np.less(*logs.beside(model, arx, recording))
    assert logs.free_run(model, recording) < 0.8 * logs.free_run(arx, recording)
