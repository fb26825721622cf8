import numpy as np
import pytest
import scipy.optimize

import mbrl
from controllers import SafetyFilter, load
from tests.mpc.plants import SLED, A, B, drive, sled_model

RAIL = {"x": (-1.0, 1.0)}


def test_a_safe_policy_passes_untouched():
    def policy(state):
        return np.array([-3 * state[0] - 2 * state[1]])

    guarded = SafetyFilter(policy, sled_model(), state_limits=RAIL)
    assert np.array_equal(drive(guarded, [0.8, 0], 30)[1], drive(policy, [0.8, 0], 30)[1])
    assert not guarded.intervened


@pytest.mark.parametrize("state", [[0.5, 1.9], [0.8, 1.2], [0.95, 0.3]])
def test_the_change_is_the_least_that_lets_the_plant_brake(state):
    def room(first):
        x, furthest = np.array(state), -np.inf
        for push in [first] + [-5] * 10:
            x = A @ x + B[:, 0] * push
            furthest = max(furthest, x[0])
        return 1 - furthest

    guarded = SafetyFilter(lambda _: 5.0, sled_model(), state_limits=RAIL)
    most = scipy.optimize.brentq(room, -5, 5)
    assert most - 0.2 < guarded(state)[0] <= most
    assert (guarded.intervened, guarded.wanted, guarded.status.ok) == (True, 5, True)


@pytest.mark.parametrize(
    ("settings", "plant"),
    [
        ({}, {}),
        ({}, {"noise": 0.01}),
        ({}, {"delay": 2}),
        ({"rate_limits": {"force": 1.0}}, {}),
        ({"horizon": 4}, {}),
    ],
)
def test_a_reckless_policy_stays_on_the_rail(settings, plant):
    pushes = iter(np.repeat([5.0, -5.0], 30))
    guarded = SafetyFilter(
        lambda _: next(pushes), sled_model(**plant), state_limits=RAIL, **settings
    )
    positions = drive(guarded, [0, 0], 60, **plant)[0][:, 0]
    assert -1 <= positions.min() < -0.85
    assert 0.85 < positions.max() <= 1


def test_the_policy_learns_what_was_sent_and_its_troubles_are_passed_on():
    class Broken:
        def __call__(self, state):
            return np.nan

        def applied(self, action):
            self.sent = action

    guarded = SafetyFilter(policy := Broken(), sled_model(), state_limits=RAIL)
    assert guarded([0.9, 0.9]) == policy.sent < 0
    assert "non-finite action" in guarded.status.reason
    assert guarded([np.nan, 0]) == 0
    assert not guarded.status.ok


def test_it_is_saved_without_the_users_code(tmp_path):
    SafetyFilter(np.sum, sled_model(), state_limits=RAIL).save(path := tmp_path / "filter.mbrl")
    assert load(path, policy=np.sum)([0.25, 0.25]) == 0.5
    with pytest.raises(mbrl.InputError, match="policy="):
        load(path)


def test_it_needs_a_limit():
    with pytest.raises(mbrl.InputError, match="no limit to keep"):
        SafetyFilter(mbrl.FunctionPolicy(SLED), sled_model())


def test_it_keeps_force_in_reserve_for_a_model_that_is_wrong():
    guarded = SafetyFilter(lambda _: 5.0, sled_model(0.01), state_limits=RAIL)
    assert 0.8 < drive(guarded, [-0.5, 0], 40, noise=0.01, load=1.0)[0][:, 0].max() <= 1
