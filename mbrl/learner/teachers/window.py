"""A window in which a person watches a learner, pushes what it holds, or sets its difficulty."""

import contextlib
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from mbrl.core.errors import Error, InputError, as_positive
from mbrl.learner.environment.wrappers import layers

FRAME = 0.04  # [s] between looks at the keys, and at least between pictures
LINGER = 0.5  # [s] for which the outcome of a person's choice is shown
SMOOTHING = 20  # episodes in a running mean
Curves = Mapping[str, Sequence[float]]


class WindowClosed(Error):
    """The person has ended the run. It is raised between episodes, so none is lost."""


class Window(gym.Wrapper):
    """Shows the scene and the learning curve, and takes a person's keys or slider.

    Use it in a `with` block, which ends quietly at the next `reset` after the window is closed.
    Esc closes it too.

    Args:
        env: made with `render_mode="rgb_array"`.
        pace: the most steps a second while the slider is in use, so that a person can follow.
    """

    def __init__(self, env: gym.Env, pace: float = 200.0) -> None:
        super().__init__(env)
        self.pace = as_positive("pace", pace)
        if env.render_mode != "rgb_array":
            raise InputError('A window needs an environment made with render_mode="rgb_array".')
        self.figure = _open_figure()
        with _style():
            self._scene = self.figure.add_axes((0.02, 0.2, 0.4, 0.76), xticks=[], yticks=[])
            self._scene.spines[:].set_visible(True)
            self._curves = self.figure.add_axes((0.52, 0.3, 0.46, 0.6))
            self._prompt = self.figure.text(0.5, 0.15, "", ha="center", va="top", linespacing=1.7)
        self._prompt.set_text("It is learning by itself, and will say when it is your turn.")
        self.is_open = True
        self._picture: Any = None
        self._slider: Any = None
        self._keys: list[str] = []
        self._pending: Curves = {}  # curves that aren't drawn yet
        self._drawn = self._due = 0.0  # [s] on the monotonic clock
        self._chosen = False
        canvas = self.figure.canvas
        canvas.mpl_connect("key_press_event", self._press)
        canvas.mpl_connect("close_event", lambda _: setattr(self, "is_open", False))
        self._name("mbrl")
        self.figure.show()

    def plot(self, curves: Curves) -> None:
        """Show these figures of each episode so far."""
        self._pending = curves

    def choose(self, question: str, keys: Mapping[str, str]) -> str | None:
        """Wait for one of `keys`, and return what it stands for. None if the window is closed."""
        legend = "     ".join(f"{_LABELS.get(key, key.upper())} {use}" for key, use in keys.items())
        self._prompt.set_text(f"{question} Esc stops.\n{legend}")
        self._wait(0)
        self._keys.clear()  # those that were pressed before the question don't answer it
        self._name("mbrl: your turn")
        self._draw()
        while self.is_open and not (pressed := [key for key in self._keys if key in keys]):
            self._wait(FRAME)
        if not self.is_open:
            return None
        self._chosen = True
        self._name("mbrl")
        self._prompt.set_text(f"You chose: {keys[pressed[0]]}")
        return keys[pressed[0]]

    def level(self, start: float) -> float:
        """The slider's value, from 0 to 1. The slider appears at `start` on the first call."""
        if self._slider is None:
            from matplotlib.widgets import Slider

            axes = self.figure.add_axes((0.15, 0.02, 0.72, 0.08))
            self._slider = Slider(axes, "Difficulty", 0, 1, valinit=start, initcolor="none")
            self._prompt.set_text("The slider sets the next episode. Esc stops.")
        return float(self._slider.val)

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        if not self.is_open:
            raise WindowClosed("The window was closed. The learner has every episode up to then.")
        outcome = self.env.reset(**options)
        self._due = time.monotonic()
        return outcome

    def step(self, action: Any) -> Any:
        outcome = self.env.step(action)
        if self._chosen:
            self._chosen = False
            self._draw()
            self._wait(LINGER)
        elif time.monotonic() > self._drawn + FRAME:
            self._draw()
        if self._slider is not None:
            self._due += 1 / self.pace
            self._wait(self._due - time.monotonic())
        return outcome

    def dismiss(self) -> None:
        """Close the window, and leave the environment open."""
        from matplotlib import pyplot

        self.is_open = False
        pyplot.close(self.figure)

    def close(self) -> None:
        self.dismiss()
        super().close()

    def __exit__(self, kind: Any, *_: Any) -> bool:
        self.close()
        return kind is WindowClosed

    def _press(self, event: Any) -> None:
        self._keys.append(event.key)
        self.is_open &= event.key != "escape"

    def _name(self, title: str) -> None:
        if self.is_open:
            self.figure.canvas.manager.set_window_title(title)

    def _draw(self) -> None:
        if not self.is_open:
            return
        frame: Any = self.env.render()
        with _style():
            self._picture = self._picture or self._scene.imshow(frame)
            self._picture.set_data(frame)
            if self._pending:
                self._curves.clear()
                draw_curves(self._curves, self._pending)
                self._pending = {}
            self.figure.canvas.draw()
        self._wait(0)
        self._drawn = time.monotonic()

    def _wait(self, seconds: float) -> None:
        if self.is_open:
            time.sleep(max(seconds, 0))
            self.figure.canvas.flush_events()


_LABELS = {"left": "←", "right": "→", "up": "↑", "down": "↓", " ": "Space"}


def window_in(env: gym.Env) -> Window:
    for layer in layers(env):
        if isinstance(layer, Window):
            return layer
    raise InputError("A person needs a window: give mbrl.Window(env) in the place of env.")


def draw_curves(axes: Any, curves: Curves) -> None:
    """Running means against the episode's number. NaNs are left out of them."""
    import pandas as pd

    for name, values in curves.items():
        mean = pd.Series(values, dtype=float).rolling(SMOOTHING, min_periods=1).mean()
        axes.plot(np.arange(1, len(mean) + 1), mean, label=name)
    axes.set(xlabel="Episode", ylabel=f"Mean of the last {SMOOTHING}")
    axes.locator_params("x", integer=True)
    axes.update_datalim([(1, 0), (SMOOTHING, 1)])
    axes.legend(ncols=len(curves), loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0)


@contextlib.contextmanager
def _style() -> Iterator[None]:
    import matplotlib

    from mbrl.pictures import STYLE

    with matplotlib.rc_context(STYLE | {"toolbar": "none"}):
        yield


def _open_figure() -> Any:
    from matplotlib import pyplot

    problem = InputError(
        "There is no display, or no GUI toolkit such as Tk, to open a window with. Run this on a "
        "desktop or through `ssh -X`, and don't set MPLBACKEND to a backend that only writes files."
    )
    try:
        with _style():
            figure = pyplot.figure(figsize=(8, 4.2), dpi=100)
    except ImportError as error:
        raise problem from error
    canvas: Any = figure.canvas
    if canvas.required_interactive_framework is None:
        pyplot.close(figure)
        raise problem
    canvas.mpl_disconnect(canvas.manager.key_press_handler_id)  # matplotlib's own shortcuts
    return figure
