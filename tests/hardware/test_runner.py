"""The runner against a rig in another process."""

import signal
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path
from subprocess import PIPE, Popen

import numpy as np
import pandas as pd
import pytest

import mbrl
from tests.rigs import PENDULUM

SIMULATOR = Path(__file__).parents[2] / "examples" / "hardware_simulator.py"
SPEC = replace(PENDULUM, dt=0.02, safe_action=[-0.25])

pytestmark = pytest.mark.filterwarnings("ignore:The loop didn't keep its rate")


class Rig:
    """`trouble` is called in place of the first read that follows three actions."""

    def __init__(self, port, log):
        self.port, self.log, self.sent, self.trouble = port, log, [], None

    def read(self):
        if self.trouble and len(self.sent) == 3:
            return self.trouble()
        print("?", file=self.port.stdin, flush=True)
        return [float(self.port.stdout.readline())]

    def write(self, action):
        self.sent.append(action[0])
        print(action[0], file=self.port.stdin, flush=True)

    def run(self, policy=lambda state: 1.0, spec=SPEC, steps=1000, timeout=10.0):
        return mbrl.run_on_hardware(
            policy, spec, self.read, self.write, steps=steps, log=self.log, timeout=timeout
        )


@pytest.fixture
def rig(tmp_path):
    with Popen([sys.executable, SIMULATOR], stdin=PIPE, stdout=PIPE, text=True) as port:
        # A shell's background jobs inherit an order to ignore Ctrl-C.
        inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
        yield Rig(port, tmp_path / "run.csv")
        signal.signal(signal.SIGINT, inherited)


def test_a_run_warms_up_first_and_logs_as_it_goes(rig):
    seen = []

    def policy(state):
        seen.append((len(rig.sent), rig.log.read_text().count("\n")))
        return 5.0

    run = rig.run(policy, steps=25)
    assert seen[:5] == [(0, 0)] * 3 + [(0, 1), (1, 2)]
    assert (run.steps, set(rig.sent[:-1]), rig.sent[-1]) == (25, {2.0}, -0.25)
    assert pd.read_csv(rig.log).time.iloc[-1] >= 25 * SPEC.dt
    last = run.episodes()[-1]
    assert last.actions == pytest.approx(2.0) and last.observations[-1, 0] > 0.1


def fail():
    raise ConnectionError("the cable came out")


@pytest.mark.parametrize(
    ("trouble", "error"),
    [
        (fail, ConnectionError),
        (lambda: [1.0, 2.0, 3.0], mbrl.InputError),
        (lambda: signal.raise_signal(signal.SIGINT) or [0.0], KeyboardInterrupt),
        (lambda: signal.raise_signal(signal.SIGTERM) or [0.0], KeyboardInterrupt),
    ],
    ids=["exception", "wrong shape", "Ctrl-C", "terminated"],
)
def test_trouble_ends_with_the_safe_action_and_keeps_the_log(rig, trouble, error):
    rig.trouble, handler = trouble, signal.getsignal(signal.SIGINT)
    with pytest.raises(error):
        rig.run()
    assert rig.sent == [1, 1, 1, -0.25]
    assert pd.read_csv(rig.log).torque.tolist() == [1, 1, 1]
    assert signal.getsignal(signal.SIGINT) is handler


def test_a_read_that_hangs_ends_with_the_safe_action(rig):
    never = threading.Event()
    rig.trouble = never.wait
    with pytest.raises(TimeoutError, match="`read` gave no answer"):
        rig.run(timeout=1.0)
    never.set()
    assert rig.sent == [1, 1, 1, -0.25]


def test_a_policy_that_fails_at_once_never_moves_the_rig(rig):
    with pytest.raises(ConnectionError):
        rig.run(lambda state: fail())
    assert rig.sent == [-0.25] and not rig.log.exists()


def test_an_unreadable_step_gets_the_safe_action_and_the_run_goes_on(rig):
    rig.trouble = lambda: [np.nan]
    run = rig.run(steps=40)
    assert rig.sent[:5] == [1, 1, 1, -0.25, 1]
    assert ["NaN" in reason for reason in run.faults.values()] == [True]


def test_a_missed_deadline_is_reported(rig):
    rig.trouble = lambda: time.sleep(3 * SPEC.dt) or [0.0]
    with pytest.warns(UserWarning, match="didn't keep its rate"):
        run = rig.run(steps=40)
    assert run.missed and run.slowest > 3 * SPEC.dt and run.steps == 40


def test_leaving_the_state_limits_ends_the_run(rig):
    run = rig.run(spec=replace(SPEC, state_limits={"theta": (-0.1, 0.1)}))
    assert "theta" in run.halted and rig.sent[-1] == -0.25
    assert (pd.read_csv(rig.log).theta > 0.1).sum() == 1
    assert run.episodes()[-1].terminated


def test_mistakes_are_refused_before_anything_is_sent(rig):
    with pytest.raises(mbrl.InputError, match="safe_action"):
        rig.run(spec=replace(SPEC, safe_action=None))
    with pytest.raises(mbrl.InputError, match=r"made for the dt 0\.05"):
        rig.run(mbrl.FunctionPolicy(PENDULUM))
    rig.log.write_text("yesterday's run")
    with pytest.raises(mbrl.InputError, match="exists already"):
        rig.run()
    assert (rig.sent, rig.log.read_text()) == ([], "yesterday's run")
