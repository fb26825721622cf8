import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageSequence

from mbrl.core.tables import save_csv
from mbrl.pictures import read_gif, save_gif, side_by_side


@pytest.mark.parametrize("greys", [[0], [0, 0, 128, 128, 128, 255], [0, 128, 255, 255]])
def test_a_gif_keeps_its_frames_and_their_timing(greys, tmp_path):
    frames = [np.full((8, 8, 3), grey, np.uint8) for grey in greys]
    save_gif(tmp_path / "clip.gif", frames, 0.05)
    np.testing.assert_allclose(read_gif(tmp_path / "clip.gif", 0.05), frames, atol=4)


@pytest.mark.parametrize("dt", [0.004, 0.01, 0.015, 0.02, 0.025, 1 / 30, 0.125])
def test_a_gif_plays_at_true_speed(dt, tmp_path):
    frames = [np.full((8, 8, 3), 4 * step, np.uint8) for step in range(60)]
    save_gif(tmp_path / "clip.gif", frames, dt)
    with Image.open(tmp_path / "clip.gif") as gif:
        steps, durations = np.transpose(
            [
                (frame.convert("L").getpixel((0, 0)) / 4, frame.info["duration"] / 1000)
                for frame in ImageSequence.Iterator(gif)
            ]
        )
    assert durations.cumsum() - durations == pytest.approx(dt * steps, abs=0.0051)
    assert (steps[0], steps[-1]) == (0, 59)
    assert durations.min() >= 0.02
    if dt >= 0.02:
        np.testing.assert_array_equal(read_gif(tmp_path / "clip.gif", dt), frames)


def test_a_short_clip_holds_its_last_frame_beside_a_long_one():
    clips = [[np.full((2, 1 + k, 3), 10 * k + t, np.uint8) for t in range(2 + k)] for k in (0, 1)]
    rows = [frame[0, :, 0] for frame in side_by_side(clips)]
    assert [row[row < 255].tolist() for row in rows] == [[0, 10, 10], [1, 11, 11], [1, 12, 12]]


def test_a_table_and_its_rows_give_the_same_file(tmp_path):
    rows = [{"n": 1, "x": 0.1, "ok": True, "note": "a, b"}, {"n": 2, "x": None, "more": 1e-9}]
    for table in rows, pd.DataFrame(rows):
        save_csv(tmp_path / "table.csv", table)
        text = (tmp_path / "table.csv").read_text()
        assert text == 'n,x,ok,note,more\n1,0.1,True,"a, b",\n2,,,,1e-09\n'


def test_text_in_a_table_is_no_formula(tmp_path):
    save_csv(tmp_path / "table.csv", pd.DataFrame({"=name": ["=1+1", "plain"], "x": [-1.0, 2.0]}))
    assert (tmp_path / "table.csv").read_text().split() == ["'=name,x", "'=1+1,-1.0", "plain,2.0"]
