"""The light form of a saved policy, against the policy itself."""

import copy
import dataclasses
import json
import pickle
import subprocess
import sys

import casadi
import numpy as np
import pytest
import safetensors.numpy

import mbrl
from controllers import MPC, PILCO, export_c, load
from mbrl.core import parts, storage, tape
from mbrl.policies.light import LightPolicy
from mbrl.policies.setpoints import SetPoints
from tests.mpc.plants import COST, sled_model
from tests.saved.make import FOLDER
from tests.symbolic.rough import rough_model
from tests.symbolic.test_c_code import SPEC, adjusted, network_policy, readings
from tests.symbolic.test_kalman import balancer

GOALS = SetPoints({"x": (-1.0, 3.0), "theta": (2.0, 4.0)}, np.eye(4)[[0, 2]])


@pytest.fixture
def lighten(tmp_path):
    def lighten(policy):
        policy.save(tmp_path / "policy.mbrl")
        return load(tmp_path / "policy.mbrl", light=True)

    return lighten


def assert_alike(light, policy, rows, tolerance=1e-10):
    for run in (rows, rows[10:20]):
        for each in (light, policy):
            each.reset()
        for t, row in enumerate(run):
            with np.errstate(invalid="ignore"):
                assert light(row) == pytest.approx(policy(row), abs=tolerance)
            assert light.status == policy.status
            if t % 7 == 3:
                for each in (light, policy):
                    each.applied(policy.actuators.low)


def test_actions_statuses_and_goals_are_the_policys(lighten):
    memory = {"derived": ["spin"], "changes": 1, "actions": 2}
    policy = network_policy(memory=memory)
    light = lighten(policy)
    for width in (3, 4):
        assert_alike(light, policy, readings(width))
    assert light._full is None

    light = lighten(policy := network_policy(setpoints=GOALS))
    for each in (light, policy):
        each.set_goal({"theta": 3.9})
    with pytest.raises(mbrl.InputError, match="outside the range"):
        light.set_goal({"x": 0.0, "theta": 4.1})
    assert_alike(light, policy, readings(4))
    assert_alike(lighten(light), policy, readings(4))


def test_a_kalman_filter_and_an_adjustment_come_along(lighten):
    model, time = rough_model().for_control(), np.arange(60) / 100
    rows = np.c_[0.1 * time, np.pi + 0.1 * np.sin(5 * time)]
    rows[[20, 40, 41]] = np.nan
    policy = balancer(model.memory, model.estimator)
    assert_alike(lighten(policy), policy, rows, 1e-4)
    policy, visited = adjusted(network_policy(memory={"actions": 1}))
    assert_alike(lighten(policy), policy, np.vstack([visited, readings(4)]), 1e-8)


def test_a_new_process_runs_it_on_a_rig_without_a_heavy_import(tmp_path):
    (policy := network_policy()).save(path := tmp_path / "policy.mbrl")
    script = f"""
import sys, mbrl, controllers
policy, sent = controllers.load({str(path)!r}), []
mbrl.run_on_hardware(
    policy, policy.spec, lambda: [0.1, 0, 3, 0], sent.append, steps=1, log={str(path)!r} + ".csv"
)
print(*sent[0], *sorted({{"torch", "numba", "scipy", "pandas"}} & {{*sys.modules}}))
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert printed[2:] == []
    assert [*map(float, printed)] == pytest.approx(policy([0.1, 0, 3, 0]))
    assert type(load(path)) is mbrl.NetworkPolicy  # here torch is imported


def test_an_export_imports_neither_torchs_compiler_nor_the_models(tmp_path):
    network_policy().save(path := tmp_path / "policy.mbrl")
    script = f"""
import sys, controllers
controllers.export_c(controllers.load({str(path)!r}), {str(tmp_path / "pilot.c")!r})
print(*{{"torch._dynamo", "sympy", "numba", "gpytorch"}} & {{*sys.modules}})
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []


def test_all_else_is_the_full_policys_even_when_the_file_is_gone(lighten, tmp_path):
    light = lighten(policy := network_policy(memory={"changes": 1}))
    (tmp_path / "policy.mbrl").unlink()
    light([0, 0, 3, 0])
    for twin in (copy.deepcopy(light), pickle.loads(pickle.dumps(light))):
        assert (twin([1, 0, 3, 1]) == copy.copy(light)([1, 0, 3, 1])).all()
    assert light.memory == policy.memory
    with pytest.raises(mbrl.InputError, match=r"must have shape \(4,\)"):
        light([0, 0, 0])
    assert_alike(light, policy, readings(2))  # without the velocities that it was learned on
    mbrl.Explorer(light, 0.1, 0).save(tmp_path / "explorer.mbrl")
    assert type(load(tmp_path / "explorer.mbrl").policy) is mbrl.NetworkPolicy
    export_c(light, tmp_path / "pilot.c")


def test_an_unknown_safe_action_raises_as_it_does_in_full(lighten):
    light = lighten(network_policy("linear", spec=dataclasses.replace(SPEC, safe_action=None)))
    with pytest.raises(mbrl.InputError, match="no safe action is known"):
        light([np.nan] * 4)


@pytest.mark.parametrize(
    "make",
    [
        lambda: MPC(sled_model(), COST),
        lambda: PILCO(COST.spec, COST),
        lambda: network_policy("user's"),
        lambda: mbrl.Explorer(network_policy(), 0.1, 0),
    ],
)
def test_what_has_no_light_form_says_so(lighten, make):
    with pytest.raises(mbrl.InputError, match="has no light form"):
        lighten(make())


def test_a_file_of_format_1_gets_one_when_it_is_saved_again(lighten):
    policy = load(FOLDER / "policy-with-goals.mbrl")
    light = lighten(policy)
    assert isinstance(light, LightPolicy)
    assert_alike(light, policy, readings(policy.spec.n_states))


def test_every_operation_survives_the_tape():
    x, values = casadi.SX.sym("x", 2), [0.3, 0.7]
    codes = [getattr(casadi, f"OP_{name.upper()}") for name in tape.OPERATIONS]
    results = [casadi.SX.unary(code, x[0]) for code in codes[4 : tape.BINARY]]
    results += [casadi.SX.binary(code, x[0], x[1]) for code in codes[tape.BINARY :]]
    function = casadi.Function("f", [x], [casadi.vertcat(*results, np.inf)])
    np.testing.assert_array_equal(tape.replay(tape.record(function))(values), function(values))


def test_a_tape_that_names_anything_but_arithmetic_is_refused(tmp_path):
    network_policy("linear").save(path := tmp_path / "policy.mbrl")
    whole = storage.SavedFile.read(path, ())
    key = json.loads(whole.header["light"])["dict"]["tape"]["dict"]["steps"]["array"]
    for column, value in [(0, 99), (0, tape.CALL), (1, 2**30), (2, 2**30), (3, 2**30)]:
        file = copy.deepcopy(whole)
        file.arrays[key][-1, column] = value
        file.header["sha256"] = parts._checksum(file.header, file.arrays)
        safetensors.numpy.save_file(file.arrays, path, file.header)
        with pytest.raises(mbrl.InputError, match="damaged"):
            load(path, light=True)
