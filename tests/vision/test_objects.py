"""Finding the robot and the objects, against the places at which they were drawn."""

import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mbrl
from mbrl.vision.frames import at_size
from mbrl.vision.objects.contact import _turn, turned
from mbrl.vision.objects.detection import Detections, track
from mbrl.vision.objects.segmentation import Segmenter, reduced_size

SIDE = 41
GRID = np.arange(SIDE) - 20 + 1j * (np.c_[:SIDE] - 20)
CLOTH = np.random.default_rng(0).uniform(90, 130, (SIDE, SIDE, 3))
RED, GREEN, WHITE = (220, 40, 40), (30, 210, 60), (240, 240, 240)


def disc(centre, size=4):
    return np.abs(GRID - centre) <= size


def finger(tip):
    return disc(tip, 2)


def arm(tip):
    """It reaches in from the top."""
    return (np.abs(GRID.real - tip.real) <= 2) & (GRID.imag <= tip.imag)


def picture(*layers, light=1.0):
    image = CLOTH.copy()
    for mask, colour in layers:
        image[mask] = colour
    return (light * image).clip(0, 255).astype(np.uint8)


@functools.cache
def fitted(robot=finger, tint=WHITE):
    """The object always starts in the middle, so the frames' median shows it there."""
    rng = np.random.default_rng(0)
    walks = rng.uniform(-17, 17, (4, 15, 2)) @ [1, 1j]
    films = [np.array([picture((disc(0), RED), (robot(z), tint)) for z in w]) for w in walks]
    return Segmenter.fit(films, [picture((disc(z), RED)) for z in (12, -12, 12j, -12j)], rng)


def test_the_background_is_free_of_an_object_that_never_left_its_place():
    np.testing.assert_allclose(fitted().background, CLOTH, atol=3)
    assert fitted().area == disc(0).sum()


@given(st.integers(-9, 9), st.integers(-9, 9), st.floats(0.8, 1.05), st.sampled_from([RED, GREEN]))
def test_a_touching_robot_and_object_are_told_apart_in_any_light_and_new_colours(x, y, light, tint):
    place, scale = complex(x, y), fitted().radius
    frame = picture((disc(place), tint), (finger(place + 7), WHITE), light=light)
    sight = Detections(fitted(), frame)
    assert [scale * blob.place for blob in sight.objects()] == [pytest.approx(place, abs=0.1)]
    assert scale * sight.robot == pytest.approx(place + 7, abs=0.1)


@given(st.integers(-9, 9), st.integers(-9, 9), st.sampled_from([7, -7j, 5 + 4j, 10]))
def test_a_robot_of_the_objects_colour_is_told_by_its_outline(x, y, offset):
    place, segmenter = complex(x, y), fitted(tint=RED)
    seen = Detections(segmenter, picture((disc(place), RED), (finger(place + offset), RED)))
    assert [segmenter.radius * b.place for b in seen.objects()] == [pytest.approx(place, abs=0.3)]
    assert segmenter.radius * seen.robot == pytest.approx(place + offset, abs=0.5)
    goal = Detections(segmenter, picture((disc(-place), RED)))  # it needn't show the robot
    whole = goal.whole(*goal.objects(), *seen.objects())
    assert segmenter.radius * whole.place == pytest.approx(-place, abs=0.3)
    assert fitted().template is None


def test_an_arm_is_placed_at_its_end_and_what_it_hides_stays_put():
    segmenter, tips = fitted(arm), np.arange(-10, 11) + 12j
    film = np.array([picture((disc(1j), RED), (arm(tip), WHITE)) for tip in tips])
    rows = segmenter.radius * track(segmenter, film)
    np.testing.assert_allclose(rows[:, 0], tips, atol=2)
    np.testing.assert_allclose(rows[:, 1], 1j, atol=0.1)
    assert abs(segmenter.radius * Detections(segmenter, film[7]).objects()[0].place - 1j) > 1


def test_of_two_objects_the_one_that_moves_is_followed_even_as_they_touch():
    places = np.arange(-12, 3)
    film = np.array([picture((disc(10 + 2j), GREEN), (disc(z), RED)) for z in places])
    rows = fitted().radius * track(fitted(), film)
    np.testing.assert_allclose(rows[:, 1], places, atol=0.1)
    assert np.isnan(rows[:, 0]).all()


@given(st.floats(-0.5, 0.5))
def test_moments_turn_with_the_object(angle):
    def moments(turn):
        points = turn * np.array([0, 3, 6, 9, 3j])
        return Detections(fitted(), picture())._blob(points, np.ones(5), RED).moments[None]

    before, after = moments(1), moments(np.exp(1j * angle))
    np.testing.assert_allclose(turned(before, np.exp([1j * angle])), after, atol=1e-12)
    assert _turn(before, after)[0] == pytest.approx(angle, rel=0.05, abs=1e-9)


def test_large_frames_are_reduced_and_other_proportions_refused():
    assert [reduced_size(s) for s in [(96, 96), (128, 128), (480, 640)]] == [
        (96, 96),
        (64, 64),
        (96, 128),
    ]
    np.testing.assert_array_equal(
        at_size("", picture().repeat(2, 0).repeat(2, 1), GRID.shape), picture()
    )
    with pytest.raises(mbrl.InputError, match="41 wide and 30 high"):
        at_size("It", picture()[:30], GRID.shape)
