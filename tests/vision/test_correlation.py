import numpy as np
import pytest
import scipy.ndimage
import torch
from hypothesis import given
from hypothesis import strategies as st

from mbrl.vision.tracking.correlation import Correlator, peak_shifts, shifted

SHIFTS = st.tuples(st.floats(-2, 2), st.floats(-2, 2))


@given(st.integers(0, 1000), st.integers(-2, 2), st.integers(-2, 2))
def test_a_score_is_the_weighted_correlation_at_that_shift(seed, down, across):
    rng = np.random.default_rng(seed)
    template, maps = rng.normal(size=(2, 7, 8, 3))
    window, channels = np.pad(rng.uniform(0.5, 1, (3, 4)), 2), rng.uniform(0.5, 1, 3)
    scores = Correlator(window[None], channels)(*torch.tensor(np.array([template, maps])).float())
    a = template - template.mean((0, 1))
    b = np.roll(maps - maps.mean((0, 1)), (-down, -across), (0, 1))
    ab, aa, bb = (np.sum(window[..., None] * channels * x) for x in (a * b, a * a, b * b))
    assert scores[0, 6 + down, 7 + across] == pytest.approx(ab / np.sqrt(aa * bb), abs=1e-5)


@given(SHIFTS)
def test_the_top_of_a_parabola_is_found_exactly(shift):
    rows, columns = np.mgrid[-4:5, -5:6]
    scores = -((rows - shift[0]) ** 2) - 2 * (columns - shift[1]) ** 2
    assert peak_shifts(scores[None], scores.argmax()[None])[0] == pytest.approx(shift)


@given(SHIFTS)
def test_shifting_interpolates_as_scipy_does(shift):
    maps = torch.rand(5, 6, 2, generator=torch.Generator().manual_seed(0))
    expected = scipy.ndimage.shift(
        maps, [*np.negative(shift), 0], order=1, mode="grid-constant", cval=7
    )
    actual = shifted(maps, np.array(shift), torch.full_like(maps, 7))
    assert actual.numpy() == pytest.approx(expected, abs=1e-5)
