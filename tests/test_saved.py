"""Files that a release wrote must open in every later one, and act as they did.

To add a file, add its maker to `tests/saved/make.py` and run that. It never replaces one.
"""

import inspect
import json
import re

import numpy as np
import pytest
from safetensors import safe_open

import controllers
import mbrl
from controllers import load
from mbrl.core.storage import Saveable
from tests.saved.make import CODE, FOLDER, behaviour
from tests.support import Sled

EXPECTED = json.loads((FOLDER / "expected.json").read_bytes())


@pytest.mark.parametrize("name", EXPECTED)
def test_it_acts_as_it_did(name):
    found = behaviour(name, load(FOLDER / f"{name}.mbrl", **CODE))
    solved = any(
        word in name for word in ("mpc", "filter", "body")
    )  # a solver stops at a tolerance
    single = name.startswith(("images", "q-"))  # networks in float32
    rtol, atol = (1e-3, 1e-3) if single else (1e-6, 0.02 if solved else 1e-9)
    np.testing.assert_allclose(found, EXPECTED[name], rtol=rtol, atol=atol)


@pytest.mark.parametrize("name", ["pilco", "mpc-learner"])
def test_a_learner_keeps_its_data_and_goes_on(name):
    learner = load(FOLDER / f"{name}.mbrl")
    assert [len(episode) for episode in learner.episodes] == [25]
    first, second = learner.learn(Sled(), progress=False).history
    assert second.cost < first.cost / 2


def test_a_light_form_acts_as_its_policy_did():
    found = behaviour("policy-light", load(FOLDER / "policy-light.mbrl", light=True))
    np.testing.assert_allclose(found, EXPECTED["policy-light"], rtol=1e-6, atol=1e-9)


def test_every_kind_is_in_some_file():
    for package in (mbrl, controllers):
        for name in package.__all__:
            getattr(package, name)
    stored = set()
    for path in FOLDER.glob("*.mbrl"):
        with safe_open(path, "numpy") as file:
            stored |= set(re.findall(r'"kind": "(\w+)"', file.metadata()["root"]))
    classes = [Saveable.kinds[name] for name in stored & set(Saveable.kinds)]  # others migrate away
    covered = {getattr(base, "_kind", None) for cls in classes for base in cls.__mro__}
    concrete = {name for name, cls in Saveable.kinds.items() if not inspect.isabstract(cls)}
    assert concrete - covered == set()
