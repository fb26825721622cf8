import copy
import functools

import numpy as np
import pytest

import mbrl
from controllers import Repertoire
from tests.support import Sled

SPEC = Sled().system_spec


def go_to(x, seconds=3.0):
    return mbrl.Behaviour(mbrl.SaturatingCost(SPEC, {"x": x}, 0.3), seconds)


@functools.cache
def learned():
    learner = Repertoire(SPEC, {"out": go_to(0.5), "home": go_to(0.0)})
    return learner.learn(Sled(60), 2, progress=False)


def test_a_trial_proves_each_behaviour_and_a_proven_policy_stays():
    learner = copy.deepcopy(learned())
    last, before = learner.history[-1], learner.skills["out"].policy.network.state_dict()
    assert last.worked and last.converged and last.details["arrived"] == 2
    learner.learn(Sled(60), progress=False)
    after = learner.skills["out"].policy.network.state_dict()
    assert all((before[name] == after[name]).all() for name in before)


def test_a_proven_policy_that_the_model_sees_drifting_off_is_replaced():
    learner = copy.deepcopy(learned())
    network = learner.skills["out"].policy.network
    network.gains.data[:], network.drives.data[:] = 0, 0.2  # a steady push, through the goal
    learner.improve()
    assert learner.skills["out"].expected > 0.9 and learner.skills["out"].tries == 0


def test_a_further_behaviour_needs_no_trial_and_stages_end_on_time_or_on_arrival():
    learner = copy.deepcopy(learned()).teach("back", go_to(-0.4))
    mission = learner.mission([("out", "arrival"), ("back", 4.0), "home"])
    x = mbrl.run_episode(Sled(100), mission, seed=0).observations[:, 0]
    (_, first, _), (_, second, _), (_, third, _) = mission.endings
    assert len(learner.episodes) == 2 and mission.done
    assert first < 30 and np.diff([first, second, third]).tolist() == [40, 30]
    assert x[[first, second, -1]] == pytest.approx([0.5, -0.4, 0], abs=0.045)


def test_a_stage_that_does_not_arrive_says_so():
    mission, reasons = learned().mission([("out", "arrival"), "home"]), []
    for _ in range(40):
        mission([0.0, 0.0])  # a sled that is stuck
        reasons.append(mission.status.reason)
    assert reasons[29] == "'out' didn't arrive in time" and not any(reasons[:29] + reasons[30:])
    assert mission.stage.name == "home" and not mission.endings[0].arrived


def test_only_its_own_episodes_prove_a_behaviour():
    learner = Repertoire(SPEC, {"out": go_to(0.5)}).learn(Sled(), progress=False)
    learner.add(mbrl.run_episode(Sled(40), lambda x: [2 - 4 * x[0] - 3 * x[1]], seed=0))
    assert learner.skills["out"].tries == 0
    learner.add(mbrl.run_episode(Sled(40), learner.explorer, seed=0))
    assert learner.skills["out"].arrivals == 1


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: learned().mission(["away"]), "'away' in the mission"),
        (lambda: learned().mission("out"), "as a list"),
        (lambda: learned().mission([("out", "soon")]), "seconds"),
        (lambda: Repertoire.from_env(Sled()), "behaviours by name"),
        (lambda: mbrl.Behaviour(lambda x, u: x, 1.0), "SaturatingCost"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(mbrl.InputError, match=message):
        mistake()
