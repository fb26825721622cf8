import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mbrl
from mbrl.vision.frames import as_frame, fit_frame, is_blank, shrink_episode, shrink_observation

RGB = np.random.default_rng(0).integers(0, 256, (128, 128, 3), dtype=np.uint8)


@pytest.mark.parametrize(
    "frame",
    [
        RGB / 255,
        np.float32(RGB / 255),
        np.dstack([RGB, np.full((128, 128), 255, np.uint8)]),
        np.asfortranarray(RGB),
        RGB[..., ::-1].copy()[..., ::-1],
        RGB.repeat(3, axis=0).repeat(3, axis=1),
    ],
    ids=["float64", "float32", "rgba", "column-major", "a view of bgr", "larger"],
)
def test_another_form_of_a_frame_reads_the_same(frame):
    assert np.array_equal(fit_frame("It", frame, 1.0), RGB)


@pytest.mark.parametrize("grey", [RGB[..., 0], RGB[..., :1]])
def test_grey_fills_all_three_channels(grey):
    assert np.array_equal(as_frame("It", grey), RGB[..., [0, 0, 0]])


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (RGB.astype(float), "floats from 0 to 255"),
        (RGB / 127.5 - 1, "floats from -1 to 1"),
        (RGB.astype(np.uint16), "uint16"),
        (RGB.transpose(2, 0, 1), r"\(3, 128, 128\)"),
        (RGB[..., :2], r"\(128, 128, 2\)"),
        (RGB[None], "shape"),
        (None, "shape"),
        (RGB[:96], "128 wide and 96 high"),
    ],
)
def test_what_could_be_misread_is_refused(frame, cause):
    with pytest.raises(mbrl.InputError, match=cause):
        fit_frame("It", frame, 1.0)


@given(st.integers(16, 500), st.floats(0.5, 2), st.floats(0.2, 0.8))
def test_resizing_keeps_an_edge_in_its_place(height, aspect, share):
    width = round(height * aspect)
    frame = np.zeros((height, width), np.uint8)
    frame[:, : round(share * width)] = 255
    fitted = fit_frame("It", frame, width / height)
    assert fitted.mean() == pytest.approx(frame.mean(), abs=0.7)


def test_noise_and_nans_are_blank_but_a_picture_is_not():
    noise = np.random.default_rng(0).normal(20, 2, RGB.shape).astype(np.uint8)
    assert is_blank(noise)
    assert is_blank(as_frame("It", np.where(RGB == 7, np.nan, RGB / 255)))
    assert not is_blank(RGB)


def test_a_stored_episode_reads_as_the_live_frames_did():
    large = np.random.default_rng(0).integers(0, 256, (3, 480, 640, 3), dtype=np.uint8)
    stored = shrink_episode(mbrl.Episode({"image": large, "goal": large[::-1]}, np.zeros(2)))
    live = shrink_observation({"image": large[0], "goal": large[2]})
    assert all(np.array_equal(live[key], stored.observations[key][0]) for key in live)
    assert stored.observations["image"].nbytes < large.nbytes / 8
    assert np.array_equal(
        fit_frame("It", stored.observations["goal"][0], 4 / 3), fit_frame("It", large[2], 4 / 3)
    )
