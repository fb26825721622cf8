"""A learner that has seen 800 random steps of a robot that takes position targets."""

import copy
import functools

import gymnasium as gym
import numpy as np
import pytest

import mbrl
from controllers import PlayLearner, load
from controllers.play import policy as policies
from controllers.play.film import attempts
from controllers.play.training import hindsight, precisions
from mbrl.vision.objects.contact import OBJECT, ContactDynamics, Step, states_along
from tests.play import puck
from tests.play.puck import Puck, random_episodes


def scene(**settings):
    return Puck("position", 42, **{"steps": 40} | settings)


@functools.cache
def learned():
    learner = PlayLearner.from_env(scene())
    learner.add(random_episodes(scene(), 20, seed=100))
    learner.improve()
    return learner


def test_it_reaches_goal_images_says_so_and_leaves_the_object_there():
    tried = attempts(scene(steps=30), learned().policy, 4)
    assert list(tried.state) == ["reached"] * 4
    assert tried.is_success.all()
    assert learned().history[-1].details["goal_distance"] > 3  # it began at 1


def test_an_object_that_was_never_seen_in_play_is_left_where_the_goal_has_it():
    env, policy = scene(clutter=True), learned().policy
    assert attempts(env, policy, 1).is_success.all()
    assert policy.status.state == "reached"
    assert len(policy.scene.goals) == 2


def test_a_saved_policy_and_explorer_act_the_same(tmp_path):
    for policy in learned().policy, learned().explorer:
        policy.save(path := tmp_path / "policy.mbrl")
        ours, theirs = (mbrl.run_episode(scene(), p, seed=1, steps=4) for p in (policy, load(path)))
        np.testing.assert_array_equal(ours.actions, theirs.actions)


@pytest.mark.parametrize(
    ("key", "spoil", "why"),
    [
        ("image", lambda env, frame: frame * np.nan, "image is blank"),
        ("goal", lambda env, frame: 0 * frame, "goal is blank"),
        ("image", lambda env, frame: 255 - frame, "another background"),
        ("goal", lambda env, frame: env._draw([], 0.1), "goal shows no object"),
        ("image", lambda env, frame: env._draw([], 0.1), "no object is in sight"),
        ("image", lambda env, frame: env._draw([0.1], None), "robot is out of sight"),
    ],
)
def test_it_says_why_it_is_lost_and_sends_the_safe_action(key, spoil, why):
    env, policy = scene(), learned().policy
    policy.actuators = type(policy.actuators)(policy.actuators.limits, [1, 2])
    observation = env.reset(seed=0)[0]
    assert list(policy(observation | {key: spoil(env, observation[key])})) == [1, 2]
    assert (policy.status.ok, policy.status.state) == (False, "lost")
    assert why in policy.status.reason
    policy(observation)
    assert policy.status.reason == "pushing"


def test_without_a_safe_action_a_lost_robot_is_held_where_it_is():
    env, policy = scene(), learned().policy
    env.reset(seed=0)
    places, goal = [], env._draw([], None)
    for _ in range(8):
        places.append(env.pusher)
        env.step(policy({"image": env._draw([], env.pusher), "goal": goal}))
        assert policy.status.state == "lost"
    assert abs(env.pusher - places[0]) < 0.03  # a full step is 0.045
    assert env.pusher == pytest.approx(places[-4])


def test_a_frozen_camera_and_a_stuck_object_are_stalls(monkeypatch):
    monkeypatch.setattr(policies, "PATIENCE", 12)
    env, policy = scene(), learned().policy
    observation = env.reset(seed=0)[0]
    for frames, why in (lambda: observation, "frozen"), (lambda: env._observe()[0], "no nearer"):
        policy.reset()
        for _ in range(14):
            policy(frames())
        assert (policy.status.ok, policy.status.state) == (False, "stalled")
        assert why in policy.status.reason


def test_play_moves_the_object_far_more_often_than_chance_and_curiosity_seeks_doubt(monkeypatch):
    def play():
        explorer, doubts, moves = learned().explorer, [], []
        for seed in range(2):
            observation = (env := scene()).reset(seed=seed)[0]
            explorer.reset()
            for _ in range(25):
                action, start = explorer(observation), env.pucks[0]
                step = learned().skill.model.step(explorer.scene.states, action[None] / 50 - 1)
                observation = env.step(action)[0]
                doubts.append(step.epistemic)
                moves.append(env.pucks[0] != start)
        return np.mean(doubts), np.mean(moves)

    doubt, moves = play()
    assert moves > 3 * learned().skill.model.count / 800
    monkeypatch.setattr(policies, "CURIOSITY", -20)
    assert doubt > 1.2 * play()[0]


def test_precision_weighs_an_error_by_its_effect_on_the_object():
    class Lever(ContactDynamics):
        def step(self, states, actions):
            after = states.copy()
            after[:, OBJECT] += states[:, 0] * (actions @ [3, 1j])  # the first column is contact
            return Step(after, None, None)

    states = np.zeros((2, 8), complex)
    states[0, 0] = 1
    weights = precisions(Lever(None, spread=np.diag([1, 2])), states, np.zeros((2, 2)))
    np.testing.assert_allclose(weights, [np.diag([9, 4]) / (13 / 4) + np.eye(2), np.eye(2)])


def test_hindsight_keeps_pushes_from_play_and_every_step_from_a_demonstration():
    track = np.zeros((6, 6), complex)
    track[:, OBJECT] = 0, 0, 0, 1, 2, 2
    path, actions, rng = states_along(track), np.c_[:5], np.random.default_rng(0)
    assert set(hindsight(path, actions, rng, shown=False)[2][:, 0]) == {2, 3}
    states, goals, shown = hindsight(path, actions, rng, shown=True)
    assert set(shown[:, 0]) == {0, 1, 2, 3}
    assert (goals.real > states[:, OBJECT].real).all()


def test_a_demonstration_is_learned_from_at_once_and_other_episodes_wait(monkeypatch):
    taught = []

    class Recorder:
        success = 0.0

        def __init__(self, skill, paths, examples, *_, **__):
            self.run = lambda _: skill
            taught.append(examples)

    learner = copy.deepcopy(learned())
    monkeypatch.setattr("controllers.play.learner.Training", Recorder)
    monkeypatch.setattr(ContactDynamics, "fit", lambda *_, **__: learner.skill.model)
    monkeypatch.setattr(learner, "_segmented", 10**6)
    shown = mbrl.run_episode(scene(), learned().policy, seed=0, steps=12)
    learner.add(shown)
    learner.improve()
    assert not taught
    learner.demonstrate(shown)
    learner.improve()
    _, (_, _, actions) = taught[0]
    assert np.isclose(actions, shown.actions[0] / 50 - 1).all(1).any()


def test_whole_pokes_are_modelled_without_a_robot():
    learner = PlayLearner.from_env(env := Puck("poke", 36, steps=12))
    rng = np.random.default_rng(0)

    def poke(_):
        near = np.array([env.pucks[0].real, env.pucks[0].imag]) + rng.normal(0, 0.03, 2)
        return [*near, rng.uniform(-3, 3), 0.07]

    learner.add([mbrl.run_episode(env, poke, seed=seed) for seed in range(4)])
    assert "whole poke" in learner.improve().note
    assert env.action_space.contains(learner.policy(env.reset(seed=0)[0]).astype("f"))


@pytest.mark.parametrize(("size", "note"), [(0.015, "only its outline"), (0.035, "other colours")])
def test_a_pusher_of_the_objects_colour_is_remarked_on(size, note, monkeypatch):
    monkeypatch.setattr(puck, "PUSHER", size)
    monkeypatch.setattr(ContactDynamics, "fit", lambda *_, **__: None)
    learner = PlayLearner.from_env(env := scene(tint=puck.ORANGE, steps=20))
    learner.add(random_episodes(env, 6, seed=100))
    assert note in learner.improve().note


def test_with_nothing_to_see_it_says_so_and_stays_still():
    learner = PlayLearner({"x": (-1, 1)})
    frames = np.random.default_rng(0).integers(256, size=(1, 16, 16, 3), dtype="u1").repeat(4, 0)
    learner.add(mbrl.Episode({"image": frames}, np.ones(3)))
    assert "Too few pushes" in learner.improve().note
    policy = learner.policy
    assert policy({"image": frames[0], "goal": frames[0]}) == [0]
    assert not policy.status.ok


def test_what_does_not_fit_is_refused():
    learner, frames = PlayLearner({"x": (-1, 1)}), np.zeros((2, 16, 16, 3), np.uint8)
    with pytest.raises(mbrl.InputError, match="observations"):
        learner.learn(gym.make("Pendulum-v1"))
    with pytest.raises(mbrl.InputError, match="takes 2 actions"):
        learner.learn(scene())
    with pytest.raises(mbrl.InputError, match="precision, plain"):
        PlayLearner({"x": (-1, 1)}, loss="other")
    good = mbrl.Episode({"image": frames}, [0])
    for observations, why in [
        ([[0], [1]], "observations"),
        ({"image": frames[:, :9]}, "16 wide and 9 high"),
        ({"image": frames + 200.0}, "floats"),
        ({"image": frames, "goal": frames[:, :9]}, "16 wide and 9 high"),
    ]:
        with pytest.raises(mbrl.InputError, match=why):
            learner.add([good, mbrl.Episode(observations, [0])])
    assert not learner.episodes
    assert not learner.history


def test_frames_that_show_no_object_add_no_steps_and_no_goals():
    track = np.full((4, 6), 1 + 2j)
    track[2] = np.nan
    path = states_along(track)
    assert not path[:, 6:].any()
    assert not len(hindsight(path, np.c_[:3], np.random.default_rng(0), shown=True)[0])
