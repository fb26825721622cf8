import gymnasium as gym
import numpy as np
import pytest

import mbrl
from controllers import QLearner, export_c, load
from controllers.qlearning.choices import ActionGrid
from controllers.qlearning.replay import MOST_STEPS, replayed
from mbrl.learner.rewards.endings import clear_failures
from mbrl.learner.rewards.steps import StepCosts, Terminations
from mbrl.system.actuators import Actuators
from tests.relays import Board, Room, random_episodes, thermostat
from tests.support import Sled, command


@pytest.mark.parametrize("one_hot", [False, True])
@pytest.mark.parametrize(("q", "tolerance"), [("table", 0.03), ("residual", 0.1)])
def test_it_reaches_the_exact_values_though_the_clock_cuts_episodes_off(q, tolerance, one_hot):
    env = Board(one_hot)
    learner = QLearner.from_env(env, q=q, discount=0.9, effort=1.5)
    learner.add(episodes := random_episodes(env, 100), force=True)
    assert np.mean([episode.terminated for episode in episodes]) < 0.5
    learner.improve()
    values = learner.candidate.action_values(np.reshape(env.seen[:4], (4, -1)))
    np.testing.assert_allclose(values, env.exact_values(0.9), atol=tolerance)
    assert learner.model is None


def test_the_cap_holds_throughout_and_the_table_refines():
    env, held = gym.make("mbrl/Maze-v0", difficulty=0.1, steps=60), []
    learner = QLearner.from_env(env, imagine=False, max_entries=202)

    def count(_):
        tables = learner.policy.q, learner.candidate.q, learner.explorer.q
        held.extend(table.entries for table in tables if table)

    learner.learn(env, 24, on_trial=count, progress=False)
    assert max(held) == 200
    assert learner.candidate.q.grids.sides[:3] == [4, 8, 16]
    assert mbrl.evaluate(env, learner.policy, 5)["success"] == 1
    assert len(learner.policies) <= 2


def test_imagined_steps_teach_what_a_few_real_ones_cannot(tmp_path):
    env = Room()
    learner = QLearner.from_env(env, discount=0.9, coarsest=16).learn(env, 4, progress=False)
    assert learner.history[-1].details["imagining"]
    learner.policy.save(tmp_path / "policy.mbrl")
    ours, theirs = (mbrl.evaluate(env, p, 5) for p in (load(tmp_path / "policy.mbrl"), thermostat))
    assert ours["return"] > 1.3 * theirs["return"]
    with pytest.raises(mbrl.InputError, match="discrete"):
        export_c(learner, tmp_path / "room.c")


def test_a_model_that_misses_the_walls_has_no_say():
    env = gym.make("mbrl/Maze-v0")
    learner = QLearner.from_env(env).learn(env, progress=False)
    assert learner.model is not None
    assert not learner.history[-1].details["imagining"]
    assert "No reward" in learner.history[-1].note
    assert not learner.history[-1].worked


def test_breaking_a_limit_is_no_way_to_stop_paying():
    spec = mbrl.SystemSpec(
        ["x"], {"u": (0, 1)}, 1, state_limits={"x": (-1, 1)}, safe_action=[0], levels={"u": (0, 1)}
    )
    learner = QLearner(spec, discount=0.9)
    stay = mbrl.Episode([[0]] * 9, [[0]] * 8, [-1] * 8)
    learner.add([stay, mbrl.Episode([[0], [2]], [[1]], [-1], terminated=True)])
    learner.improve()
    assert learner.candidate([0.0]) == 0
    assert not learner.history[-1].worked


def test_continuous_actions_are_cut_coarse_to_fine():
    one, three = (Actuators({f"u{i}": (-1, 1) for i in range(m)}) for m in (1, 3))
    assert [len(ActionGrid(one, fineness)) for fineness in range(4)] == [3, 5, 9, 9]
    assert [len(ActionGrid(three, fineness)) for fineness in range(2)] == [27, 27]
    assert ActionGrid(one).numbers(ActionGrid(one, 1).actions).tolist() == [0, 0, 1, 1, 2]
    with pytest.raises(mbrl.InputError, match="MPCLearner"):
        ActionGrid(Actuators({f"u{i}": (-1, 1) for i in range(9)}))
    for q in "table", "residual":
        learner = QLearner.from_env(env := Sled(steps=3), q=q, imagine=False, effort=0.05)
        assert learner.policy([0, 0]) == 0
        while len(learner.policy.choices) == 3 and len(learner.history) < 60:
            learner.learn(env, progress=False)
        assert learner.candidate.action_values([[0, 0]]).shape[1] == 5


def test_a_replay_is_bounded_and_keeps_the_newest_and_the_best():
    totals = np.ones(1000)
    totals[3] = 0
    chosen = replayed([200] * 1000, totals, np.random.default_rng(0))
    assert 200 * len(chosen) == MOST_STEPS
    assert chosen[3] == chosen[999] == 1 > chosen[990] > min(chosen.values())
    assert sum(place < 900 for place in chosen) > 30


@pytest.mark.parametrize(
    ("costs", "failed"),
    [
        ([-1, -1, -1], True),
        ([1, 1, 1], False),
        ([1, 100, 1], False),
        ([1, 1, 100], True),
        ([0, 0, 0], True),
        ([0, 0, -1], False),
    ],
)
def test_an_end_is_a_goal_or_a_failure_by_the_rewards(costs, failed):
    episode = mbrl.Episode(np.zeros(4), np.zeros(3), terminated=True)
    assert clear_failures([episode], [np.array(costs, float)]) == [failed]


def test_ends_and_costs_are_learned_from_the_real_steps():
    rng = np.random.default_rng(0)

    def ends(x):
        return (x[:, 0] > 0.9) | (np.hypot(x[:, 0] + 0.3, x[:, 1]) < 0.3)

    def parts(x):
        return np.c_[x, x[:, 2:]], 0.5 * x

    def cost(x):
        return x[:, 0] ** 2 + 0.1 * x[:, 2] + (x[:, 1] > 0.5)

    seen, new = rng.uniform(-1, 1, (2, 2000, 3))
    alive = np.where(ends(seen)[:, None], 0.5, seen)
    assert np.mean(Terminations(alive, seen, ends(seen), rng)(new) == ends(new)) > 0.98
    learned = StepCosts(*parts(seen), cost(seen), rng)
    assert np.median(abs(learned(*parts(new)) - cost(new))) < 0.05


@pytest.mark.parametrize(
    "setting",
    [
        {"q": "tabel"},
        {"discount": 1},
        {"max_entries": 3},
        {"finest": 2},
        {"exploration": 2},
        {"qq": 1},
        {"device": "cuda:99"},
    ],
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(mbrl.InputError, match=next(iter(setting))):
        QLearner.from_env(Room(), **setting)


def test_the_shell_learns_resumes_and_replays(tmp_path, capsys):
    gym.register("Board-v0", Board)
    assert "--method table" in command("learn", "Board-v0", "--out", tmp_path)
    assert not command("learn", "Board-v0", "--method", "table", "--trials", 2, "--out", tmp_path)
    assert not command("learn", "--resume", "--method", "table", "--trials", 3, "--out", tmp_path)
    assert "method table" in command("learn", "--resume", "--method", "mpc", "--out", tmp_path)
    assert not command("run", tmp_path / "learner.mbrl")
    assert "Episode 3" in capsys.readouterr().out
