"""The runner against a rig in another process."""

import ctypes
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from subprocess import PIPE, Popen

import numpy as np
import pandas as pd
import pytest

import mbrl
from mbrl.hardware.recorder import Recorder
from mbrl.policies.base import Status
from tests.rigs import PENDULUM

SIMULATOR = Path(__file__).with_name("simulator.py")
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
    assert seen[:4] == [(0, 0)] * 3 + [(0, 1)] and seen[-1][1] > 1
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


@pytest.mark.parametrize("name", ["SIGTSTP", "SIGQUIT", "SIGHUP", "SIGUSR1", "SIGBREAK"])
def test_no_signal_ends_or_suspends_the_process_with_the_motor_on(rig, name):
    if not (number := getattr(signal, name, None)):
        pytest.skip(f"This system has no {name}.")
    inherited = signal.signal(number, signal.SIG_DFL)

    def trouble():
        assert callable(signal.getsignal(number))  # or raising it would end the tests
        signal.raise_signal(number)
        return [0.0]

    rig.trouble = trouble
    with pytest.raises(KeyboardInterrupt):
        rig.run()
    assert rig.sent == [1, 1, 1, -0.25]
    assert signal.signal(number, inherited) == signal.SIG_DFL


def test_a_signal_during_the_safe_action_waits_for_it(rig):
    write = rig.write
    rig.write = lambda a: (a[0] < 0 and signal.raise_signal(signal.SIGTERM)) or write(a)
    with pytest.raises(KeyboardInterrupt):
        rig.run(steps=1)
    assert rig.sent == [1, -0.25]


def test_it_refuses_a_thread_that_cannot_catch_signals(rig):
    with ThreadPoolExecutor(1) as pool, pytest.raises(mbrl.InputError, match="main thread"):
        pool.submit(rig.run).result()
    assert not rig.sent and not rig.log.exists()


def test_the_safe_action_is_sent_again_if_it_fails(rig):
    attempts = iter([rig.write, lambda _: fail(), lambda _: fail(), rig.write])
    rig.write = lambda action: next(attempts)(action)
    rig.run(steps=1)
    assert rig.sent == [1, -0.25]


def test_a_rig_that_could_not_be_stopped_is_said_to_be_driven(rig):
    write = rig.write
    rig.write = lambda action: fail() if rig.sent else write(action)
    with pytest.raises(OSError, match=r"may still be driven.*the cable came out"):
        rig.run()
    assert pd.read_csv(rig.log).torque.tolist() == [1]


def test_a_stuck_disk_delays_neither_the_steps_nor_the_safe_action(rig, monkeypatch):
    stopped, in_time, write, record = threading.Event(), [], rig.write, Recorder._write

    def stuck(self, row):
        if rig.sent:
            in_time.append(stopped.wait(5))
        record(self, row)

    monkeypatch.setattr(Recorder, "_write", stuck)
    rig.write = lambda action: write(action) or (action[0] < 0 and stopped.set())
    assert rig.run(spec=replace(SPEC, state_limits={"theta": (-0.05, 0.05)})).halted
    assert all(in_time) and pd.read_csv(rig.log).torque.tolist() == rig.sent


def test_a_log_that_cannot_be_written_ends_the_run(rig, monkeypatch):
    monkeypatch.setattr(Recorder, "_write", lambda *_: rig.sent and fail())
    with pytest.raises(ConnectionError):
        rig.run()
    assert len(rig.sent) < 100 and rig.sent[-1] == -0.25


@pytest.mark.parametrize("limits", [(-2, 2), (0.5, 2)], ids=["another safe action", "none"])
def test_a_nan_gets_the_rigs_safe_action_and_not_the_policys(rig, limits):
    rig.trouble = lambda: [np.nan]
    own = replace(SPEC, actions={"torque": limits}, safe_action=None)
    rig.run(mbrl.FunctionPolicy(own, lambda _: 1.0), steps=20)
    assert rig.sent[:5] == [1, 1, 1, -0.25, 1]


def test_a_policy_that_computes_a_nan_gets_the_rigs_safe_action(rig):
    rig.run(mbrl.FunctionPolicy(replace(SPEC, safe_action=[1.5]), lambda _: np.nan), steps=3)
    assert set(rig.sent) == {-0.25}


def test_a_policy_that_brakes_is_obeyed(rig):
    def brake(state):
        return -1.5

    brake.status = Status(False, "braking")
    run = rig.run(brake, steps=5)
    assert set(rig.sent[:-1]) == {-1.5} and set(run.faults.values()) == {"braking"}


def test_a_frozen_sensor_ends_the_run(rig):
    rig.read = lambda: [0.01 * min(len(rig.sent), 6) ** 2]
    run = rig.run()
    assert "theta hasn't changed for 0.2 s" in run.halted
    assert rig.sent == [1] * 16 + [-0.25]


@pytest.mark.skipif(sys.platform == "win32", reason="It calls the C library.")
def test_a_driver_that_holds_the_gil_is_reported_with_its_true_time(rig):
    rig.trouble = lambda: [ctypes.PyDLL(None).usleep(900_000)]
    with pytest.raises(TimeoutError, match=r"after (0\.9|[1-9])[\d.]* s.*GIL"):
        rig.run(timeout=0.5)
    assert rig.sent == [1, 1, 1, -0.25]


def test_a_last_write_that_hangs_is_announced(rig, monkeypatch):
    said, heard = [], threading.Event()
    monkeypatch.setattr("mbrl.hardware.runner.HUNG_WRITE", 0.01)
    monkeypatch.setattr(
        "mbrl.hardware.runner.print",
        lambda text, **_: said.append(text) or heard.set(),
        raising=False,
    )
    rig.write = lambda action: action[0] < 0 and heard.wait(5)
    rig.run(steps=1)
    assert "may still be driven" in said[0]
