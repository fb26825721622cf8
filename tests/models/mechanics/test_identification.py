import numpy as np
import pytest
import torch

import mbrl
from mbrl.models.compiled.linearise import MeanStep
from tests.models.mechanics.rough import BOB, CART, ROD, SPEC, crane, identified, noise

TRUTH = {
    "x: inertia": CART["mass"] + BOB,
    "theta: inertia": BOB * ROD**2,
    "x and theta: coupled inertia, swing with theta": BOB * ROD,
    "gravity torque on theta": BOB * 9.81 * ROD,
    "x: viscous friction": CART["viscous"],
    "x: dry friction": CART["dry"],
    "force: dead zone": CART["dead_zone"],
    "force: lag [s]": CART["lag"],
}


@pytest.mark.parametrize("seed", range(4))
def test_masses_friction_and_delay_come_back_from_encoders_inside_their_intervals(seed):
    model = identified(seed)
    found = model.mechanism.parameters(SPEC)
    assert model.delay == CART["delay"]
    for name, truth in TRUTH.items():
        assert found[name].value == pytest.approx(truth, rel=0.1), name
        assert abs(found[name].value - truth) < 3 * found[name].sd < 0.3 * truth, name
    assert "force: saturation" not in found


def test_saturation_is_found():
    found = identified(saturation=4.0).mechanism.parameters(SPEC)
    assert found["force: saturation"].value == pytest.approx(4, rel=0.05)


def test_it_predicts_a_second_ahead_as_the_encoders_would_read():
    episode = crane(9)[0].completed(SPEC)
    past = mbrl.Episode(episode.observations[:201], episode.actions[:200], derived=episode.derived)
    errors = identified().simulate(past, episode.actions[200:300]) - episode.observations[201:301]
    assert (errors.std(0) < 0.05 * episode.observations.std(0)).all()


def test_the_residual_learns_a_force_that_the_equations_lack():
    episodes, test = [crane(seed, cogging=1.5)[0] for seed in range(3)], crane(9, cogging=1.5)[0]
    both, alone = mbrl.Dynamics(SPEC).fit(episodes), mbrl.RigidBody(SPEC).fit(episodes)
    assert both.mechanism is not None and both.core.residual is not None
    assert identified().core.residual is None

    def error(model):
        past = mbrl.Episode(test.observations[:101], test.actions[:100])
        return abs(
            model.simulate(past, test.actions[100:200])[:, 0] - test.observations[101:201, 0]
        ).mean()

    assert error(both) < 0.5 * error(alone)
    assert_compiled_as_torch(both)
    assert_compiled_as_torch(both.for_control())


def assert_compiled_as_torch(model):
    step, rng = model.transition(), np.random.default_rng(0)
    states = model.fitted.origin + model.fitted.scale * rng.standard_normal((5, model.memory.size))
    actions = rng.uniform(-8, 8, (5, 1))
    after, jacobians = MeanStep(step).linearise(states, actions)
    for row, own, slopes in zip(
        torch.tensor(np.c_[states, actions]), after, jacobians, strict=True
    ):
        assert own == pytest.approx(step(row[:-1], row[-1:]).numpy(), abs=1e-9)
        exact = torch.autograd.functional.jacobian(lambda z: step(z[:-1], z[-1:]), row)
        assert slopes == pytest.approx(exact.numpy(), abs=1e-4)


def test_the_compiled_step_and_its_jacobian_are_those_of_torch():
    assert_compiled_as_torch(identified())
    assert_compiled_as_torch(identified(saturation=4.0).for_control())


def test_a_chain_of_three_links_is_identified():
    """Point masses on rods, by Newton's equations in absolute angles. The encoders are relative."""
    masses, h, reach = np.array([1.0, 0.7, 0.4]), 1e-3, np.array([6.0, 3.0, 1.0])
    carried = masses[::-1].cumsum()[::-1]
    shared, relative = np.minimum.outer(carried, carried) * 0.3**2, np.eye(3) - np.eye(3, k=-1)

    def record(seed):
        angles, rates, seen, sent = (
            np.zeros(3),
            np.zeros(3),
            [np.zeros(3)],
            reach * noise(seed, 500, 3),
        )
        for torques in sent:
            for _ in range(10):
                gaps = angles[:, None] - angles
                forces = relative.T @ (torques - 0.1 * relative @ rates)
                forces -= shared * np.sin(gaps) @ rates**2 + carried * 0.3 * 9.81 * np.sin(angles)
                pushes = np.linalg.solve(shared * np.cos(gaps), forces)
                angles, rates = angles + h * (rates + h * pushes / 2), rates + h * pushes
            seen.append(relative @ angles)
        return mbrl.Episode(np.round(seen, 3), sent)

    rates = {f"q{i}": f"v{i}" for i in range(3)}
    motors = {f"u{i}": (-most, most) for i, most in enumerate(reach)}
    spec = mbrl.SystemSpec([*rates, *rates.values()], motors, 0.01, list(rates), rates)
    model, test = mbrl.RigidBody(spec).fit(record(0)), record(1)
    past = mbrl.Episode(test.observations[:101], test.actions[:100])
    errors = model.simulate(past, test.actions[100:150])[:, :3] - test.observations[101:151]
    assert (abs(errors).max(0) < 0.1 * test.observations.std(0)).all()
    gravity = model.mechanism.parameters(spec)["gravity torque on q0 + q1 + q2"]
    assert gravity.value == pytest.approx(0.4 * 0.3 * 9.81, rel=0.1)
