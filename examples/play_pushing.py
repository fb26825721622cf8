"""A finger plays with objects for 5,000 steps, then recreates goal images.

It needs the extra `bullet`, and a minute or two.
"""

import gymnasium as gym

from controllers import PlayLearner
from controllers.play.film import attempts, film
from mbrl.pictures import save_gif

env = gym.make("mbrl/Pushing-v0")
learner = PlayLearner.from_env(env, seed=0)
policy = learner.learn(env, trials=100).policy  # it sees neither the rewards nor the goals' places
policy.save("pusher.mbrl")

print(attempts(env, policy, episodes=10))
save_gif("pushing.gif", film(env, policy, seed=0), dt=0.1)
