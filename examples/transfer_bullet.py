"""From the cart-pole's equations to a PyBullet one with other masses, friction and a weaker motor.

It needs the extra `bullet`.
"""

import gymnasium as gym

import mbrl
from controllers import PILCO, PolicyAdjustment

source = gym.make("mbrl/CartPoleSwingUp-v0")
target = gym.make(
    "mbrl/BulletCartPoleSwingUp-v0",
    cart_mass=0.8,
    pole_mass=0.8,
    cart_friction=0.5,
    dry_friction=0.8,
    pole_friction=0.002,
    motor_gain=0.7,
    max_force=60,
)
policy = PILCO.from_env(source, seed=0).learn(source, trials=2).policy
episodes = [mbrl.run_episode(source, policy, seed=seed) for seed in range(5)]

learner = PolicyAdjustment(mbrl.spec_of(target), policy, episodes, seed=0)
learner.learn(target, trials=2)

before, after = (mbrl.evaluate(target, p, 10)["success"] for p in (policy, learner.policy))
print(f"Success in PyBullet: {before:.0%} unadjusted, {after:.0%} adjusted.")
print(learner.feasibility)
