"""MPC and the safety filter in C, against Python's on the same observations."""

import dataclasses
import subprocess

import gymnasium as gym
import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import mbrl
from controllers import MPC, SafetyFilter, export_c
from controllers.mpc.learner import ExploringMPC
from mbrl.policies.light import Code
from mbrl.symbolic.registers import Caution
from tests.mpc.plants import (
    COST,
    SLED,
    drive,
    pendulum,
    pendulum_episodes,
    sled_episode,
    sled_model,
)
from tests.symbolic.rough import rough_cart_pole, rough_model
from tests.symbolic.test_c_code import STRICT, Compiled

LIMITS = {"state_limits": {"x": (-1.5, 1.5), "v": (-1.0, 1.0)}, "rate_limits": {"force": 0.4}}


class Pair:
    """Sends the C's actions, and notes how far Python's are from them."""

    def __init__(self, python, folder):
        export_c(python, folder / "pilot.c")
        self.python, self.c, self.source = python, Compiled(folder / "pilot.c"), folder / "pilot.c"
        self.reset()

    def reset(self):
        self.python.reset()
        self.c.call("reset")
        self.gaps, self.codes, self.warnings, self.fine = [], [], [], []

    def __call__(self, observation):
        code, action = self.c(observation)
        self.gaps.append(abs(self.python(observation) - action).max())
        self.python.applied(action)
        self.codes.append(code)
        self.fine.append(self.python.status.ok)
        self.warnings.append(self.c.call("warnings"))
        return action


@pytest.fixture(scope="module")
def limited(tmp_path_factory):
    mpc = MPC(sled_model(0.01), COST, **LIMITS)
    mpc.set_reference({"x": np.linspace(0, 3, 40)})  # it ends beyond the limit, and the window
    return Pair(mpc, tmp_path_factory.mktemp("c"))


def test_limits_margins_rates_a_reference_and_a_load_give_pythons_actions(limited):
    states, actions, _ = drive(limited, [0, 0], 70, noise=0.01, load=0.5)
    assert max(limited.gaps) < 0.03
    assert 1.4 < states[:, 0].max() < 1.5
    assert abs(np.diff(actions, axis=0)).max() <= 0.4
    assert not any(limited.codes)
    assert [not warning for warning in limited.warnings] == limited.fine


def test_goals_and_references_are_set_from_c(limited):
    limited.reset()
    python, c, series = limited.python, limited.c, 0.3 * np.sin(np.arange(60) / 5)
    old, clock = python.reference, iter(range(100))
    assert not c.call("set_goal", [np.nan])

    def policy(state):
        if (t := next(clock)) == 0:
            python.set_goal({"x": -0.5})
            assert c.call("set_goal", [-0.5])
        if t == 20:
            python.set_reference({"x": series})
        if t >= 20:
            assert c.call("set_reference", series[t - 20 :], 80 - t)
        return limited(state)

    drive(policy, [0, 0], 50)
    python.set_goal(COST.goal)
    python.set_reference(old)
    assert max(limited.gaps) < 0.03


def test_each_trouble_has_its_code_or_warning(limited):
    limited.reset()
    rows = [[0, 0], [1e200, 0], [0, 0], [np.nan, 0], [1e200, 0], [0, 0], [1.6, 0]]
    with np.errstate(all="ignore"):
        actions = np.ravel([limited(np.array(row, float)) for row in rows])
    assert limited.codes == [0, 0, 0, Code.BAD_OBSERVATION, Code.BAD_ACTION, 0, 0]
    assert limited.warnings[1] == Caution.LEAVING_LIMITS | Caution.SOLVE_FAILED
    assert limited.warnings[-1] == Caution.LEAVING_LIMITS
    assert actions[3] == actions[4] == 0 > actions[-1] - actions[-2]  # it steers back
    assert max(limited.gaps[:5]) < 0.03


def test_any_input_keeps_the_limits_under_the_sanitisers(limited):
    main = limited.source.with_name("main.c")
    main.write_text("""
        #include <math.h>
        #include <stdlib.h>
        #include "pilot.h"
        static double any(void) {
          const double odd[] = {NAN, INFINITY, -1e308, 1e-310, 3e5, -40};
          return rand() % 6 ? rand() * 4.0 / RAND_MAX - 2 : odd[rand() % 6];
        }
        int main(void) {
          pilot_memory *memory = malloc(sizeof *memory);
          int planned = 0;
          pilot_reset(memory);
          for (int t = 0; t < 100; t++) {
            double x[] = {any(), any()}, u = any();
            if (t % 5 == 0) pilot_set_goal(memory, &u);
            if (t % 7 == 0) pilot_applied(memory, &u);
            int code = pilot_step(memory, x, &u);
            if (!(fabs(u) <= 5) || (code && u != 0)) return 1;
            planned += t >= 50 && !code;
          }
          free(memory);
          return planned < 20;
        }
        """)
    flags = "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"
    subprocess.run([*STRICT, *flags, main, limited.source, "-lm"], cwd=main.parent, check=True)
    subprocess.run(main.with_name("a.out"), check=True)


def test_the_filter_guards_a_c_controller_and_brakes_where_its_model_is_wrong(tmp_path):
    spec, model = SLED, sled_model(0.01)
    settings = {"state_limits": {"x": (-1.5, 1.5)}, "offset_free": False}
    pair = Pair(SafetyFilter(mbrl.FunctionPolicy(spec), model, **settings), tmp_path)
    pair.python = SafetyFilter(lambda _: [3.0], model, **settings)
    for load, furthest in [(0.0, 1.5), (2.5, 1.2)]:  # the brake leaves a wider margin
        pair.reset()
        pair.c.call("propose", [3.0])
        states, actions, _ = drive(pair.__call__, [0, 0], 40, noise=0.01, load=load)
        assert actions[0] == 3
        assert furthest - 0.2 < states[:, 0].max() < furthest
        assert max(pair.gaps) < 0.1
    pair.c.call("propose", [np.nan])
    assert pair.c([0, 0])[0] == Code.BAD_ACTION


def test_a_timed_cost_of_ones_own_and_a_forecast_work_in_held_stages(tmp_path):
    spec = mbrl.SystemSpec(["room", "outside"], {"heat": (-1, 1)}, 1.0, context=["outside"])
    rng, outside, room = np.random.default_rng(0), np.sin(np.arange(201) / 4), [0.0]
    for heat, weather in zip(heats := rng.uniform(-1, 1, (200, 1)), outside, strict=False):
        room.append(0.8 * room[-1] + 0.2 * weather + 0.3 * heat[0])
    model = mbrl.Dynamics(spec, mbrl.LinearRegressor(), mbrl.Memory(spec))
    model.fit(mbrl.Episode(np.c_[room, outside], heats))

    def cost(x, u, time):
        return (x[..., 0] - time / 40) ** 2 + 0.3 * u[..., 0] ** 2

    (mpc := MPC(model, cost, 8, stride=2, planner="sqp")).set_forecast({"outside": outside})
    pair, room = Pair(mpc, tmp_path), 0.0
    for weather in outside[:25]:
        room = 0.8 * room + 0.2 * weather + 0.3 * pair([room, weather])[0]
    assert max(pair.gaps) < 1e-3


def test_a_body_follows_an_attitude_within_a_tilt(tmp_path):
    body = mbrl.FreeBody(("qw", "qx", "qy", "qz"), ("p", "q", "r"))
    spec = mbrl.SystemSpec(body.names, dict.fromkeys("abc", (-1, 1)), 0.1, body=body)

    def fly(policy, steps):
        turn, spin, states, actions = Rotation.identity(), np.zeros(3), [], []
        for t in range(steps + 1):
            states.append(np.r_[(-1) ** t * turn.as_quat(scalar_first=True), spin])
            actions.append(policy(states[-1]))
            change = 0.2 * (actions[-1] - spin)
            turn, spin = turn * Rotation.from_rotvec(0.1 * (spin + change / 2)), spin + change
        return mbrl.Episode(states, actions[:-1])

    rng = np.random.default_rng(0)
    model = mbrl.Dynamics(spec)
    model.fit(fly(lambda x: np.clip(rng.uniform(-1, 1, 3) - 4 * x[0] * x[1:4], -1, 1), 150))
    weights = {"attitude": 1.0, "heading": 1.0, "p": 0.02, "a": 0.01, "b": 0.01, "c": 0.01}
    cost = mbrl.QuadraticCost(spec, {"heading": 0.2}, weights)
    mpc = MPC(model, cost, 8, planner="sqp", state_limits={"tilt": (0, 0.3)})
    rolled = Rotation.from_euler("x", np.linspace(0, 0.5, 20)[:, None])
    mpc.set_reference({"attitude": rolled.as_quat(scalar_first=True)})
    tilts = spec.outputs["tilt"].function(fly(pair := Pair(mpc, tmp_path), 30).observations)
    assert 0.2 < tilts.max() < 0.3
    assert np.median(pair.gaps) < 0.01


def test_a_gp_swings_up_from_its_stored_plan(tmp_path):
    env, returns = gym.make("mbrl/PendulumSwingUp-v0"), []
    pair = Pair(MPC(pendulum()[1], env.unwrapped.cost), tmp_path)
    for policy in (pair.python, lambda x: pair.c(x)[1]):
        returns.append(mbrl.run_episode(env, policy, seed=0).rewards.sum())
    assert returns[1] == pytest.approx(returns[0], rel=0.02)


def with_an_ensemble():
    return mbrl.Dynamics(SLED, mbrl.Ensemble(2, 8, 1, steps=200), mbrl.Memory(SLED)).fit(
        sled_episode()
    )


def with_a_residual():
    """The pendulum's equations, and a GP of a torque that they lack."""
    model = mbrl.RigidBody(pendulum()[1].spec).fit(pendulum_episodes())
    inputs = torch.tensor(np.random.default_rng(0).uniform(-1, 1, (12, 4)))
    residual = mbrl.GaussianProcess(10).fit(inputs, 0.05 + 0.02 * inputs[:, :1].sin())
    model._core = dataclasses.replace(model.core, residual=residual)
    return model


@pytest.mark.parametrize("make", [with_an_ensemble, with_a_residual])
def test_the_mean_and_the_margins_of_other_models_give_pythons_actions(tmp_path, make):
    model = make()
    position, speed = model.spec.states
    cost = mbrl.QuadraticCost(model.spec, {position: 0.5}, {position: 1.0, speed: 0.01})
    mpc = MPC(model, cost, 6, planner="sqp", state_limits={position: (-1, 0.4)})
    pair, state = Pair(mpc, tmp_path), model.memory.at_rest(np.zeros(2))
    for _ in range(25):
        state[:2] = model.step(state, pair(state[:2])).mean
    assert 0.1 < state[0] < 0.4
    assert max(pair.gaps) < 0.01


def test_a_mechanism_balances_a_rough_rig_through_its_filter(tmp_path):
    env, model = rough_cart_pole(), rough_model()
    weights = {"x": 10.0, "x_dot": 0.1, "theta": 10.0, "theta_dot": 0.1, "force": 0.01}
    cost = mbrl.QuadraticCost(model.spec, {"x": 0.1, "theta": np.pi}, weights)
    pair = Pair(MPC(model, cost, 50, planner="sqp"), tmp_path)
    totals = []
    for policy in (pair.python, lambda x: pair.c(x)[1]):
        (seen, _), total = env.reset(seed=0, options={"state": [0, 0, np.pi + 0.05, 0]}), 0.0
        for t in range(150):
            seen, _, _, _, info = env.step(policy(seen + (np.nan if t == 70 else 0)))
            assert abs(info["state"][2] - np.pi) < 0.15
            total += cost(info["state"])
        totals.append(total)
    assert totals[1] < 1.3 * totals[0]  # stiction makes both hunt, each in its own way


@pytest.mark.parametrize(
    ("make", "precision", "words"),
    [
        (lambda m: MPC(m, COST, planner="sampling"), "double", "sampling"),
        (lambda m: MPC(m, lambda x, u: (x[..., 0] > 0).double()), "double", "no slope"),
        (lambda m: MPC(m, lambda x, u: torch.lgamma(x[..., 0] + 9)), "double", "lgamma"),
        (lambda m: ExploringMPC(m, COST), "double", "learns as it goes"),
        (lambda m: SafetyFilter(np.tanh, m, **LIMITS), "double", "Python function"),
        (lambda m: MPC(m, COST), "float", "in float"),
    ],
)
def test_what_cannot_be_exported_is_named(tmp_path, make, precision, words):
    with pytest.raises(mbrl.InputError, match=words):
        export_c(make(sled_model()), tmp_path / "pilot.c", precision=precision)
    assert not list(tmp_path.iterdir())
