import functools

import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given, settings
from hypothesis import strategies as st

from mbrl.vision.dynamics.flow import Flow
from mbrl.vision.dynamics.latency import PROMPT
from mbrl.vision.dynamics.tracks import Tracks
from mbrl.vision.features import Features
from mbrl.vision.matching import Matcher
from mbrl.vision.matching.robust import robust_fit, with_noise
from mbrl.vision.matching.warps import fit_warp, similarity, warp_slopes, warped

PIXELS = Features("pixels")
SEEDS = st.integers(0, 1000)


def informations(rng, count):
    roots = rng.normal(size=(count, 2, 2))
    return roots @ roots.mT + 0.1 * np.eye(2)


@settings(max_examples=10)
@given(SEEDS)
def test_noise_adds_to_the_covariance(seed):
    information = informations(np.random.default_rng(seed), 3)
    expected = np.linalg.inv(np.linalg.inv(information) + 0.49 * np.eye(2))
    assert with_noise(information, 0.7) == pytest.approx(expected)


@settings(max_examples=10)
@given(SEEDS)
def test_a_robust_fit_is_generalised_least_squares_on_the_inliers(seed):
    rng = np.random.default_rng(seed)
    design, information, x = rng.normal(size=(60, 2, 3)), informations(rng, 60), rng.normal(size=3)
    displacements = design @ x
    displacements[:12] += rng.choice([-60, 60], (12, 2))
    fit = robust_fit(design, displacements, information)
    assert fit.x == pytest.approx(x, abs=1e-3) and not fit.weights[:12].any()
    expected = np.einsum("nij,nik,nkl->jl", design[12:], information[12:], design[12:])
    assert fit.precision == pytest.approx(expected, abs=0.05)


def test_a_homography_is_recovered_and_its_slopes_match_differences():
    points = np.random.default_rng(0).uniform(0, 128, (50, 2))
    true = np.array([[1.05, 0.1, -4], [-0.08, 0.97, 6], [4e-4, -3e-4, 1]])
    found, _ = fit_warp(
        points, warped(true, points), np.full((50, 1, 1), 1e4) * np.eye(2), np.eye(3)
    )
    assert found / found[2, 2] == pytest.approx(true, abs=1e-3)
    differences = [
        (warped(true, points + d) - warped(true, points)) / 1e-6 for d in 1e-6 * np.eye(2)
    ]
    assert warp_slopes(true, points) == pytest.approx(np.stack(differences, axis=2), abs=1e-5)


@functools.cache
def scene(seed, blur=2.0):
    field = np.random.default_rng(seed).normal(size=(256, 256, 3))
    field = scipy.ndimage.gaussian_filter(field, (blur, blur, 0))
    return 128 + 35 * field / field.std()


def view(seed, warp=None, **look):
    """The middle of a scene, as moved by `warp`, drawn by SciPy."""
    pixels = np.indices((128, 128))[::-1].reshape(2, -1).T
    source = (pixels if warp is None else warped(np.linalg.inv(warp), pixels)) + 64
    layers = [scipy.ndimage.map_coordinates(c, source.T, order=1) for c in scene(seed, **look).T]
    return np.transpose(layers).reshape(128, 128, 3).clip(0, 255).astype(np.uint8)


def miss(matches, warp):
    return np.linalg.norm(
        warped(matches.warp, matches.points) - warped(warp, matches.points), axis=1
    ).mean()


@pytest.mark.parametrize("blur", [2.0, 7.0])
def test_a_turned_view_is_found_to_a_fraction_of_a_pixel_in_uneven_coloured_light(blur):
    warp = similarity((64, 64), 0.35, 1.15, (21.3, -12.6))
    light = np.linspace([0.4, 1.0, 0.7], [1.0, 0.5, 0.6], 128)
    matches = Matcher(view(0, blur=blur), PIXELS).match(np.uint8(view(0, warp, blur=blur) * light))
    assert matches.found and miss(matches, warp) < 0.05 * blur


def test_a_mask_picks_the_object_that_has_moved_against_its_background():
    mask, warp = np.zeros((128, 128)), similarity((60, 60), 0.1, 1, (17.4, 9.2))
    mask[40:80, 40:80] = 1
    goal, image = view(1).copy(), view(1).copy()
    goal[40:80, 40:80], image[49:89, 57:97] = view(0)[40:80, 40:80], view(0, warp)[49:89, 57:97]
    assert miss(Matcher(goal, PIXELS, mask).match(image), warp) < 0.2
    assert miss(Matcher(goal, PIXELS).match(image), np.eye(3)) < 0.05


def test_a_grey_camera_is_matched_too():
    warp = similarity((64, 64), -0.2, 0.9, (8.4, 15.1))
    goal, image = (frame[..., [0, 0, 0]].copy() for frame in (view(0), view(0, warp)))
    assert miss(Matcher(goal, PIXELS).match(image), warp) < 0.1


def test_another_scene_is_not_found_and_neither_is_a_plain_goal():
    assert not Matcher(view(0), PIXELS).match(view(1)).found
    assert not Matcher(np.full((128, 128, 3), 90, np.uint8), PIXELS).match(view(1)).found


def test_the_flow_model_finds_a_pinhole_cameras_interaction_matrix_and_epipoles():
    rng, middle, focal = np.random.default_rng(0), np.array([63.5, 63.5]), 120.0

    def interaction(places, nearness):  # Chaumette and Hutchinson, equation 11
        x, y = ((places - middle) / focal).T
        across = [-nearness, 0 * x, x * nearness, x * y, -1 - x * x, y]
        down = [0 * x, -nearness, y * nearness, 1 + y * y, -x * y, -x]
        return focal * np.moveaxis([across, down], 2, 0)

    episodes = []
    for _ in range(12):
        steps, numbers = np.indices((10, 40)).reshape(2, -1)
        efforts, places = rng.normal(0, 0.02, (10, 6)), rng.uniform(0, 127, (40, 2))[numbers]
        slopes = interaction(places, rng.normal(1, 0.1, 40)[numbers])
        moves = np.vecdot(slopes, efforts[steps, None]) + rng.normal(0, 0.05, (400, 2))
        information = np.tile(10 * np.eye(2), (400, 1, 1))
        episodes.append(
            Tracks(efforts, np.zeros((10, 8)), steps, numbers, places, moves, information)
        )
    flow = Flow.fit(episodes, PROMPT, middle)
    expected = interaction(places, np.ones(400))
    assert flow.interaction(places) == pytest.approx(expected, abs=0.07 * focal)
    parallax, nearer = flow.parallax(places), expected - interaction(places, np.full(400, 0.9))
    assert abs(parallax) == pytest.approx(abs(nearer), abs=0.02 * focal)
