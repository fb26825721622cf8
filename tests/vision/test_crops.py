import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import map_coordinates

from mbrl import InputError
from mbrl.vision.crops import FINE, SIDE, mirrorings, relief, rotated_crops

IMAGE = torch.tensor(np.random.default_rng(0).random((SIDE, SIDE)))
POSES = st.tuples(st.floats(-1, 1), st.floats(-1, 1), st.floats(-4, 4))


def crop(image, *pose):
    return rotated_crops(image, torch.tensor([pose], dtype=image.dtype), 0.5)[0]


@given(POSES)
def test_the_fine_crop_is_scipys_interpolation_on_a_turned_grid(pose):
    line = np.linspace(-0.5, 0.5, FINE)
    points = complex(*pose[:2]) + (line[:, None] + 1j * line).ravel() * np.exp(1j * pose[2])
    pixels = (np.array([points.imag, points.real]) + 1) * SIDE / 2 - 0.5
    expected = map_coordinates(IMAGE.numpy(), pixels, order=1, mode="grid-constant")
    np.testing.assert_allclose(crop(IMAGE, *pose)[: FINE**2], expected, atol=1e-9)


@given(POSES)
def test_crops_turn_and_mirror_with_the_image(pose):
    right, down, angle = pose
    plain = crop(IMAGE, *pose)
    turned = crop(IMAGE.rot90(-1), -down, right, angle + np.pi / 2)
    torch.testing.assert_close(turned, plain)
    others = [
        crop(IMAGE.fliplr(), -right, down, -angle),
        crop(IMAGE.flipud(), right, -down, -angle),
        crop(IMAGE, right, down, angle + np.pi),
    ]
    torch.testing.assert_close(torch.stack([plain, *others]), plain[mirrorings()])


def test_heights_depths_and_colours_of_any_size_give_one_relief():
    mask = np.zeros((SIDE, SIDE))
    mask[20:30, 10:50] = 1
    colours = np.where(mask[..., None], [10, 200, 30], [180, 160, 120]).astype(np.uint8)
    for image in 0.03 * mask, 900 - 30 * np.kron(mask, np.ones((3, 3))), colours:
        np.testing.assert_allclose(relief(image), mask, atol=1e-6)
    assert not relief(np.full((20, 20), 7)).any()
    with pytest.raises(InputError, match="square"):
        relief(np.zeros((48, 64, 3)))
