"""Checkpoints of a learner with images: what is written, and what survives a crash."""

import itertools
import os

import gymnasium as gym
import numpy as np
import pytest
from safetensors import safe_open

import mbrl
from controllers import load
from mbrl.core.checkpoint import Checkpoint
from mbrl.core.errors import InputError
from mbrl.core.storage import Saveable
from mbrl.learner import Learner

FRAME = gym.spaces.Box(0, 255, (32, 32, 3), np.uint8)
FILM = 11 * 32 * 32 * 3  # [bytes] of an episode's images


class Static(gym.Env):
    action_space, observation_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Dict(image=FRAME)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        return {"image": self.np_random.integers(256, size=FRAME.shape, dtype="u1")}, 0, 0, 0, {}


class Collector(Learner):
    explorer = staticmethod(lambda _: [0.0])
    _check_env = _assess = _improve = lambda *_: None
    _keep = staticmethod(lambda episode: episode)

    def _add(self, episodes, ran, **options):
        super()._add(episodes, None, **options)

    def state(self):
        return self._state({})


@pytest.fixture(autouse=True)
def known_kind(monkeypatch):
    monkeypatch.setitem(Saveable.kinds, "Learner", Collector)


def learn(learner, trials, path):
    """The file's bytes after each trial."""
    files = []
    options = {"steps": 10, "checkpoint": path, "progress": False}
    learner.learn(Static(), trials, on_trial=lambda _: files.append(path.read_bytes()), **options)
    return files


def films(learner):
    return [episode.observations["image"].tobytes() for episode in learner.episodes]


def test_each_image_is_written_once_and_the_file_opens_anywhere_at_any_time(tmp_path):
    learner, path, copy = Collector(0), tmp_path / "a.mbrl", tmp_path / "elsewhere.mbrl"
    files = learn(learner, 6, path)
    for trial, file in enumerate(files, 1):
        copy.write_bytes(file)
        assert films(load(copy)) == films(learner)[:trial]
    for before, after in itertools.pairwise(files[:5]):
        assert after.startswith(before)
        assert FILM < len(after) - len(before) < 1.5 * FILM
    with safe_open(path, "numpy") as plain:
        assert plain.metadata()["format"] == "mbrl-control"
    assert learn(learner, 1, path)[0].startswith(files[-1])
    assert films(load(path)) == films(learner)


def test_an_update_cut_anywhere_leaves_the_one_before_and_learning_goes_on(tmp_path):
    learner, path = Collector(0), tmp_path / "a.mbrl"
    before, after = learn(learner, 4, path)[1:3]
    for extra in [1, 10, 25, 29, 30, 200, FILM]:
        for tail in after[len(before) :][:extra], bytes(extra):
            path.write_bytes(before + tail)
            with pytest.warns(UserWarning, match="last update .* is incomplete"):
                loaded = load(path)
            assert films(loaded) == films(learner)[:2]
    learn(loaded, 2, path)
    assert films(load(path)) == films(learner)


def test_damage_before_the_last_update_is_refused(tmp_path):
    path = tmp_path / "a.mbrl"
    first, _, third, _ = learn(Collector(0), 4, path)
    for place in len(first) + np.array([-9, 3, 22, 27, 100, FILM]):
        path.write_bytes(third[:place] + bytes([third[place] ^ 1]) + third[place + 1 :])
        with pytest.raises(InputError, match="Can't load"):
            load(path)


def test_changes_to_the_images_or_the_file_between_calls_are_noticed(tmp_path):
    learner, path = Collector(0), tmp_path / "a.mbrl"
    learn(learner, 4, path)
    learner.episodes[0].observations["image"][3] = 0
    learn(learner, 1, path)
    assert films(load(path)) == films(learner)
    for meddle in os.remove, Collector(1).save:
        meddle(path)
        learn(learner, 1, path)
        assert films(load(path)) == films(learner)


def test_the_file_stays_within_a_few_times_what_it_holds(tmp_path):
    rng, checkpoint, path = np.random.default_rng(0), Checkpoint(), tmp_path / "a.mbrl"
    images = np.ones((101, 2, 2, 3), np.uint8)
    for _ in range(12):
        episode = mbrl.Episode({"image": images}, rng.random((100, 50)))
        checkpoint.write(episode, path)
        assert path.stat().st_size < 3.3 * episode.actions.nbytes
        np.testing.assert_array_equal(load(path).actions, episode.actions)
