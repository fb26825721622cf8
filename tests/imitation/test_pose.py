import numpy as np
import pytest
import torch
from PIL import Image

import mbrl
from mbrl.envs.graphics.viewpoints import random_pairs
from mbrl.vision.pose.network import WIDTH, cell_centres
from mbrl.vision.pose.training import BATCH, METHODS, _Discriminator, train_pose_network
from tests.imitation.scenes import demonstration, network


def test_the_labels_lead_to_the_same_colours():
    pairs = random_pairs(12, 0, randomised=False)
    pair, row, column = np.nonzero(pairs.visible == 1)
    wanted = pairs.goals.reshape(-1, 12, 4, 12, 4, 3)[pair, row, 1:3, column, 1:3].mean((1, 2))

    def error(places):
        x, y = (places + 32).astype(int).clip(0, 63).T
        return abs(pairs.images[pair, y, x] - wanted).mean()

    targets = pairs.targets[pair, row, column]
    shifted = [error(targets + shift) for shift in ([1, 0], [-1, 0], [0, 1], [0, -1])]
    assert error(targets) < min(shifted)
    assert error(targets) < error(cell_centres(12, 12).numpy()[row, column]) / 5


def test_a_seed_gives_the_same_states_in_either_look():
    plain, varied = (random_pairs(4, 1, randomised=r) for r in (False, True))
    same = (plain.visible == 1) & (varied.visible == 1)
    assert same.sum() > 20 and abs(plain.images.astype(int) - varied.images).mean() > 20
    np.testing.assert_allclose(plain.targets[same], varied.targets[same], atol=1e-4)


@pytest.mark.parametrize("degrees", [7, 100, -160])
def test_it_finds_an_object_at_any_turn(degrees):
    goal = demonstration().keyframes[0].goal(demonstration().camera)
    wide = Image.fromarray(np.pad(goal, [(16, 16), (16, 16), (0, 0)], "edge"))
    # Pillow turns anticlockwise, which is from x away from y.
    seen = network()(goal, wide.rotate(-degrees, Image.Resampling.BILINEAR, translate=(9, -6)))
    np.testing.assert_allclose(seen.shift, [9, -6], atol=1.5)
    assert np.degrees(seen.turn) == pytest.approx(degrees, abs=6)
    assert seen.zoom == pytest.approx(1, abs=0.08)


def test_each_method_learns_something_else_and_repeats_itself():
    real, before = np.random.default_rng(0).random((2, 50, 60, 3)), torch.get_rng_state()

    def weights(method):
        images = real if method == "invariant" else None
        trained = train_pose_network(method, steps=1, real_images=images, progress=False)
        return trained.layers.descriptor.weight.numpy().tobytes()

    assert len({weights(method) for method in [*METHODS, "paired"]}) == len(METHODS)
    assert torch.equal(before, torch.get_rng_state())


def test_the_discriminators_gradient_reaches_the_features_reversed():
    rng, discriminator = torch.Generator().manual_seed(0), _Discriminator()
    features = torch.randn(2 * BATCH, WIDTH, 3, 3, generator=rng, requires_grad=True)
    rest = torch.zeros(2 * BATCH, 3, 3), torch.full((BATCH, 3, 3), 0.5), 1.0
    loss = discriminator(features, *rest)
    assert discriminator(features - 100 * torch.autograd.grad(loss, features)[0], *rest) > loss


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"method": "invariant"}, "needs `real_images`"),
        ({"method": "invariant", "real_images": np.zeros((2, 20, 20, 3))}, "at least 48"),
        ({"method": "best"}, "Use one of: none"),
    ],
)
def test_misuse_of_the_training_is_named(options, cause):
    with pytest.raises(mbrl.InputError, match=cause):
        train_pose_network(**options)
