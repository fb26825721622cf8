import numpy as np
import pytest
import torch

from mbrl.vision.augmentation import cast_shadows, random_convolution, relight, sensor


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


IMAGES = torch.rand(1, 3, 20, 28, generator=seeded()).expand(8, -1, -1, -1)


@pytest.mark.parametrize("change", [random_convolution, relight, sensor])
def test_each_image_gets_its_own_change_and_stays_in_range(change):
    changed = change(IMAGES, seeded())
    assert changed.shape == IMAGES.shape and 0 <= changed.min() <= changed.max() <= 1
    assert torch.pdist(changed.flatten(1)).min() > 0.1
    assert torch.equal(changed, change(IMAGES, seeded()))


def test_one_state_gives_two_views_the_same_filter():
    whole, part = (random_convolution(x, seeded()) for x in (IMAGES, IMAGES[..., 4:, 6:]))
    np.testing.assert_allclose(whole[..., 7:, 9:], part[..., 3:, 3:], atol=1e-5)


def test_shadows_fall_beside_solids_and_nowhere_else():
    solids = torch.zeros(8, 20, 28, dtype=torch.bool)
    solids[:, 8:12, 12:16] = True
    darkening = (IMAGES - cast_shadows(IMAGES, seeded(), solids, longest=3)).sum(1)
    assert darkening.min() == 0 and not darkening[solids].any()
    assert darkening[:, 5:15, 9:19].sum() == pytest.approx(darkening.sum()) and darkening.sum() > 1
