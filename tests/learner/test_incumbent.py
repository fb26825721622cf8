"""More trials never make things worse."""

import numpy as np
import pytest

import mbrl
from controllers import PILCO, MPCLearner, PolicyAdjustment, load
from mbrl.learner.state_learner import StateLearner
from mbrl.policies.wrapper import Wrapper
from tests.support import Sled


def spring(gain, goal=0.5):
    return lambda x: [gain * (goal - x[0]) - 1.5 * abs(gain) ** 0.5 * x[1]]


GOOD, BETTER, SLOW, WRONG = spring(4), spring(9), spring(2), spring(4, goal=-0.5)


class Scripted(StateLearner):
    """Its improvements are the given laws, and its model is the `belief`, if there is one."""

    def __init__(self, *laws, belief=None):
        super().__init__(Sled().system_spec, Sled().cost, 0)
        self.laws, self.belief = laws, belief

    def _improve(self, rng):
        pass

    def _solution(self):
        return min(self._improvements, len(self.laws) - 1)

    def _policy_of(self, solution):
        return mbrl.FunctionPolicy(self.spec, self.laws[solution])

    def _simulate(self, policy, start, steps, trial):
        return self.belief and mbrl.run_episode(self.belief, policy, seed=0)


def after(trials, *laws, **keywords):
    return Scripted(*laws, **keywords).learn(Sled(), trials, progress=False)


def test_until_a_policy_has_worked_the_newest_is_the_policy():
    assert after(1, WRONG, GOOD).policy.function is GOOD


def test_an_untried_successor_only_explores():
    learner = after(1, GOOD, BETTER)
    assert (learner.policy.function, learner.explorer.function) == (GOOD, BETTER)


@pytest.mark.parametrize(("successor", "kept"), [(BETTER, BETTER), (SLOW, GOOD), (WRONG, GOOD)])
def test_a_successor_must_do_as_well_on_the_plant(successor, kept):
    learner = after(2, GOOD, successor, WRONG)
    assert learner.policy.function is kept
    assert ("stays the policy" in learner.history[-1].note) == (kept is GOOD)
    assert [p.function for p in learner.policies] == [GOOD, successor, WRONG]


def test_a_successor_that_the_model_expects_to_be_worse_is_not_run():
    learner = after(3, GOOD, WRONG, belief=Sled())
    assert [trial.worked for trial in learner.history] == [True] * 3
    assert [trial.converged for trial in learner.history] == [False, False, True]
    assert "unlikely to help" in learner.history[-1].note


class Rewarded(Scripted):
    """Knows its costs only from the trials, and so not how low they can go."""

    def _cost_range(self, episodes):
        return np.inf, None


@pytest.mark.parametrize("belief", [None, Sled()])
def test_a_successor_that_reaches_a_new_lowest_cost_is_not_penalised_for_it(belief):
    stops_short = spring(9, goal=0.2)
    learner = Rewarded(stops_short, GOOD, belief=belief).learn(Sled(), 2, progress=False)
    first, second = learner.history
    assert first.worked and second.cost < first.cost
    assert learner.policy.function is GOOD


def test_a_successor_is_not_run_if_its_comparison_was_interrupted(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    learner = Scripted(GOOD, WRONG)
    monkeypatch.setattr(learner, "_simulate", interrupt)
    with pytest.raises(KeyboardInterrupt):
        learner.learn(Sled(), progress=False)
    assert learner.explorer.function is GOOD
    assert len(learner.learn(Sled(), 0, progress=False).policies) == 2  # the lesson isn't repeated


def test_progress_and_failure_are_not_called_convergence():
    assert not any(t.converged for t in after(4, SLOW, GOOD, BETTER, WRONG).history)


def test_an_added_episode_proves_only_the_policy_that_made_it():
    for maker, kept in [(GOOD, GOOD), (BETTER, WRONG)]:
        learner = Scripted(GOOD, WRONG)
        learner.add(mbrl.run_episode(Sled(), maker, seed=0))
        learner.improve()
        assert learner.history[0].worked
        assert learner.policy.function is kept


def adjustment(env):
    source = [mbrl.run_episode(env, GOOD, seed=seed) for seed in range(3)]
    return PolicyAdjustment(env.system_spec, GOOD, source)


@pytest.mark.parametrize(
    "make", [lambda env: PILCO.from_env(env, iterations=20), MPCLearner.from_env, adjustment]
)
def test_a_poisoned_model_costs_no_method_its_policy(make, tmp_path):
    env = Sled()
    learner = make(env).learn(env, 2, progress=False)
    before = mbrl.run_episode(env, learner.policy, seed=1)
    for seed in range(6):  # as if the motor had been wired the other way round
        noise = mbrl.Explorer(mbrl.FunctionPolicy(env.system_spec), 0.7, seed)
        episode = mbrl.run_episode(env, noise, seed=seed)
        learner.add(mbrl.Episode(episode.observations, -episode.actions), force=True)
    learner.improve()
    learner.save(tmp_path / "learner.mbrl")
    for kept in learner, load(tmp_path / "learner.mbrl", source_policy=GOOD):
        now = mbrl.run_episode(env, kept.policy, seed=1)
        np.testing.assert_allclose(now.actions, before.actions)
    assert abs(before.observations[-1, 0] - 0.5) < 0.05


class Braked(Wrapper):
    """Reports one override, and makes any law a good one."""

    overrides = 1

    def decide(self, observation):
        return np.array(GOOD(observation))


class Guarded(Scripted):
    def _explore(self, policy):
        return Braked(policy) if len(self.history) >= self.unbraked else policy


def guarded(trials, *laws, unbraked=0, belief=None):
    learner = Guarded(*laws, belief=belief)
    learner.unbraked = unbraked
    return learner.learn(Sled(), trials, progress=False)


@pytest.mark.parametrize(("first", "kept"), [(WRONG, BETTER), (GOOD, GOOD)])
def test_a_braked_trial_proves_no_policy_that_the_model_expects_to_fail_bare(first, kept):
    learner = guarded(1, first, BETTER, belief=Sled())
    assert learner.history[0].worked and learner.history[0].overrides == 1
    assert learner.policy.function is kept


def test_a_braked_successor_does_not_replace_a_policy_that_needed_no_brake():
    learner = guarded(2, SLOW, WRONG, unbraked=1)
    assert learner.policy.function is SLOW
    assert "needed no brake" in learner.history[-1].note


class Nudged(Wrapper):
    """Changes its policy's first steps too little for a replay to tell, and reports each."""

    overrides = 0

    def decide(self, observation):
        self.overrides = min(self.overrides + 1, 10)
        return super().decide(observation) + 0.01 * (self.overrides < 10)


def test_a_much_braked_episode_that_is_added_is_not_credited_to_the_bare_policy():
    learner = Scripted(GOOD, BETTER)
    learner._explore = Nudged
    learner.add(mbrl.run_episode(Sled(), learner.explorer, seed=0))
    assert learner.improve().worked
    assert learner.policy.function is BETTER
