import dataclasses

import numpy as np
import pytest
import scipy.optimize

import mbrl
from controllers import load
from mbrl.envs.poster import Poster
from mbrl.vision.matching import Matcher
from tests.servoing.cameras import SAFE, actions, approach, explored, final_error, pan_tilt


@pytest.fixture
def policy():
    return pan_tilt().policy


def test_it_converges_and_says_so(policy):
    policy(approach()[0])
    assert (policy.status.state, policy.status.ok) == ("tracking", True)
    assert final_error(Poster(steps=12), policy) < 0.2
    assert (policy.status.state, policy.status.ok) == ("converged", True)


@pytest.mark.parametrize("pose", [(1, -2), (12, 1), (-12, 11)], ids=["free", "edge", "corner"])
def test_its_action_minimises_q_inside_the_limits(policy, pose):
    env = Poster()
    policy.dynamics.flow = dataclasses.replace(
        policy.dynamics.flow,
        terms=policy.dynamics.flow.terms / 4,  # as with weaker motors
    )
    goal = env.reset(seed=0)[0]["goal"]
    env.pose[:2] = pose
    policy.dynamics._squared_effort = 16 * policy.dynamics._squared_effort
    action = policy({"image": env.look(), "goal": goal})
    least = policy.q(action)
    oracle = scipy.optimize.minimize(
        lambda u: policy.q(u) / least, [0, 0], bounds=[(-1, 1)] * 2, tol=1e-14
    )
    assert action == pytest.approx(oracle.x, abs=1e-4)
    assert (abs(action) == 1).sum() == (np.abs(pose) > 5).sum()


def test_the_offset_is_where_the_content_went(policy):
    env = Poster()
    goal = env.reset(seed=0)[0]["goal"]
    env.pose[:2] = 16, -6
    policy({"image": env.look(), "goal": goal})
    assert policy.status.offset == pytest.approx((-16 / 128, 6 / 96), abs=0.015)


@pytest.mark.parametrize("key", ["image", "goal"])
@pytest.mark.parametrize("fill", [np.uint8(0), np.uint8(255), np.nan])
def test_a_blank_frame_is_lost_and_leaves_no_trace(policy, key, fill):
    first, second = approach()[:2]
    expected = actions(policy)[1]
    policy.reset()
    policy(first)
    assert policy(first | {key: np.full((96, 128, 3), fill)}).tolist() == SAFE
    assert (policy.status.state, policy.status.ok) == ("lost", False)
    assert policy(second) == pytest.approx(expected, abs=0.05)


def test_another_scene_or_static_is_lost(policy):
    static = np.random.default_rng(0).integers(0, 256, (96, 128, 3), dtype=np.uint8)
    for image in static, Poster().reset(seed=2)[0]["image"]:
        policy.reset()
        assert policy(approach()[0] | {"image": image}).tolist() == SAFE
        assert policy.status.reason == "lost: the target isn't in the image"


def stickers(*columns):
    """A faint floor, with the same sticker at each of these columns."""
    rng = np.random.default_rng(0)
    frame = rng.integers(90, 130, (12, 16, 3), dtype=np.uint8).repeat(8, 0).repeat(8, 1)
    sticker = rng.integers(0, 256, (4, 4, 3), dtype=np.uint8).repeat(5, 0).repeat(5, 1)
    for column in columns:
        frame[20:40, column : column + 20] = sticker
    return frame


@pytest.mark.parametrize("others", [(), (10,)], ids=["alone", "a look-alike stays"])
def test_a_vanished_target_is_lost_until_it_returns(policy, others):
    policy.look_at([90 / 128, 20 / 96, 110 / 128, 40 / 96])
    states, sent = [], []
    for columns in (86, *others), others, others, (84, *others):
        sent.append(policy({"image": stickers(*columns), "goal": stickers(90)}).tolist())
        states.append(policy.status.state)
    assert states == ["tracking", "lost", "lost", "tracking"]
    assert sent[1] == SAFE and sent[3][0] < 0


def watch(policy, scenes, goal):
    """The states, with the target in the goal's first column. The camera ignores the actions."""
    policy.look_at([goal[0] / 128, 20 / 96, (goal[0] + 20) / 128, 40 / 96])
    states = []
    for columns in scenes:
        policy({"image": stickers(*columns), "goal": stickers(*goal)})
        policy.applied(np.zeros(2))
        states.append(policy.status.state)
    return states


def test_a_look_alike_that_may_have_taken_the_targets_place_leaves_a_lasting_doubt(policy):
    # The target comes up to a look-alike and vanishes, and the look-alike moves off the other way.
    meeting = [(column, 30) for column in range(66, 50, -3)]
    states = watch(policy, [*meeting, (33,), (36,), (39,), (42,)], goal=(66,))
    assert states[1] == "tracking" and states[-3:] == ["ambiguous"] * 3
    assert not policy.status.ok and "look-alike" in policy.status.reason


def test_a_look_alike_of_the_goal_does_not_pass_for_a_missing_target(policy):
    assert set(watch(policy, [(50,), (50,)], goal=(90, 50))) <= {"ambiguous", "lost"}
    assert watch(policy, [(90, 50)], goal=(90, 50)) == ["converged"]


def test_a_scene_that_repeats_is_never_converged(policy):
    tiles = np.tile(stickers(4)[16:48, :32], (3, 4, 1))
    policy({"image": tiles, "goal": tiles})
    assert (policy.status.state, policy.status.ok) == ("ambiguous", False)


def test_a_new_goal_is_taken_up_within_an_episode(policy):
    env = Poster()
    env.reset(seed=3)
    for pose in (6, -4), (-9, 5):
        here, env.pose[:2] = env.pose[:2].copy(), pose
        goal, env.pose[:2] = env.look(), here
        for _ in range(7):
            env.step(policy({"image": env.look(), "goal": goal}))
        assert env.pose[:2] == pytest.approx(pose, abs=0.15)


def test_a_frozen_camera_stops_it(policy):
    stops = [action == SAFE for action in actions(policy, approach()[:1] * 4).tolist()]
    assert stops == [False, False, True, True]
    assert policy.status.state == "stalled" and "frozen" in policy.status.reason
    assert policy(approach()[1]).tolist() != SAFE and policy.status.ok


def test_a_camera_that_freezes_near_the_goal_does_not_make_it_drift(policy):
    env = Poster()
    goal = env.reset(seed=0)[0]["goal"]
    env.pose[:2] = 0.1, 0
    first, *_, last = actions(policy, [{"image": env.look(), "goal": goal}] * 11).tolist()
    assert policy.status.state == "converged" and first != SAFE and last == SAFE


def test_a_blocked_camera_has_stalled(policy):
    env = Poster()
    observation, _ = env.reset(seed=1)
    actions(policy, [observation | {"image": env.look()} for _ in range(11)])
    assert (policy.status.state, policy.status.ok) == ("stalled", False)


@pytest.mark.parametrize(
    "convert",
    [lambda f: f / 255, lambda f: f.repeat(4, 0).repeat(4, 1), lambda f: np.uint8(0.7 * f)],
    ids=["floats", "larger", "darker"],
)
def test_another_form_of_the_frames_gives_the_same_actions(policy, convert):
    converted = [o | {"image": convert(o["image"])} for o in approach()]
    assert actions(policy, converted) == pytest.approx(actions(policy), abs=0.03)


def test_what_it_could_misread_is_refused(policy):
    image, goal = approach()[0].values()
    for observation, cause in [
        (image, "must be a dict"),
        ({"image": image[:, :96], "goal": goal}, "another field of view"),
        ({"image": image, "goal": goal.astype(int)}, "The goal has dtype int64"),
    ]:
        with pytest.raises(mbrl.InputError, match=cause):
            policy(observation)
    with pytest.raises(mbrl.InputError, match="Divide pixels"):
        policy.look_at([10, 10, 40, 40])


def test_a_goal_changed_in_place_is_noticed(policy):
    observation = {key: frame.copy() for key, frame in approach()[0].items()}
    policy(observation)
    observation["goal"][:] = observation["image"]
    assert policy(observation) == pytest.approx(SAFE, abs=1e-3)


@pytest.mark.parametrize("box", [None, (0.2, 0.2, 0.6, 0.7)])
def test_a_prepared_goal_is_not_worked_on_again_and_changes_no_action(box, monkeypatch):
    plain, prepared, goal = pan_tilt().policy, pan_tilt().policy, approach()[0]["goal"]
    for policy in [plain, prepared] if box else []:
        policy.look_at(box)
    expected = actions(plain)
    prepared.prepare(goal)
    monkeypatch.setattr(Matcher, "__init__", None)
    for _ in range(2):
        assert np.array_equal(actions(prepared), expected)


def test_a_new_box_is_taken_up_for_the_same_goal(policy):
    fresh = pan_tilt().policy
    actions(policy)
    for each in policy, fresh:
        each.look_at([0.2, 0.2, 0.6, 0.7])
    assert np.array_equal(actions(policy), actions(fresh))


def test_a_loaded_servo_gives_the_same_actions(policy, tmp_path):
    policy.look_at([0.2, 0.2, 0.6, 0.7])
    policy.save(tmp_path / "servo.mbrl")
    assert np.array_equal(actions(load(tmp_path / "servo.mbrl")), actions(policy))


@pytest.mark.parametrize(("delay", "lag"), [(2, 0), (1, 0.4)])
def test_it_learns_a_cameras_latency_and_still_converges(delay, lag):
    env = Poster(delay=delay, lag=lag, steps=25)
    policy = explored(env, 80).policy
    assert policy.dynamics.response[: delay + 2].sum() == pytest.approx(1 - lag**2, abs=1e-3)
    assert policy.dynamics.response.argmax() == delay
    assert final_error(env, policy) < 0.3
