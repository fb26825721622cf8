"""The exported C, compiled by the system's compiler, against the policy in Python."""

import ctypes
import dataclasses
import re
import subprocess

import casadi
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

import mbrl
from controllers import PILCO, PolicyAdjustment, export_c, load
from controllers.adjustment.policy import AdjustedPolicy
from controllers.cli.app import app
from mbrl.policies.classic import ClassicNetwork
from mbrl.policies.decoded import DecodedPolicy
from mbrl.policies.mission import Mission, Stage
from mbrl.policies.setpoints import SetPoints
from mbrl.symbolic.c_code import c_name
from mbrl.system.decoding import Decoding, Dependents
from tests.mpc.plants import COST, sled_model

SPEC = mbrl.SystemSpec(
    ["x", "v", "theta", "spin"],
    {"force": (-1.0, 3.0), "torque": (0.1, 0.7)},
    0.05,
    angles=["theta"],
    velocities={"x": "v", "theta": "spin"},
    state_limits={"x": (-2.0, np.inf), "theta": (0.5, 6.0)},
    safe_action=[0.25, 0.5],
)
STRICT = ["cc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wdouble-promotion", "-Werror"]
REASONS = ["", "NaN", "outside its limits", "non-finite"]


class Compiled:
    """NAME.c behind a policy's methods."""

    def __init__(self, source):
        library, header = source.with_suffix(".so"), source.with_suffix(".h").read_text()
        subprocess.run(
            [*STRICT, "-shared", "-fPIC", "-I", source.parent, source, "-o", library, "-lm"],
            check=True,
        )
        self._library, self._name = ctypes.CDLL(library), source.stem
        real, size = re.search(r"(\w+) values\[(\d+)]", header).groups()
        self._type = {"float": np.float32, "double": np.float64}[real]
        self._memory = np.full(int(size), np.nan, self._type)
        self._actions = int(re.search(r"_ACTIONS (\d+)", header)[1])

    def call(self, function, *values):
        """An `int` is passed as it is, and all else as an array."""
        values = [x if type(x) is int else np.ascontiguousarray(x, self._type) for x in values]
        pointers = (getattr(x, "ctypes", x) for x in (self._memory, *values))
        return getattr(self._library, f"{self._name}_{function}")(*pointers)

    def __call__(self, observation):
        action = np.empty(self._actions, self._type)
        return self.call("step", observation, action), action


@pytest.fixture
def build(tmp_path):
    def build(policy, **options):
        export_c(policy, tmp_path / "pilot.c", **options)
        return Compiled(tmp_path / "pilot.c")

    return build


def network_policy(kind="rbf", memory=None, spec=SPEC, **options):
    rng, memory = np.random.default_rng(0), mbrl.Memory(spec, **(memory or {}))
    f, m = memory.space.feature_size + len(options.get("setpoints", ())), spec.n_actions

    def random(*shapes):
        return [torch.tensor(0.3 * rng.standard_normal(shape)) for shape in shapes]

    def users():
        layers = torch.nn.Linear(f, 5), torch.nn.Tanh(), torch.nn.Linear(5, m)
        module = torch.nn.Sequential(*layers).double()
        torch.nn.utils.vector_to_parameters(*random(5 * (f + 1 + m) + m), module.parameters())
        return module

    network = {
        "rbf": lambda: mbrl.RBFNetwork(*random((6, f), (6, m), (6, m, f), f, (6, f))),
        "linear": lambda: mbrl.LinearNetwork(*random((m, f), m)),
        "classic": lambda: ClassicNetwork(*random((6, f), f, (m, 6), (m, f), m)),
        "user's": users,
    }[kind]()
    origin, scale = rng.normal(size=memory.size), rng.uniform(3, 9, memory.size)
    return mbrl.NetworkPolicy(memory, network, origin, scale, **options)


def readings(width, count=150):
    """With runs of NaN of every short length, infinities, and whole turns."""
    rng = np.random.default_rng(1)
    rows = 3 * rng.standard_normal((count, width))
    for start, length in [(0, 1), (20, 1), (30, 2), (40, 3), (50, 7), (58, 1)]:
        rows[start : start + length, start % width] = np.nan
    rows[[70, 80, 81], [0, -1, 1]] = np.inf, -np.inf, np.inf
    return rows


def assert_same(compiled, policy, rows, tolerance=1e-10):
    """Returns the codes that were seen."""
    codes, limits = set(), policy.actuators
    for run in (rows, rows[10:20]):
        policy.reset()
        compiled.call("reset")
        for t, row in enumerate(run):
            code, action = compiled(row)
            with np.errstate(invalid="ignore"):
                assert action == pytest.approx(policy(row), abs=tolerance)
            assert ((limits.low <= action) & (action <= limits.high)).all()
            assert bool(code) != policy.status.ok
            assert REASONS[code] in policy.status.reason
            codes.add(code)
            if t % 7 == 3:
                policy.applied(limits.low)
                compiled.call("applied", limits.low)
    return codes


@pytest.mark.parametrize("kind", ["rbf", "linear", "classic", "user's"])
def test_every_network_gives_pythons_actions(build, kind):
    policy = network_policy(kind)
    assert assert_same(build(policy), policy, readings(4)) == {0, 1, 2}


@pytest.mark.parametrize(
    "memory",
    [
        {"actions": 3},
        {"changes": 2, "actions": 1},
        {"derived": ["v", "spin"]},
        {"derived": ["spin"], "changes": 2, "actions": 2},
    ],
)
def test_memory_and_derived_velocities_are_pythons_through_lost_readings(build, memory):
    policy = network_policy(memory=memory)
    assert_same(build(policy), policy, readings(4 - len(memory.get("derived", ()))))


def test_in_float_nothing_is_double_and_the_limits_hold_exactly(build, tmp_path):
    actions = {"force": (-0.1, 0.3), "torque": (0.7, 0.9)}  # the nearest floats lie outside
    spec = dataclasses.replace(SPEC, actions=actions, safe_action=[0.3, 0.7])
    policy = network_policy(memory={"derived": ["spin"], "actions": 1}, spec=spec)
    assert assert_same(build(policy, precision="float"), policy, readings(3), 1e-4) == {0, 1, 2}
    assert "double" not in (tmp_path / "pilot.c").read_text()
    used = subprocess.check_output(["nm", "-Du", tmp_path / "pilot.so"], text=True)
    assert all(name.endswith("f") for name in re.findall(r" U ([a-z]\w*)", used))


def test_a_goal_moves_within_its_range(build):
    setpoints = SetPoints({"x": (-1.0, 3.0), "theta": (2.0, 4.0)}, np.eye(4)[[0, 2]])
    policy, state = network_policy(setpoints=setpoints), [0.1, 0.2, 3.0, 0.4]
    policy.set_goal({"x": 2.5})
    assert_same(compiled := build(policy), policy, readings(4))
    policy.set_goal({"x": -1.0, "theta": 3.5})
    for goal, accepted in [([-1.0, 3.5], 1), ([0.0, 4.1], 0), ([np.nan, 3.0], 0)]:
        assert compiled.call("set_goal", goal) == accepted
        assert compiled(state)[1] == pytest.approx(policy(state), abs=1e-12)


def test_sines_and_cosines_are_decoded(build):
    raw = mbrl.SystemSpec(list("abcde"), SPEC.actions, SPEC.dt, safe_action=SPEC.safe_action)
    decoding = Decoding(raw, SPEC, np.array([2, 3, 1, 4]), np.array([-1, -1, 0, -1]))
    policy = DecodedPolicy(decoding, network_policy(memory={"changes": 1}))
    assert_same(build(policy), policy, readings(5))


def test_a_hidden_context_is_decoded_and_actions_are_held(build):
    raw = mbrl.SystemSpec(list("abcde"), SPEC.actions, SPEC.dt, safe_action=SPEC.safe_action)
    slopes, harmonics = np.eye(4)[:, [1, 0]], np.eye(4)[:, [2]]
    dependents = Dependents(np.array([3, 0]), np.ones(2), slopes, harmonics, np.ones((2, 2)))
    decoding = Decoding(raw, SPEC, np.array([2, 3, 1, 4]), np.full(4, -1), dependents, repeat=3)
    shift = np.outer([0, 1, 0, 0, 0, 0], [0.5, 0, 0.2, 0, 0, 0])
    policy = DecodedPolicy(decoding, network_policy(memory={"actions": 1}, shift=shift))
    assert_same(build(policy), policy, readings(5))


def adjusted(source):
    """To a target whose first motor is weaker, from episodes on a plant that any policy keeps."""
    rng, spec = np.random.default_rng(0), dataclasses.replace(SPEC, state_limits={})

    def episode(policy, gain):
        getattr(policy, "reset", lambda: None)()
        states, actions = [np.array([0.0, 1, 3, 1])], []
        for _ in range(30):
            actions.append(policy(states[-1]))
            speeds = 0.9 * states[-1][1::2] + 0.3 * actions[-1] * [gain, 1]
            states.append(np.c_[states[-1][::2] + spec.dt * speeds, speeds].ravel())
        return mbrl.Episode(states + rng.normal(0, 1e-3, (31, 4)), actions)

    learner = PolicyAdjustment(spec, source, [episode(source, 1.0)])
    learner.add(episode(learner.explorer, 0.6))
    learner.improve()
    return learner.policy, learner.episodes[0].observations


def test_an_adjusted_policy_is_exported_with_its_sources_memory_and_limits(build):
    policy, visited = adjusted(network_policy(memory={"actions": 1, "changes": 1}))
    assert isinstance(policy, AdjustedPolicy)
    assert policy.correction is not None
    assert assert_same(build(policy), policy, np.vstack([visited, readings(4)]), 1e-8) == {0, 1, 2}


@pytest.mark.filterwarnings("error:The policy is saved")
def test_an_adjusted_mission_is_saved_and_exported_with_its_stages(build, tmp_path):
    behaviour = mbrl.Behaviour(mbrl.QuadraticCost(SPEC, {"x": 0.0}), 0.5)
    stages = [Stage(kind, behaviour, network_policy(kind)) for kind in ("rbf", "linear")]
    policy, visited = adjusted(Mission(mbrl.Memory(SPEC), stages))
    policy.save(tmp_path / "policy.mbrl")
    assert_same(build(load(tmp_path / "policy.mbrl")), policy, visited, 1e-8)
    policy.reset()
    for state in visited[:12]:
        policy(state)
    assert policy.source.policy.stage.name == "linear"


def test_an_overflow_gives_the_safe_action(build):
    compiled = build(network_policy(memory={"derived": ["v"]}))
    compiled.call("reset")
    compiled([0.0, 3.0, 0.0])
    code, action = compiled([1e308, 3.0, 0.0])
    assert (code, action.tolist()) == (3, [0.25, 0.5])


def test_an_unknown_safe_action_must_be_given(build):
    policy = network_policy(spec=dataclasses.replace(SPEC, safe_action=None))
    with pytest.raises(mbrl.InputError, match="no safe action is known"):
        build(policy)
    compiled = build(policy, safe_action={"force": 0, "torque": 0.1})
    compiled.call("reset")
    assert compiled([np.nan] * 4)[1].tolist() == [0, 0.1]


def test_two_policies_with_odd_names_link_into_one_program(tmp_path):
    names = ["*/ x /*", 'θ "{n}"\n#error ??/', "back\\"]
    spec = mbrl.SystemSpec(names[:2], {names[2]: (-1, 1)}, 0.1)
    policies = {"left": network_policy("linear", spec=spec), "right": network_policy(spec=spec)}
    calls = ""
    for name, policy in policies.items():
        export_c(policy, tmp_path / f"{name}.c")
        calls += f"{{ {name}_memory m; {name}_reset(&m); {name}_step(&m, x, x); }}"
    includes = '#include <stdio.h>\n#include "left.h"\n#include "right.h"\n'
    main = f'int main(void) {{ double x[] = {{1, 2}}; {calls} printf("%.17g", x[0]); }}\n'
    (tmp_path / "main.c").write_text(includes + main)
    subprocess.run([*STRICT, "-O2", "main.c", "left.c", "right.c", "-lm"], cwd=tmp_path, check=True)
    expected = policies["right"]([policies["left"]([1, 2])[0], 2])
    assert float(subprocess.check_output(tmp_path / "a.out")) == pytest.approx(expected[0])
    careless = subprocess.run(["cc", "-c", "-ffast-math", "left.c"], cwd=tmp_path, stderr=-1)
    assert b"checks for NaN" in careless.stderr


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (sled_model, "Dynamics can't be exported"),
        (lambda: mbrl.Explorer(network_policy(), 0.1, 0), "Explorer can't be exported"),
        (lambda: PILCO(COST.spec, COST), "no policy to export yet"),
        (lambda: adjusted(lambda x: np.array([np.sin(9 * x[0]), 0.3]))[0], "built_in"),
    ],
)
def test_what_cannot_be_exported_is_named_and_nothing_is_written(tmp_path, make, words):
    with pytest.raises(mbrl.InputError, match=words):
        export_c(make(), tmp_path / "pilot.c")
    assert not list(tmp_path.iterdir())


def test_the_command_names_the_files_and_overwrites_only_by_force(tmp_path):
    (policy := network_policy()).save(saved := tmp_path / "2nd try.mbrl")

    def export(*options):
        return CliRunner().invoke(app, ["export", str(saved), *options])

    assert "policy_2nd_try.h" in export().output
    assert_same(Compiled(tmp_path / "policy_2nd_try.c"), policy, readings(4))
    assert "--force" in str(export().exception)
    assert export("--force", "--safe-action", "0", "--safe-action", "0.2").exit_code == 0
    assert "safe action: 0.0, 0.2" in (tmp_path / "policy_2nd_try.h").read_text()
    assert export("--force", "--float").exit_code == 0
    assert "float observation[4]" in (tmp_path / "policy_2nd_try.h").read_text()
    assert "such as a_b.c" in str(export("--out", str(tmp_path / "a-b.c")).exception)


@pytest.mark.parametrize(
    ("saved", "name"),
    [
        ("learner (1)", "learner_1"),
        ("_best", "best"),
        ("math", "policy_math"),
        ("摆", "policy"),
        ("jac", "jac"),  # a word that CasADi reserves
        ("casadi", "casadi"),
    ],
)
def test_any_saved_file_gets_a_name_that_compiles(tmp_path, saved, name):
    (policy := network_policy("linear")).save(path := tmp_path / f"{saved}.mbrl")
    assert CliRunner().invoke(app, ["export", str(path)]).exit_code == 0
    assert_same(Compiled(tmp_path / f"{name}.c"), policy, readings(4))


@pytest.mark.parametrize("name", ["math", "Stdio", "features", "a__b", "best_"])
def test_a_name_that_cannot_work_is_refused_with_one_that_does(tmp_path, name):
    with pytest.raises(mbrl.InputError, match=f"such as {c_name(name)}.c"):
        export_c(network_policy(), tmp_path / f"{name}.c")
    assert not list(tmp_path.iterdir())


@given(st.text() | st.text("_a1 "))
def test_a_suggested_name_is_valid_and_accepted(text):
    name = c_name(text)
    assert casadi.Function.check_name(f"{name}_law")
    assert c_name(name) == name
