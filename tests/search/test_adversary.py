import numpy as np
import pytest
import torch

import mbrl
from controllers import PILCO
from mbrl.rollout.engine import Batch, Engine
from mbrl.rollout.particles import Particles
from mbrl.search.adversary import Adversary

SPEC = mbrl.SystemSpec(["x", "v"], {"u": (-2, 2)}, 0.1)
A, B = np.array([[0.9, 0.3], [-0.3, 0.9]]), np.array([0.0, 0.1])


def oscillator():
    states, actions = [np.zeros(2)], np.random.default_rng(0).uniform(-2, 2, 60)
    for action in actions:
        states.append(A @ states[-1] + B * action)
    return mbrl.Episode(states, actions)


def test_the_attack_on_a_linear_plant_follows_the_sign_of_its_impulse_response():
    model, rng = (
        mbrl.Dynamics(SPEC, mbrl.LinearRegressor()).fit(oscillator()),
        np.random.default_rng(0),
    )
    idle = mbrl.NetworkPolicy(
        SPEC, mbrl.LinearNetwork(torch.zeros(1, 2).double(), torch.zeros(1).double())
    )
    batch = Batch(Particles.draw(model, np.zeros((32, 2)), 20, rng), Engine())
    adversary = Adversary(np.array([0.6]), lambda b, p: b.run(p)[0].states[:, -1, 0].sum(), rng)
    pushes = adversary.attack(adversary.shaken(batch), idle).pushes.numpy()[:, :-1, 0]
    response = [(np.linalg.matrix_power(A, lag) @ B)[0] for lag in range(19, 0, -1)]
    assert abs(pushes).max() <= 0.6 + 1e-12
    assert np.isclose(pushes, 0.6 * np.sign(response)).all(1).sum() in range(15, 18)
    assert (~pushes.any(1)).sum() >= 7


def test_a_policy_trained_against_it_gives_way_less_to_a_load():
    def offset(adversary):
        cost = mbrl.QuadraticCost(SPEC, weights={"x": 1.0, "u": 0.05})
        model = mbrl.Dynamics(SPEC, mbrl.LinearRegressor())
        learner = PILCO(SPEC, cost, model=model, adversary=adversary, network="linear", horizon=20)
        learner.add(oscillator())
        learner.improve()
        policy, state = learner.policy, np.zeros(2)
        for _ in range(40):
            state = A @ state + B * (policy(state) + 0.6)
        return abs(state[0])

    assert offset(0.3) < 0.95 * offset(0.0)


@pytest.mark.parametrize(
    "settings",
    [{"adversary": 30}, {"adversary": -0.1}, {"adversary": 0.3, "propagation": "moments"}],
)
def test_an_adversary_that_makes_no_sense_is_refused(settings):
    with pytest.raises(mbrl.InputError, match="adversary"):
        PILCO(SPEC, **settings)
