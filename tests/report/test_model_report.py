from dataclasses import replace

import numpy as np
import pytest

import mbrl
from mbrl.report.measures import hold_out
from tests.rigs import PENDULUM, pendulum, swing
from tests.support import run_example

EPISODE = pendulum(0, 160)


def verdict(episodes, spec=PENDULUM, test=None):
    report = mbrl.report_model(spec, episodes, test, progress=False)
    return report.trusted, " ".join(report.verdict)


def test_the_figures_are_those_of_simulating_from_every_step():
    training, test = pendulum(0), pendulum(1, 20)
    report = mbrl.report_model(PENDULUM, training, test, progress=False)
    x, u, rows = test.observations, test.actions, report.table.query("steps == 10")
    inputs = np.c_[training.observations[:-1], training.actions, np.ones(60)]
    slopes = np.linalg.pinv(inputs) @ np.diff(training.observations, axis=0)
    linear = x[:11]
    for k in range(10):
        linear = linear + np.c_[linear, u[k : k + 11], np.ones(11)] @ slopes
    model = [report.model.simulate(x[t], u[t : t + 10])[-1] for t in range(11)]
    for name, guess in {"model": model, "hold": x[:11], "linear": linear}.items():
        assert rows[name].tolist() == pytest.approx(np.square(guess - x[10:]).mean(0) ** 0.5)
    assert report.trusted and report.horizon == 10


@pytest.mark.parametrize("lengths", [[30], [100, 7, 350]])
def test_each_step_is_either_learned_or_held_out(lengths):
    actions = np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1])
    parts = hold_out([mbrl.Episode(np.zeros(len(u) + 1), u) for u in actions])
    learned, held = (np.concatenate([e.actions[:, 0] for e in part]) for part in parts)
    assert sorted([*learned, *held]) == list(range(sum(lengths)))
    assert len(held) == pytest.approx(sum(lengths) / 4, abs=1)


def test_an_action_without_effect_is_named():
    trusted, words = verdict(mbrl.Episode(EPISODE.observations, pendulum(1, 160).actions))
    assert not trusted and "torque has no measurable effect" in words


def test_an_action_that_never_varied_is_named():
    trusted, words = verdict(pendulum(0, torques=np.ones(80)))
    assert not trusted and "torque never varied" in words


@pytest.mark.parametrize("noise", [0, 0.01])
def test_a_state_that_was_never_excited_is_named(noise):
    idle = np.random.default_rng(5).normal(3, noise, 161)
    episode = mbrl.Episode(np.c_[EPISODE.observations, idle], EPISODE.actions)
    trusted, words = verdict(episode, replace(PENDULUM, states=["theta", "omega", "height"]))
    assert not trusted and "height was never excited" in words and "theta was" not in words


def balanced(dither, seed=0):
    rng, states, torques = np.random.default_rng(seed), [np.array([np.pi + 0.1, 0])], []
    seen = [rng.normal(states[0], 0.001)]
    for _ in range(160):
        torques.append((seen[-1] - [np.pi, 0]) @ [-7, -1.2] + rng.normal(0, dither))
        states.append(swing(states[-1], torques[-1]))
        seen.append(rng.normal(states[-1], 0.001))
    return mbrl.Episode(seen, torques)


def test_an_unstable_plants_good_model_is_trusted_though_it_loses_far_ahead():
    trusted, words = verdict(balanced(0.3), test=balanced(0.3, seed=1))
    assert trusted and "Far ahead it loses to holding the state" in words


def test_pure_feedback_is_named():
    trusted, words = verdict(balanced(0))
    assert not trusted and "follows from the state by feedback" in words


def test_the_example_finds_the_delay_and_the_parameters(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    report = run_example("logs_report")["report"]
    assert report.trusted and "act 2 steps (0.1 s) late" in str(report)
    assert report.model.physics.parameters["gravity"] == pytest.approx(12, rel=0.05)
