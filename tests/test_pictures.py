import numpy as np
import pandas as pd
import pytest

from mbrl.pictures import read_gif, save_gif
from mbrl.tables import save_csv


@pytest.mark.parametrize("greys", [[0], [0, 0, 128, 128, 128, 255], [0, 128, 255, 255]])
def test_a_gif_keeps_its_frames_and_their_timing(greys, tmp_path):
    frames = [np.full((8, 8, 3), grey, np.uint8) for grey in greys]
    save_gif(tmp_path / "clip.gif", frames, 0.05)
    np.testing.assert_allclose(read_gif(tmp_path / "clip.gif", 0.05), frames, atol=4)


def test_text_in_a_table_is_no_formula(tmp_path):
    save_csv(tmp_path / "table.csv", pd.DataFrame({"=name": ["=1+1", "plain"], "x": [-1.0, 2.0]}))
    assert (tmp_path / "table.csv").read_text().split() == ["'=name,x", "'=1+1,-1.0", "plain,2.0"]
