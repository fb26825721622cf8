import numpy as np
import pytest

import mbrl
from controllers import load
from mbrl.core.errors import NotReadyError
from tests.support import Sled, explore

SPEC = Sled().system_spec


@pytest.fixture(scope="module")
def model():
    return mbrl.InverseDynamics(SPEC).fit(explore(Sled(), 2))


def test_it_finds_the_action_between_two_states(model):
    fresh = explore(Sled(noise=0), seed=5)[0]
    found = model.predict(fresh.observations[:-1], fresh.observations[1:])
    assert found.mean == pytest.approx(fresh.actions, abs=0.05)
    assert model.predict([0, 0], [0, 5]).variance > 10 * found.variance.max()


def test_a_whole_turn_changes_nothing():
    spec = mbrl.SystemSpec(["angle"], {"speed": (-1, 1)}, 0.1, angles=["angle"])
    speeds = np.random.default_rng(0).uniform(0.2, 1, (40, 1))
    angles = 2 + np.vstack([[0], 0.1 * speeds.cumsum(0)])
    wrapped = mbrl.Episode(np.angle(np.exp(1j * angles)), speeds)
    model = mbrl.InverseDynamics(spec, mbrl.LinearRegressor()).fit(wrapped)
    assert model.action([3.1], [3.16 - 2 * np.pi]) == pytest.approx(0.6, abs=0.01)


def test_it_saves_and_loads(model, tmp_path):
    model.save(tmp_path / "inverse.mbrl")
    step = [0, 0], [0.005, 0.1]
    assert load(tmp_path / "inverse.mbrl").action(*step) == pytest.approx(model.action(*step))


def test_mistakes_are_named(model):
    with pytest.raises(NotReadyError, match="fit"):
        mbrl.InverseDynamics(SPEC).action([0, 0], [0, 0])
    with pytest.raises(mbrl.InputError, match="next_states"):
        model.action([0, 0], [0, 0, 0])
    with pytest.raises(mbrl.InputError, match="excitation"):
        mbrl.InverseDynamics(SPEC).fit(mbrl.run_episode(Sled(), lambda _: [1.0]))
