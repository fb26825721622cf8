"""Rotations, against scipy's."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import mbrl
from mbrl.system import rotations

BODY = mbrl.FreeBody(("qw", "qx", "qy", "qz"), ("p", "q", "r"), ("x", "y", "z"))
STATES = ["qz", "x", "qw", "p", "q", "y", "qx", "r", "z", "qy"]
SPEC = mbrl.SystemSpec(STATES, {"u": (-1, 1)}, 0.1, body=BODY)
Q, PLACE = SPEC.places.attitude, SPEC.places.position
seeded = settings(derandomize=True, deadline=None, max_examples=30)
turns = st.integers(0, 10**6).map(lambda seed: Rotation.random(rng=seed))


def quaternion(turn):
    return turn.as_quat(scalar_first=True)


def state(turn, sign=1):
    x = np.linspace(0.1, 1, 10)
    x[Q] = sign * quaternion(turn)
    return x


@seeded
@given(turns, turns)
def test_the_algebra_is_scipys(a, b):
    q = quaternion(a)
    assert rotations.matrix(-3 * q) == pytest.approx(a.as_matrix())
    assert rotations.matrix(rotations.product(q, quaternion(b))) == pytest.approx(
        (a * b).as_matrix()
    )
    assert rotations.matrix(rotations.exp(a.as_rotvec())) == pytest.approx(a.as_matrix())
    euler = rotations.heading(q), rotations.pitch(q), rotations.roll(q)
    assert euler == pytest.approx(a.as_euler("ZYX"))
    assert rotations.tilt(q) == pytest.approx(np.arccos(a.apply([0, 0, 1])[2]))


@seeded
@given(turns, turns, st.sampled_from([1, -1]))
def test_a_cost_measures_the_angle_between_two_attitudes(goal, turn, sign):
    cost = mbrl.QuadraticCost(SPEC, {"attitude": quaternion(goal)}, {"attitude": 2.0})
    angle = (goal.inv() * turn).magnitude()
    assert cost(state(turn, sign)) == pytest.approx(2 * angle**2)
    chord = SPEC.space.chord(SPEC.difference(state(turn, sign), cost.target[:10]))
    assert cost.weight[:10] @ chord**2 == pytest.approx(2 * angle**2)


@pytest.mark.parametrize("degrees", [0, 1e-4, 90, 179.9, 180.1])
def test_the_costs_gradient_matches_finite_differences(degrees):
    goal = Rotation.from_euler("ZYX", [0.3, -0.4, 1])
    turn = goal * Rotation.from_rotvec(degrees * np.array([0.6, 0, 0.8]), degrees=True)
    cost = mbrl.SaturatingCost(SPEC, {"attitude": quaternion(goal), "tilt": 0.1}, 2.0)
    assert torch.autograd.gradcheck(cost, torch.tensor(state(turn), requires_grad=True))


@seeded
@given(turns)
def test_features_ignore_the_sign_and_their_gains_have_the_same_slope(turn):
    x, space = state(turn), SPEC.space
    features = space.features(x)
    assert space.features(state(turn, -1)) == pytest.approx(features)
    assert np.append(features[Q], features[-5:]) == pytest.approx(turn.as_matrix().ravel())
    moved, gains = space.retract(x, 1e-6 * np.cos(np.arange(10))), np.sin(np.arange(10.0))[None]
    found = space.feature_gains(gains, x) @ (space.features(moved) - features)
    assert found == pytest.approx(gains @ space.difference(moved, x), rel=1e-3, abs=1e-10)


def test_unwrapping_takes_out_flips_of_the_sign():
    path = np.array([state(Rotation.from_rotvec([0, 0.3 * t, 0])) for t in range(30)])
    smooth = SPEC.unwrap(path * np.where(np.isin(range(10), Q), np.resize([1, -1, -1], (30, 1)), 1))
    assert smooth[:, Q[0]] == pytest.approx(np.cos(0.15 * np.arange(30)))


@seeded
@given(turns, turns)
def test_a_frame_turns_and_moves_the_world(a, b):
    body, origin, x = SPEC.places, state(a) + np.isin(range(10), PLACE), state(b)
    back = Rotation.from_euler("z", -a.as_euler("ZYX")[0])
    seen = body.seen_from(frame := body.frame(origin), x)
    assert rotations.matrix(seen[Q]) == pytest.approx((back * b).as_matrix())
    assert seen[PLACE] == pytest.approx(back.apply(x[PLACE] - origin[PLACE]))
    assert body.within(frame, body.frame(seen))[1:] == pytest.approx(x[PLACE])


def test_a_limit_on_the_tilt_holds_for_any_heading_and_sign():
    spec = mbrl.SystemSpec(STATES, {"u": (-1, 1)}, 0.1, body=BODY, state_limits={"tilt": (0, 0.5)})
    for tilt, sign in (0, 1), (0.45, -1), (0.55, -1):
        broken = spec.broken_limit(state(Rotation.from_euler("ZY", [2.5, tilt]), sign))
        assert broken == (None if tilt < 0.5 else "tilt = 0.55 is outside its limits (-inf, 0.5)")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: mbrl.FreeBody(("a", "b", "c"), ("p", "q", "r")), "attitude takes 4 names"),
        (lambda: mbrl.FreeBody(BODY.attitude, ("p", "q", "r"), "z", "w"), "vertical one"),
        (lambda: mbrl.SystemSpec(STATES[1:], {"u": (-1, 1)}, 0.1, body=BODY), "'qz' in the body"),
        (lambda: mbrl.SystemSpec(STATES, {"u": (0, 1)}, 0.1, body=BODY, context=["z"]), "context"),
        (lambda: mbrl.SaturatingCost(SPEC, {"qw": 1.0}), "attitude"),
        (lambda: mbrl.SaturatingCost(SPEC, {"attitude": (1, 1, 0, 0)}), "unit quaternion"),
        (lambda: mbrl.Episode(np.ones((2, 10)), [[0]]).check(SPEC), "norm of 2"),
        (lambda: mbrl.Dynamics(SPEC, mbrl.Ensemble()), "always its equations"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(mbrl.InputError, match=message):
        mistake()
