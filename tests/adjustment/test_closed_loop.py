"""Adjustment must do as well as the best constant factor on the source's action."""

import gymnasium as gym
import numpy as np
import pytest

import mbrl
from controllers import PolicyAdjustment
from controllers.adjustment.closed_loop import no_worse
from tests.adjustment.carts import Cart, gap, weak


def test_a_harmful_correction_gives_way_to_a_constant():
    wrong = weak().adjusted.replace(correction=lambda states, actions: 0 * actions - 3.0)
    cart, chosen = Cart([0.4]), no_worse(wrong, mbrl.Dynamics(weak().spec).fit(weak().episodes))
    assert chosen.correction is None
    assert chosen.conversion.gain.item() == pytest.approx(1 / 0.4, rel=0.3)
    assert gap(cart, chosen) < 0.3 * gap(cart, wrong)


def pump(observation):
    """Swings Pendulum-v1 up by its energy, and then holds it."""
    cos, sin, spin = observation
    lacking = 15 * (1 - cos) - spin**2 / 2
    torque = -10 * sin - 2 * spin if cos > 0.9 else 2 * lacking * spin
    return np.clip([torque], -2, 2)


@pytest.mark.parametrize("seed", range(3))
def test_a_heavier_pendulum_does_as_well_as_with_the_exact_factor(seed):
    source, target = gym.make("Pendulum-v1"), gym.make("Pendulum-v1")
    target.unwrapped.m, target.unwrapped.max_torque = 2.0, 4.0
    target.unwrapped.action_space = gym.spaces.Box(-4.0, 4.0, (1,))
    episodes = [mbrl.run_episode(source, pump, seed=i) for i in range(4)]
    learner = PolicyAdjustment(mbrl.spec_of(target), pump, episodes, seed=seed)
    plain, exact, adjusted = (
        -mbrl.evaluate(target, policy, episodes=4)["return"]
        for policy in (pump, lambda x: 2 * pump(x), learner.learn(target, progress=False).policy)
    )
    assert adjusted < 1.05 * exact < plain
