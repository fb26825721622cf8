"""Your own plant and your own cost: fill the lower of two tanks, with little pumping."""

import numpy as np
import torch

import mbrl
from controllers import PILCO

spec = mbrl.SystemSpec(
    states=["upper", "lower"],  # levels [cm]
    actions={"pump": (0, 100)},  # [%]
    dt=4.0,
    state_limits={"upper": (-1, 28)},
    safe_action={"pump": 0},
)


def cost(states, actions):
    """Any torch function of batches will do."""
    miss = (states[..., 1] - 15) / 3
    return torch.log1p(miss**2) + 0.001 * actions[..., 0]


def run_trial(policy, steps=50):
    """This stands for the rig. The learner sees only the episode that it returns."""
    levels, actions = [np.array([2.0, 2.0])], []
    policy.reset()
    while len(actions) < steps and not policy.status.halt:
        actions.append(policy(levels[-1]))
        out = 0.2 * np.sqrt(levels[-1].clip(min=0))
        levels.append(levels[-1] + spec.dt * np.array([0.018 * actions[-1][0], out[0]] - out))
    return mbrl.Episode(levels, actions)


learner = PILCO(spec, cost, seed=0)
for _ in range(2):
    learner.add(run_trial(learner.explorer))
    print(learner.improve(progress=True))

upper, lower = run_trial(learner.policy).observations[-1]
print(f"The lower tank settles at {lower:.1f} cm.")
