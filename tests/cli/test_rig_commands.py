"""`mbrl fit`, `new`, `add`, `improve` and `undo`."""

import runpy
import subprocess
import sys
import threading
from pathlib import Path

import filelock
import numpy as np
import pandas as pd
import pytest

from controllers import load
from tests.rigs import pendulum
from tests.support import command

EXAMPLES = Path(__file__).parents[2] / "examples"
RIG = EXAMPLES / "hardware_rig.toml"


@pytest.fixture(autouse=True)
def logs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["a.csv", "b.csv"]):
        episode = pendulum(seed, 80, delay=1)
        rows = np.c_[0.05 * np.arange(81), episode.observations, np.append(episode.actions, 0)]
        pd.DataFrame(rows, columns=["t", "theta", "omega", "torque"]).to_csv(name, index=False)


def test_fit_reports_and_saves_and_never_overwrites(capsys):
    assert not command("fit", "a.csv", "b.csv", "--spec", RIG, "--out", "out")
    printed = capsys.readouterr().out
    assert "This model predicts well" in printed and "act 1 step (0.05 s) late" in printed
    assert load("out/model.mbrl").delay == 1
    assert Path("out/report.png").read_bytes().startswith(b"\x89PNG")
    errors = pd.read_csv("out/errors.csv")
    assert (errors.model < errors.hold).all()
    assert "already holds files" in command("fit", "a.csv", "--spec", RIG, "--out", "out")
    assert "named twice" in command("fit", "a.csv", "--test", "a.csv", "--spec", RIG)


@pytest.mark.filterwarnings("ignore:The loop didn't keep its rate")
def test_the_loop_from_the_shell(monkeypatch):
    assert not command("new", RIG, "--out", "rig")
    monkeypatch.setattr("sys.argv", ["hardware_trial.py", "rig", "trial1.csv"])
    runpy.run_path(str(EXAMPLES / "hardware_trial.py"))
    assert not command("add", "rig", "trial1.csv", "--improve")
    learner, policy = load("rig/learner.mbrl"), load("rig/next.mbrl")
    assert learner.model.memory.derived == ("omega",)
    assert policy([0.3]) == pytest.approx(learner.explorer([0.3]))
    assert len(pd.read_csv("rig/history.csv")) == len(learner.episodes)


def test_a_rig_with_a_relay_gets_a_planner_that_sends_its_levels():
    Path("relay.toml").write_text(
        'states = ["heat"]\nactions = { relay = [0, 1] }\nlevels = { relay = [0, 1] }\ndt = 1\n'
        "safe_action = [0]\n[cost]\ngoal = { heat = 21 }\nweights = { heat = 1 }\n"
    )
    assert not command("new", "relay.toml", "--out", "rig")
    explorer, heat, rows = load("rig/next.mbrl"), 19.0, []
    for t in range(60):
        rows.append([t, heat, *explorer([heat])])
        heat += 0.1 * (17 - heat) + 0.8 * rows[-1][2]
    pd.DataFrame(rows, columns=["t", "heat", "relay"]).to_csv("room.csv", index=False)
    assert not command("add", "rig", "room.csv", "--improve")
    assert [load("rig/best.mbrl")([heat])[0] for heat in (19.0, 22.5)] == [1, 0]


def test_what_needs_no_model_imports_nothing_heavy():
    assert not command("new", RIG, "--out", "rig") and not command("add", "rig", "a.csv")
    for line, printed, allowed in [
        ("--help", "Model my logs", set()),
        ("undo rig", "has 0 episodes", set()),
        ("learn --out rig", "holds an earlier run", set()),
        (f"inspect a.csv --spec {RIG}", "80 steps", {"pandas"}),
    ]:
        main = "from controllers.cli.app import main; main()"
        run = [sys.executable, "-X", "importtime", "-c", main, *line.split(maxsplit=3)]
        done = subprocess.run(run, capture_output=True, text=True)
        imported = {row.rpartition("|")[2].strip() for row in done.stderr.splitlines()}
        assert printed in done.stdout + done.stderr and "typer" in imported
        assert imported & {"torch", "casadi", "numba", "matplotlib", "pandas"} == allowed


def test_a_refused_command_leaves_the_learner_as_it_was():
    assert "holds no rig's learner" in command("add", "rig", "a.csv")
    assert not command("new", RIG, "--out", "rig")
    assert "nothing to learn from" in command("improve", "rig")
    assert not command("add", "rig", "a.csv")
    assert "already holds files" in command("new", RIG, "--out", "rig")
    assert "a.csv has been added before" in command("add", "rig", "b.csv", "a.csv")
    assert "no file c.csv" in command("add", "rig", "b.csv", "c.csv")
    Path("rig/rig.toml").write_text(RIG.read_text().replace("0.05", "0.1"))
    assert "no longer the learner's" in command("add", "rig", "b.csv")
    assert len(load("rig/learner.mbrl").episodes) == 1


def steps():
    return [len(episode) for episode in load("rig/learner.mbrl").episodes]


def test_add_takes_what_is_new_and_refuses_what_is_wrong_unless_forced():
    a, b = pd.read_csv("a.csv"), pd.read_csv("b.csv")
    assert not command("new", RIG, "--out", "rig")
    for grown in a[:51], a, pd.concat([a, b[:41]]):
        grown.to_csv("grown.csv", index=False)
        assert not command("add", "rig", "grown.csv")
    assert steps() == [50, 30, 40]
    late = b[41:]
    for table, cause in [
        (a.round(2), "added before"),
        (late.assign(torque=-late.torque), "reversed motor"),
        (late.assign(torque=1000 * late.torque), "far outside its limits"),
    ]:
        table.to_csv("bad.csv", index=False)
        refusal = command("add", "rig", "bad.csv")
        assert "bad.csv" in refusal and cause in refusal and "--force" in refusal
    assert steps() == [50, 30, 40]
    assert not command("add", "rig", "bad.csv", "--force")
    assert steps() == [50, 30, 40, 39]


def test_undo_goes_back_step_by_step_and_no_policy_is_lost(capsys):
    def files():
        return {file.name: file.read_bytes() for file in Path("rig").glob("[a-z]*.*")}

    assert not command("new", RIG, "--out", "rig")
    before = []
    for arguments in ["add", "rig", "a.csv"], ["improve", "rig"], ["add", "rig", "b.csv"]:
        before.append((files(), load("rig/next.mbrl")([0.3])))
        assert not command(*arguments)
    assert f"don't deploy {Path('rig/best.mbrl')} untried" in capsys.readouterr().out
    assert load("rig/best.mbrl")([0.3]) == load("rig/learner.mbrl").policy([0.3])
    whole, copy = files(), Path("rig/undo/3-add/learner.mbrl")
    copy.write_bytes(copy.read_bytes()[:-1])
    assert "damaged" in command("undo", "rig") and files() == whole
    copy.write_bytes(before[2][0]["learner.mbrl"])
    for content, action in reversed(before):
        assert not command("undo", "rig")
        assert files() == content
        assert load("rig/next.mbrl")([0.3]) == action
    assert "no `add` or `improve` to take back" in command("undo", "rig")
    assert load("rig/policies/trial-1.mbrl")([0.3]) == before[0][1]
    assert load("rig/policies/trial-2.mbrl")([0.3]) == before[2][1]
    assert Path("rig/policies/best-after-1.mbrl").read_bytes() == before[2][0]["best.mbrl"]


def test_add_waits_for_the_command_that_has_the_folder(monkeypatch):
    assert not command("new", RIG, "--out", "rig")
    learner, held, waiting = load("rig/learner.mbrl"), threading.Event(), threading.Event()

    def other_command():
        with filelock.FileLock("rig/.lock"):
            held.set()
            waiting.wait(10)
            learner.add(pendulum(5, 30, delay=1))
            learner.save("rig/learner.mbrl")

    monkeypatch.setattr(
        "controllers.cli.folders.print", lambda *_, **__: waiting.set(), raising=False
    )
    (thread := threading.Thread(target=other_command)).start()
    held.wait()
    assert not command("add", "rig", "a.csv")
    thread.join()
    assert steps() == [30, 80]
