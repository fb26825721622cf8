"""The person's window, on a virtual screen. Its keys and its mouse are scripted, by xdotool."""

import ctypes
import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import gymnasium as gym
import matplotlib
import pandas as pd
import pytest

import mbrl
from controllers import load
from tests.grasping import bars  # noqa: F401
from tests.support import command

ROOT = Path(__file__).parents[2]
PATIENCE = 120  # [s]
BOTH_COMMANDS = """
import gymnasium as gym
import tests.grasping.bars
from tests.support import command

gym.register("Short-v0", "mbrl.envs.maze:Maze", kwargs={"steps": 5})
assert command("grasp", "Bars-v0", "--adversary", "person", "--pretraining", 0, "--out", "g") == 0
assert command("curriculum", "Short-v0", "--teacher", "person", "--tests", 0, "--out", "c") == 0
"""


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def desktop():
    """The variables of a process that has a screen of its own."""
    if not (shutil.which("Xvfb") and shutil.which("xdotool")):
        pytest.skip("It needs Xvfb and xdotool.")
    pytest.importorskip("tkinter")
    line = ["Xvfb", "-displayfd", "1", "-screen", "0", "800x420x24", "-dpi", "96", "-noreset"]
    with subprocess.Popen([*line, "-nolisten", "tcp"], stdout=subprocess.PIPE, text=True) as server:
        display = f":{int(server.stdout.readline())}"
        yield os.environ | {"DISPLAY": display, "MPLBACKEND": "TkAgg", "PYTHONPATH": str(ROOT)}
        server.terminate()


def press_close_button(display, window):
    """Sends what a window manager would. The screen has none, and xdotool can only destroy."""
    x11 = ctypes.CDLL("libX11.so.6")
    x11.XOpenDisplay.restype = ctypes.c_void_p
    screen = ctypes.c_void_p(x11.XOpenDisplay(display.encode()))
    kind, wish = (x11.XInternAtom(screen, n, 0) for n in (b"WM_PROTOCOLS", b"WM_DELETE_WINDOW"))
    client_message = (ctypes.c_long * 24)(33, 0, 0, 0, window, kind, 32, wish)
    x11.XSendEvent(screen, ctypes.c_ulong(window), 0, ctypes.c_long(0), client_message)
    x11.XCloseDisplay(screen)


def history(folder):
    return pd.read_csv(Path(folder, "history.csv")).drop(columns="compute_seconds")


def test_keys_and_slider_are_obeyed_kept_on_closing_and_replayed(desktop):
    def xdotool(*words):
        line = ["xdotool", *map(str, words)]
        return subprocess.run(line, env=desktop, capture_output=True, text=True).stdout.strip()

    def until(condition):
        deadline = time.monotonic() + PATIENCE
        while not (found := condition()):
            assert program.poll() is None and time.monotonic() < deadline
            time.sleep(0.3)
        return found

    def titled(title):
        return until(lambda: xdotool("search", "--onlyvisible", "--name", f"^{title}$"))

    def levels():
        return [trial.details["difficulty"] for trial in load("c/learner.mbrl").history]

    with ExitStack() as stack:
        program = subprocess.Popen([sys.executable, "-c", BOTH_COMMANDS], env=desktop)
        stack.enter_context(program), stack.callback(program.kill)
        for keys in ["x", "Left"], ["t"], ["space"]:  # x means nothing
            window = titled("mbrl: your turn")
            xdotool("mousemove", 200, 200, "windowfocus", "--sync", window, "key", *keys)
            titled("mbrl")
        press_close_button(desktop["DISPLAY"], int(titled("mbrl: your turn")))

        until(lambda: Path("c/learner.mbrl").exists() and levels())
        xdotool("mousemove", 552, 395, "click", 1)  # three quarters along the slider
        until(lambda: levels()[-1])
        xdotool("windowfocus", "--sync", titled("mbrl"), "key", "Escape")
        assert program.wait(PATIENCE) == 0

    lifts = history("g").query("lifted == 1")
    assert lifts["push"].fillna("").tolist() == ["left", "towards", "", ""]  # the last was open
    assert sorted(set(levels())) == [0, pytest.approx(0.75, abs=0.01)]
    assert history("c")["difficulty"].tolist() == pytest.approx(levels())

    gym.register("Short-v0", "mbrl.envs.maze:Maze", kwargs={"steps": 5})
    for name, folder in ("grasp", "g"), ("curriculum", "c"):
        assert command(name, "--replay", folder, "--tests", 0, "--out", name) == 0
        pd.testing.assert_frame_equal(history(name), history(folder))


@pytest.mark.parametrize("line", ["grasp Bars-v0 --adversary", "curriculum --teacher"])
def test_without_a_display_it_says_so_and_leaves_no_folder(line):
    matplotlib.use("agg")  # which matplotlib falls back on where there is none
    assert "no display" in command(*line.split(), "person")
    assert not Path("runs").exists()


def test_a_person_needs_a_window_and_a_window_needs_pictures():
    with pytest.raises(mbrl.InputError, match=r"mbrl.Window\(env\)"):
        mbrl.Curriculum(gym.make("mbrl/Maze-v0"), "person")
    with pytest.raises(mbrl.InputError, match="rgb_array"):
        mbrl.Window(gym.make("mbrl/Maze-v0"))
