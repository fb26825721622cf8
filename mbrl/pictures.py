"""The look that all plots share, and animations."""

import functools
import io
import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageSequence

from mbrl.core.storage import PathLike, write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BLUE, ORANGE, GREEN, RED, GREY, INK = (
    "#2a6fb0",
    "#e08a1e",
    "#3a9a5c",
    "#c8453c",
    "#8a919a",
    "#22262b",
)
GAP = 4  # [pixels] beside and below each clip in a row

STYLE: Any = {
    "axes.prop_cycle": f"cycler(color={[BLUE, ORANGE, GREEN, RED, GREY, INK]})",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlelocation": "left",
    "grid.color": "#e8eaed",
    "legend.frameon": False,
    "text.parse_math": False,  # a user's names stay text, dollar signs and all
}


@contextmanager
def figure(path: PathLike, width: float = 7.0, height: float = 4.0) -> Iterator["Figure"]:
    """A figure of this size [in] to draw on, saved to `path` afterwards. It needs no display."""
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(STYLE):
        canvas = Figure(figsize=(width, height), dpi=130, layout="constrained")
        yield canvas
        content = io.BytesIO()
        canvas.savefig(content, format=Path(path).suffix[1:] or "png")
    write_atomically(path, content.getvalue())


def caption(frame: np.ndarray, text: str) -> np.ndarray:
    """An RGB frame (height, width, 3) with a line of text on a strip above it."""
    return np.vstack([_strip(text, frame.shape[1]), frame])


@functools.lru_cache(8)
def _strip(text: str, width: int) -> np.ndarray:
    strip = Image.new("RGB", (width, 28), "white")
    ImageDraw.Draw(strip).text((8, 6), text, fill=INK, font=ImageFont.load_default(15))
    return np.asarray(strip)


def side_by_side(clips: Sequence[Sequence[np.ndarray]]) -> list[np.ndarray]:
    """Clips of one height, played together in a row. A short clip holds its last frame."""
    edges = np.cumsum([0, *(clip[0].shape[1] + 2 * GAP for clip in clips)])
    shape = max(map(len, clips)), len(clips[0][0]) + GAP, edges[-1], 3
    frames = np.full(shape, 255, np.uint8)
    for clip, (left, right) in zip(clips, itertools.pairwise(edges), strict=True):
        for t, frame in enumerate(frames):
            frame[:-GAP, left + GAP : right - GAP] = clip[min(t, len(clip) - 1)]
    return list(frames)


def save_gif(path: PathLike, frames: Sequence[np.ndarray], dt: float) -> None:
    """Write RGB frames `dt` [s] apart as a looping GIF that rests for a second on the last."""
    stride = int(np.ceil(0.02 / dt))  # viewers slow down frames shorter than 20 ms
    shown = [*range(0, len(frames) - stride, stride), len(frames) - 1]
    # A GIF counts in hundredths of a second. Rounding the starts keeps errors from adding up.
    starts = 10 * np.floor(100 * dt * np.array(shown) + 0.501).astype(int)
    # One palette for all frames is many times faster, and doesn't flicker.
    # The sampled grid shifts from frame to frame, or a thin line could lose its colour.
    samples = [frame[t % 7 :: 7, t // 7 % 7 :: 7].reshape(-1, 3) for t, frame in enumerate(frames)]
    palette = Image.fromarray(np.vstack(samples)[None]).quantize()
    first, *rest = (
        Image.fromarray(frames[i]).quantize(palette=palette, dither=Image.Dither.NONE)
        for i in shown
    )
    durations, content = [*np.diff(starts).tolist(), 1000], io.BytesIO()
    first.save(content, "GIF", save_all=True, append_images=rest, duration=durations, loop=0)
    write_atomically(path, content.getvalue())


def read_gif(path: PathLike, dt: float) -> list[np.ndarray]:
    """A GIF's RGB frames, `dt` [s] apart. (A GIF stores a run of equal frames as one long one.)"""
    frames, ends = [], [0.0]
    with Image.open(path) as gif:
        for frame in ImageSequence.Iterator(gif):
            frames.append(np.asarray(frame.convert("RGB")))
            ends.append(ends[-1] + frame.info.get("duration", 0) / 1000)
    times = np.arange(dt / 2, max(ends[-1] - 1, 0) + dt, dt)  # less the rest at the end
    return [frames[i] for i in np.searchsorted(ends[1:-1], times)]
