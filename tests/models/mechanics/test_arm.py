import dataclasses

import gymnasium as gym
import numpy as np
import pytest
import torch

import controllers
import mbrl
from mbrl.core.simd import WIDTH, to_blocks
from mbrl.envs.bullet.robot import Robot
from mbrl.envs.bullet.world import World
from mbrl.models.compiled.packing import can_pack
from mbrl.models.mechanics.arm.proposal import bare_arm
from mbrl.models.mechanics.equations import imbalance
from mbrl.models.mechanics.mechanism import Mechanism
from mbrl.models.open_loop import open_loop
from mbrl.symbolic import dynamics_function
from tests.arms import ELBOW, HOME, JOINTS, Elbow, elbow, joint, link, skewed, spec_for, written

MOVING = ["j1", "j2", "j4", "j6", "j7"]


def bare(path, positions=MOVING, **keywords):
    spec = spec_for(positions, urdf=path, **keywords)
    return spec, *bare_arm(spec, np.ones(spec.n_states), np.arange(len(positions)))


def torques(form, coefficients, states, pushes):
    out = np.empty((1, *pushes.shape, WIDTH))
    imbalance(form, to_blocks(coefficients[None]), np.c_[states, 0 * pushes], pushes, out)
    return out[0, ..., 0]


@pytest.mark.parametrize("seed", range(3))
def test_the_dynamics_are_pybullets_on_a_branched_tree_with_skewed_and_fixed_joints(seed):
    world, rng, path = World(), np.random.default_rng(seed), written(skewed(seed))
    world.setGravity(0, 0, -9.81)
    robot, (q, v, expected), a = Robot(world, str(path)), rng.uniform(-2, 2, (3, 8, 5)), []
    robot.joints = [
        j for j in robot.joints if world.getJointInfo(robot.body, j)[1].decode() in MOVING
    ]
    robot.set_friction(0, 0)
    for place, speed, torque in zip(q, v, expected, strict=True):
        robot.place(place, speed)
        robot.drive(torque, 1e-3, 1)  # one step of Euler's method shows the acceleration
        a.append((robot.read()[1] - speed) / 1e-3)
    a = np.array(a)

    # Neither the order of the states nor the frame of the inertia tensors may matter.
    states = [*rng.permutation([*MOVING, *(f"{name} speed" for name in MOVING)])]
    path = written(skewed(seed, in_link_frame=True))
    spec, form, coefficients = bare(path, MOVING[::-1], states=[*map(str, states)])
    x = np.empty((8, 10))
    x[:, spec.index(MOVING)], x[:, spec.index(f"{name} speed" for name in MOVING)] = q, v
    assert abs(torques(form, coefficients, x, a) - expected).max() < 1e-8
    own = torch.tensor(coefficients)
    rates, inertia = form.terms.forces(form, own)(torch.tensor(x), torch.tensor(expected))
    assert abs(torch.linalg.solve(inertia, rates[:, form.velocities]).numpy() - a).max() < 1e-8


def test_the_compiled_step_is_torchs_with_every_term_in_use():
    names = [*MOVING, *(f"{name} speed" for name in MOVING), "wind"]
    _, form, coefficients = bare(written(skewed(0)), states=names, context=["wind"])
    rng, places = np.random.default_rng(0), form.terms.places(form)
    sets = coefficients + rng.uniform(0, 0.1, (3, len(coefficients)))
    sets[:, places.motors[-1, 1]], sets[0, places.shared[0]] = 50, -1  # stiff, and impossible
    mechanism = Mechanism(form._replace(substeps=2), sets)
    x, outputs, commands = (rng.normal(size=(3, size)) for size in (11, 5, 5))
    mean, _ = mechanism.actuate(torch.tensor(outputs), torch.tensor(commands))
    expected = mechanism.integrate(torch.tensor(x), mean).numpy()
    found = mechanism.run(np.c_[x, outputs], commands[:, None])[:, :11]
    assert np.allclose(found, expected, rtol=0, atol=1e-9)
    assert (found[:, 10] == x[:, 10]).all()


def test_a_robot_that_compensates_its_links_needs_no_torque_to_stand():
    _, form, coefficients = bare(written(skewed(1)))
    coefficients[form.terms.places(form).gravity] = 9.81
    poses = np.random.default_rng(0).normal(size=(4, 5))
    assert abs(torques(form, coefficients, np.c_[poses, 0 * poses], 0 * poses)).max() < 1e-10


def found(model):
    return {name: term.value for name, term in model.mechanism.parameters(model.spec).items()}


def far_error(model, plant):
    """Over ten steps of large moves, as a share of what the joints moved."""
    episode = plant.wiggle(60, 0.9, seed=1)
    start = mbrl.Episode(episode.observations[:41], episode.actions[:40])
    before, after = episode.observations[[40, 50], :3]
    guess = model.simulate(start, episode.actions[40:50])[-1, :3]
    return np.linalg.norm(guess - after) / np.linalg.norm(after - before)


def test_small_moves_show_the_payload_the_friction_and_the_delay():
    plant, _, model = elbow()
    terms = found(model)
    assert (model.form, model.delay, terms["gravity"]) == ("mechanism", 1, 9.81)
    assert "compensated gravity" not in terms
    assert terms["payload"] == pytest.approx(0.8, rel=0.15)
    assert terms["lift: viscous friction"] == pytest.approx(0.3, rel=0.3)
    assert far_error(model, plant) < 0.03


@pytest.mark.parametrize(
    ("plant", "columns"), [({"compensated": True}, 3), ({"gain": 0.85}, 6), ({"gain": -12.0}, 6)]
)
def test_it_holds_with_compensated_gravity_positions_alone_and_other_torque_units(plant, columns):
    rig = Elbow(**plant)
    episode = rig.wiggle()
    episode = mbrl.Episode(episode.observations[:, :columns], episode.actions)
    model = mbrl.Dynamics(spec_for(["a", "b", "c"], urdf=written(ELBOW))).fit(episode)
    assert ("compensated gravity" in found(model)) == ("compensated" in plant)
    assert far_error(model, rig) < 0.08


def test_every_draw_is_a_body_that_can_exist():
    posterior = elbow()[2].mechanism
    wild = dataclasses.replace(posterior, root=300 * posterior.wide_root)
    draws, form = wild.draw(32, np.random.default_rng(0)).coefficients, posterior.mean.form
    own, x = torch.tensor(draws), torch.ones(32, 6).double()
    assert torch.linalg.eigvalsh(form.terms.forces(form, own)(x, x[:, :3])[1]).min() > 0


def test_rollouts_without_a_gradient_are_compiled_and_the_same():
    _, episode, model = elbow()
    step, starts = model.draw(3, np.random.default_rng(0)), model.estimate(episode)[:21]
    both = (
        open_loop(advance, starts.reshape(7, 3, -1), episode.actions[:2])
        for advance in (step, lambda s, u: step(s, u))
    )
    assert can_pack(step)
    assert np.allclose(*both, rtol=0, atol=1e-9)


def test_the_saved_model_needs_no_file(tmp_path):
    _, episode, model = elbow()
    model.save(tmp_path / "arm.mbrl")
    loaded = controllers.load(tmp_path / "arm.mbrl")
    assert (loaded.predict_episode(episode).mean == model.predict_episode(episode).mean).all()
    assert loaded.fit(episode).delay == 1
    assert "tool.position" in loaded.spec.outputs


def test_what_the_urdf_cannot_predict_is_named():
    states = [*JOINTS, *(f"{name} speed" for name in JOINTS), "heat"]
    with pytest.raises(mbrl.InputError, match=r"'heat' is no joint's.*context"):
        mbrl.Dynamics(spec_for(JOINTS, states=states), urdf=written(ELBOW))
    with pytest.raises(mbrl.InputError, match="takes no regressor"):
        mbrl.Dynamics(spec_for(JOINTS), mbrl.LinearRegressor(), urdf=written(ELBOW))
    with pytest.raises(mbrl.InputError, match="'bend' moves no mass"):
        mbrl.Dynamics(spec_for(JOINTS), urdf=written(ELBOW.replace("inertial>", "other>")))


def test_a_joint_that_never_moved_keeps_its_inertia_and_gets_the_friction_that_held_it():
    rig = Elbow()
    rig.robot.set_friction([5, 0.1, 0.1], 0.3)
    with pytest.warns(UserWarning, match="pan hardly moved"):
        terms = found(mbrl.Dynamics(spec_for(JOINTS), urdf=written(ELBOW)).fit(rig.wiggle()))
    assert terms["payload"] == pytest.approx(0.8, rel=0.05)
    assert terms.get("pan: rotor inertia", 0) < 0.05
    assert 1 < terms["pan: dry friction"] < 5


def test_a_cart_pole_has_a_slide_and_a_joint_without_a_motor():
    env = gym.make("mbrl/BulletCartPoleSwingUp-v0")
    spec, rng = mbrl.spec_of(env), np.random.default_rng(0)
    first, second = (mbrl.run_episode(env, lambda _: rng.uniform(-8, 8, 1), seed=i) for i in (0, 1))
    rough = (  # the cart and the pole each weigh 0.5 kg, and the pole is 0.5 m long
        link("rail", 1, [1] * 3)
        + link("cart", 0.7, [0.01] * 3)
        + link("pole", 0.4, [0.015, 0.015, 1e-4], (0, 0, -0.35))
        + joint("slide", "prismatic", "rail", "cart", (0, 0, 0), (1, 0, 0))
        + joint("hinge", "continuous", "cart", "pole", (0, 0, 0), (0, -1, 0))
    )
    model = mbrl.Dynamics(spec, urdf=written(f"<robot>{rough}</robot>")).fit(first)
    assert "x: gain of force" in found(model)
    assert model.error(second) < 0.15


def test_the_report_and_the_symbolic_step_serve_it():
    plant, episode, model = elbow()
    report = mbrl.ModelReport(model, [episode], [plant.wiggle(60, 0.5, seed=1)])
    assert "predicts well" in report.verdict[0]
    assert "payload" in str(report.parameters)
    state, action = model.estimate(episode)[50], episode.actions[50]
    after = dynamics_function(model)(state, action).full().ravel()
    assert after[:6] == pytest.approx(model.step(state, action).mean, abs=1e-9)


def test_adjustment_moves_a_controller_to_the_arm_with_a_payload():
    (target, _, model), source = elbow(), Elbow(payload=0, delay=0)

    def hold(state):
        return (
            [20, 40, 15] * (HOME + 0.3 - state[:3])
            - [2, 4, 1] * state[3:]
            + source.weight(state[:3])
        )

    learner = controllers.PolicyAdjustment(model.spec, hold, [source.run(hold, 60)[0]])
    learner.add(target.run(learner.explorer, 60)[0])
    learner.improve()
    before, after = (target.run(p, 60)[0].observations[-1, :3] for p in (hold, learner.policy))
    assert abs(after - HOME - 0.3).max() < 0.2 * abs(before - HOME - 0.3).max()
