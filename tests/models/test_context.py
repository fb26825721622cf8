"""States that no action moves: models take them as given."""

import numpy as np
import pytest
import scipy.integrate

import mbrl
from mbrl.learner.screening import check_consistent

ROOM = mbrl.SystemSpec(["outside", "inside"], {"heat": (0, 1)}, 60, context=["outside"])
SAIL = mbrl.SystemSpec(
    ["angle", "wind", "rate"], {"u": (-2, 2)}, 0.05, ["angle"], {"angle": "rate"}, context=["wind"]
)


def weather(rng, steps, kind):
    if kind == "jumps":
        return rng.uniform(-1, 1, steps // 15 + 1).repeat(15)[:steps]
    return np.sin(np.arange(steps) / 20 + rng.uniform(0, 6))


def room(seed, kind="jumps", steps=150):
    rng = np.random.default_rng(seed)
    outside, heat = 5 + 10 * weather(rng, steps + 1, kind), rng.random(steps)
    inside = [20.0]
    for t in range(steps):
        inside.append(inside[-1] + 0.1 * (outside[t] - inside[-1]) + 3 * heat[t])
    return mbrl.Episode(np.c_[outside, inside + 0.01 * rng.standard_normal(steps + 1)], heat)


def swing(x, wind, u):
    def slope(_, x):
        return x[1], -9 * np.sin(x[0]) - 0.3 * x[1] + 2 * u + 3 * wind

    return scipy.integrate.solve_ivp(slope, (0, SAIL.dt), x, rtol=1e-8).y[:, -1]


def sail(seed, kind, steps=120):
    rng = np.random.default_rng(seed)
    wind, u, path = weather(rng, steps + 1, kind), rng.uniform(-2, 2, steps), [np.zeros(2)]
    for t in range(steps):
        path.append(swing(path[-1], wind[t], u[t]))
    path = path + 1e-3 * rng.standard_normal((steps + 1, 2))
    return mbrl.Episode(np.insert(path, 1, wind, axis=1), u)


def test_a_black_box_conditions_on_context_and_holds_it():
    model = mbrl.Dynamics(ROOM).fit([room(0), room(1)])
    after = model.predict([[-3, 18], [12, 18]], [[0.5], [0.5]])
    assert after.mean[:, 0].tolist() == [-3, 12] and not after.variance[:, 0].any()
    assert after.mean[:, 1] == pytest.approx([17.4, 18.9], abs=0.03)
    assert not len(model.fitted.outliers) and model.error(room(2)) < 0.03


@pytest.mark.parametrize("kind", ["jumps", "drifts"])
def test_a_mechanism_feels_context_as_a_force(kind):
    model = mbrl.Dynamics(SAIL).fit([sail(0, kind), sail(1, kind)])
    found = model.mechanism.parameters(SAIL)
    wind, motor = (found[f"angle: gain of {name}"][0] for name in ("wind", "u"))
    assert wind / motor == pytest.approx(1.5, 0.03)
    after = model.predict([0.3, 0.8, -1], [1]).mean
    assert after == pytest.approx(np.insert(swing([0.3, -1], 0.8, 1), 1, 0.8), abs=0.005)
    assert model.form == "mechanism" and len(model.fitted.outliers) < 5
    assert model.fitted.sensor_sd[1] < 1e-5 and model.estimator is None


def test_a_pulse_in_context_is_no_outlier_and_no_reason_to_refuse():
    episode = room(3)
    episode.observations[-1, 0] = episode.observations[70, 0] = 400
    inside = episode.observations[:, 1]
    inside[71:] += 0.1 * (400 - episode.observations[69, 0]) * 0.9 ** np.arange(80)
    check_consistent(ROOM, [room(0)], episode)
    assert not len(mbrl.Dynamics(ROOM).fit([room(0), episode]).fitted.outliers)


def test_the_report_judges_the_other_states_given_the_context(tmp_path):
    report = mbrl.report_model(ROOM, [room(0), room(1)], room(2), progress=False)
    assert report.trusted and report.horizon == report.table.steps.max()
    assert set(report.table.state) == {"inside"} and report.table.model.max() < 0.1
    assert "outside" not in str(report)
    report.plot(tmp_path / "report.png")
