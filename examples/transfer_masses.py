"""A cart-pole's swing-up moves to heavier poles, without a reward."""

import gymnasium as gym

import mbrl
from controllers import PILCO, PolicyAdjustment

source = gym.make("mbrl/CartPoleSwingUp-v0")
policy = PILCO.from_env(source, seed=0).learn(source, trials=2).policy
episodes = [mbrl.run_episode(source, policy, seed=seed) for seed in range(5)]

success = {}
for factor in (1.5, 2, 3, 5):
    # The same motion takes more force than the source's 10 N.
    target = gym.make("mbrl/CartPoleSwingUp-v0", pole_mass=0.5 * factor, max_force=60)
    learner = PolicyAdjustment(mbrl.spec_of(target), policy, episodes, seed=0)
    learner.learn(target, trials=2, progress=False)
    before, after = (mbrl.evaluate(target, p, 10)["success"] for p in (policy, learner.policy))
    success[factor] = after
    print(f"{factor}× the pole mass: success {before:.0%} unadjusted, {after:.0%} after 2 trials")
