import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mbrl
from mbrl.learner import Learner
from mbrl.learner.environment.tasks import task_of
from mbrl.learner.outcome import Outcome
from mbrl.learner.teachers import Progress
from mbrl.policies.function import FunctionPolicy
from tests.support import Sled


class Hurdle(gym.Env):
    """Solved by an action above the bar. Each of the three ways can set that."""

    observation_space = action_space = gym.spaces.Box(-1.0, 1.0, (1,))

    def __init__(self, judged=True):
        self.difficulty, self.judged, self.met = 1.0, judged, []

    def reset(self, *, seed=None, options=None):
        self.bar, self.time = (options or {}).get("bar"), 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        bar, self.time = self.difficulty if self.bar is None else self.bar, self.time + 1
        self.met += [bar] * (self.time == 1)
        info = {"is_success": action[0] > bar} if self.judged else {}
        return np.zeros(1, np.float32), float(action[0] - bar), False, self.time == 3, info


class Jumper(Learner):
    """Always jumps 0.22."""

    def _check_env(self, env): ...
    def _assess(self, episode, trial): ...
    def _improve(self, rng): ...
    def _keep(self, episode):
        return episode

    def _policy_of(self, solution):
        return FunctionPolicy(mbrl.spec_of(Hurdle()), lambda _: [0.22])


def taught(env, trials, learner=None, **options):
    return (learner or Jumper(0)).learn(env, trials, progress=False, **options)


@pytest.mark.parametrize(
    "way",
    [{}, {"option": "bar"}, {"setter": lambda env, bar: setattr(env, "difficulty", bar)}],
    ids=["attribute", "option", "setter"],
)
def test_a_schedule_sets_each_episode_and_the_history_records_it(way):
    env = mbrl.Curriculum(plant := Hurdle(), [0, 0.5, 0.25], span=(0.2, 0.6), **way)
    table = mbrl.history_table(taught(env, 4, steps=2).history)  # the learner cuts episodes short
    assert plant.met == pytest.approx([0.2, 0.4, 0.3, 0.3])
    assert table["difficulty"].tolist() == env.levels == [0, 0.5, 0.25, 0.25]
    assert table["solved"].tolist() == [1, 0, 0, 0]
    assert table["score"].tolist() == pytest.approx([0.04, -0.36, -0.16, -0.16], abs=1e-6)
    assert plant.difficulty == (1.0 if "option" in way else 0.6)


def test_an_attribute_is_set_where_it_lies_and_whole_numbers_stay_whole():
    env = gym.make("mbrl/Maze-v0")
    curriculum = mbrl.Curriculum(env, [0.5], attribute="steps", span=(2, 8))
    curriculum.reset(seed=0)
    assert [curriculum.step(0)[3] for _ in range(5)] == [False] * 4 + [True]
    assert env.unwrapped.steps == 8


def test_the_plants_spec_and_cost_pass_through():
    sled = Sled()
    spec, cost = task_of(mbrl.Curriculum(sled, attribute="noise"))
    assert spec is sled.system_spec and cost is sled.cost


def test_progress_climbs_to_the_edge_of_what_the_learner_can_do():
    taught(env := mbrl.Curriculum(Hurdle()), 9)
    assert env.levels == pytest.approx(np.array([0, 3, 6, 9, 8, 7, 6, 9, 8]) / 30)


@settings(max_examples=8)
@given(st.floats(0.3, 0.7), st.integers(0, 100))
def test_the_staircase_settles_at_the_share_that_it_aims_for(aim, seed):
    teacher, lessons, rng = Progress(0.02, aim), [], np.random.default_rng(seed)
    for _ in range(1000):
        level = teacher(lessons)
        lessons.append({"difficulty": level, "solved": float(rng.random() > level)})
    assert np.mean([lesson["solved"] for lesson in lessons[200:]]) == pytest.approx(aim, abs=0.03)


def test_with_only_returns_the_level_waits_until_they_stop_rising():
    rising = [{"difficulty": 0.5, "score": min(i, 6)} for i in range(12)]
    assert [Progress()(rising[:n]) for n in range(1, 13)] == [0.5] * 11 + [0.6]
    taught(env := mbrl.Curriculum(Hurdle(judged=False)), 13)
    assert env.levels == [0] * 6 + [0.1] * 6 + [0.2]


@pytest.mark.parametrize("teacher", ["progress", "uniform", np.linspace(0, 1, 9)])
def test_the_level_follows_the_learner_into_a_new_wrapper(teacher):
    taught(whole := mbrl.Curriculum(Hurdle(), teacher), 7)
    learner = taught(mbrl.Curriculum(Hurdle(), teacher), 3)
    taught(resumed := mbrl.Curriculum(Hurdle(), teacher), 4, learner)
    assert resumed.lessons == whole.lessons and len(set(whole.levels)) > 4
    taught(resumed, 2)
    assert resumed.lessons == whole.lessons[:2]  # and a new learner starts at the beginning


def test_only_a_trial_at_full_difficulty_proves_a_policy():
    class Judged(Jumper):
        def _outcome(self, episode, trial):
            return Outcome(True, -episode.rewards.mean(), -1.0)

    learner = taught(env := mbrl.Curriculum(Hurdle(), [0, 0, 0, 0.5, 1]), 4, Judged(0))
    assert learner._incumbent is None and not learner.history[-1].converged
    assert taught(env, 1, learner)._incumbent.trial == 5


def test_a_study_evaluates_at_full_difficulty():
    curve = mbrl.LearningCurve(
        lambda env, seed: Jumper(seed), lambda: mbrl.Curriculum(Hurdle()), 2, 1
    )
    assert [(row["solved"], row["success"]) for row in curve(0)] == [(1, 0), (1, 0)]
    taught(env := mbrl.Curriculum(Hurdle()), 2)
    assert mbrl.evaluate(env, lambda _: [0.22], 2)["success"] == 0 and len(env.lessons) == 2


def test_stable_baselines_learns_on_easy_tasks_is_tested_on_full_ones_and_resumes(tmp_path):
    from stable_baselines3 import A2C
    from stable_baselines3.common.callbacks import EvalCallback
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.monitor import Monitor

    schedule = np.linspace(0, 0.9, 10)
    env, test_env = (mbrl.Curriculum(Hurdle(), schedule) for _ in range(2))
    env.follow(model := A2C("MlpPolicy", env, n_steps=5, device="cpu"))
    model.learn(10, EvalCallback(Monitor(test_env), n_eval_episodes=2, eval_freq=5, verbose=0))
    assert env.unwrapped.met == pytest.approx(schedule[:4]) and test_env.unwrapped.met == [1] * 4
    assert env.unwrapped.difficulty == 1  # though it stopped within an episode
    model.save(tmp_path / "model")
    evaluate_policy(model, model.get_env(), 2)
    assert env.unwrapped.met[4:] == [1, 1] and not test_env.lessons

    again = mbrl.Curriculum(Hurdle(), schedule)
    again.follow(model := A2C.load(tmp_path / "model", again, device="cpu"))
    model.learn(5)
    assert again.unwrapped.met == pytest.approx(schedule[3:5])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"attribute": "height"}, "Hurdle has no attribute 'height'"),
        ({"attribute": "difficulty", "option": "bar"}, "only one of"),
        ({"teacher": "kind"}, "progress, uniform"),
        ({"teacher": [0, 2]}, "from 0 to 1"),
        ({"teacher": []}, "at least one"),
        ({"teacher": lambda _: np.nan}, "from 0 to 1, not nan"),
        ({"span": (0, 1, 2)}, "span must have shape"),
    ],
)
def test_bad_settings_are_refused_before_any_step(arguments, cause):
    with pytest.raises(mbrl.InputError, match=cause):
        mbrl.Curriculum(Hurdle(), **arguments).reset()
