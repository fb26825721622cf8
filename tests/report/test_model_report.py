from dataclasses import replace

import numpy as np
import pytest
import scipy.signal

import mbrl
from mbrl.report.baseline import ARX
from mbrl.report.feedback import is_feedback_alone, is_open_loop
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
    first = report.measures.order - 1
    model = [report.model.simulate(x[t], u[t : t + 10])[-1] for t in range(first, 11)]
    for name, guess in {"model": model, "hold": x[first:11]}.items():
        assert rows[name].tolist() == pytest.approx(
            np.square(guess - x[first + 10 :]).mean(0) ** 0.5
        )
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


def test_the_baseline_is_an_arx_of_the_right_order():
    spec, rng = mbrl.SystemSpec(["y"], {"u": (-5, 5)}, 1.0), np.random.default_rng(0)
    b, a = [0, 0, 0, 0.5], np.poly([0.9, 0.6j, -0.6j]).real

    def record(noise):
        u = rng.normal(size=401)
        y = scipy.signal.lfilter(b, a, u) + scipy.signal.lfilter([noise], a, rng.normal(size=401))
        return mbrl.Episode(y + 3, u[:-1])

    training, test = record(1e-4), record(0)
    arx = ARX.tuned(spec, [training], 10)
    assert arx.order >= 3
    report = mbrl.ModelReport(
        mbrl.Dynamics(spec, memory=mbrl.Memory(spec)).fit(training), [training], [test]
    )
    assert report.measures.linear[-1] < 0.3 * report.measures.model[-1]
    assert "(ARX) model of order" in str(report) and "predicts better" in " ".join(report.verdict)


def regulated(law, excitation=(0,) * 60):
    """Episodes under a `law` of all readings so far, with a load that isn't logged."""
    episodes = []
    for rng in map(np.random.default_rng, range(4)):
        state, load, sent = np.zeros(2), 0.0, []
        seen = [rng.normal(state, 0.002)]
        for extra in excitation:
            sent.append(np.clip(law(np.array(seen)) + extra, -2, 2))
            load = 0.9 * load + 0.22 * rng.normal()
            state = swing(state, sent[-1] + load)
            seen.append(rng.normal(state, 0.002))
        episodes.append(mbrl.Episode(seen, sent))
    return episodes


LAWS = {
    "pid": lambda x: -x[-1] @ [2, 0.3] - 0.3 * x[:, 0].sum(),
    "late": lambda x: -x[-3:][0] @ [0.5, 0.1],
    "moving average": lambda x: -0.05 * x[-10:, 0].sum() - 0.3 * x[-1, 1],
    "low-pass": lambda x: -scipy.signal.lfilter([0.17], [1, -0.83], x @ [1, 0.4])[-1],
}


@pytest.mark.parametrize("law", LAWS.values(), ids=LAWS)
def test_feedback_alone_is_seen_whatever_its_memory(law):
    episodes = regulated(law)
    assert is_feedback_alone(PENDULUM, episodes, 0) and not is_open_loop(PENDULUM, episodes, 0)
    sines = 0.3 * np.sin(np.outer(np.arange(60), [0.2, 0.5, 1.1])).sum(1)
    for excitation in sines, np.random.default_rng(9).normal(0, 0.2, 60):
        assert not is_feedback_alone(PENDULUM, regulated(law, excitation), 0)


def test_a_pids_log_is_not_trusted():
    trusted, words = verdict(regulated(LAWS["pid"]))
    assert not trusted and "follows from the state by feedback" in words


@pytest.mark.parametrize("noise", [0, 0.002])
@pytest.mark.parametrize(
    "torques", [np.sin(0.002 * np.arange(200) ** 2), np.repeat([0, 2, -1, 0.5], 50)]
)
def test_a_smooth_or_stepped_excitation_is_not_taken_for_feedback(torques, noise):
    assert not is_feedback_alone(PENDULUM, [pendulum(0, noise=noise, torques=torques)], 0)


def test_a_model_that_diverges_on_a_stable_plant_is_not_trusted():
    class Leakless(mbrl.LinearRegressor):
        def fit(self, x, y):
            return super().fit(x, y + 0.06 * x[:, :1])

    spec, u = mbrl.SystemSpec(["y"], {"u": (-5, 5)}, 1.0), np.random.default_rng(0).normal(size=801)
    episode = mbrl.Episode(scipy.signal.lfilter([0, 1], [1, -0.98], u), u[:-1])
    wrong = mbrl.Dynamics(spec, Leakless(), mbrl.Memory(spec))
    report = mbrl.report_model(wrong, episode, episode, progress=False)
    assert (
        report.horizon > 0 and not report.trusted and "its y diverges" in " ".join(report.verdict)
    )
    assert verdict(episode, spec, episode)[0]


def test_a_mechanisms_terms_are_printed():
    report = mbrl.report_model(PENDULUM, pendulum(0, 200, delay=2), progress=False)
    found = report.parameters.value
    assert found["theta: inertia"] == pytest.approx(1 / 4, rel=0.03)
    assert found["gravity torque on theta"] == pytest.approx(12 / 4, rel=0.03)
    assert found["delay [s]"] == pytest.approx(0.1)
    assert "theta: viscous friction" in str(report) and "behaves as a rigid" in str(report)


@pytest.mark.parametrize(
    ("stiffness", "play"), [(25, 0), (400, 0.15)], ids=["flexible", "backlash"]
)
def test_a_joint_that_gives_falls_back_and_says_so(stiffness, play):
    """The encoder is on the motor, which drives the pendulum through a spring with some play."""
    torques, (motor, speed, link, rate), h = pendulum(0, 400).actions[:, 0], np.zeros(4), 0.001
    seen = [[0, 0]]
    for torque in torques:
        for _ in range(50):
            twist = motor - link - np.clip(motor - link, -play, play)
            passed = stiffness * twist + 0.5 * (speed - rate) * (twist != 0)
            speed += h * (8 * torque - 2 * passed - 2 * speed)
            rate += h * (passed - 12 * np.sin(link) - 0.4 * rate)
            motor, link = motor + h * speed, link + h * rate
        seen.append([motor, speed])
    episode = mbrl.Episode(np.random.default_rng(0).normal(seen, [0.002, 0.01]), torques)
    report = mbrl.report_model(PENDULUM, episode, progress=False)
    assert report.model.form != "mechanism"
    assert "A flexible joint, backlash" in " ".join(report.verdict)
    rigid = mbrl.report_model(mbrl.RigidBody(PENDULUM), episode, progress=False)
    assert (report.measures.model[4] < 0.9 * rigid.measures.model[4]).all()


def test_the_example_finds_the_delay_and_the_parameters(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    report = run_example("logs_report")["report"]
    assert report.trusted and "act 2 steps (0.1 s) late" in str(report)
    assert report.model.physics.parameters["gravity"] == pytest.approx(12, rel=0.05)
