"""TD3 learns to reach for a block that it sees in an RGB-D image, and is filmed.

It needs the extras `bullet` and `baselines`, and a minute or two.
"""

import functools

import gymnasium as gym

import mbrl
from mbrl.pictures import save_gif

make = functools.partial(gym.make, "mbrl/PandaReach-v0", observation="rgbd")
model = mbrl.Baseline("TD3", make, steps=16_000).train(
    seed=0,
    copies=8,  # eight arms move for each update
    gamma=0.8,
    tau=0.02,
    noise=0.3,
    batch_size=64,
    net_arch=[128, 128],
    learning_starts=2000,
)
print(mbrl.evaluate(make(), model, episodes=20))

with make(render_mode="rgb_array_list", max_episode_steps=12) as filmed:
    frames = []
    for seed in range(4):
        mbrl.run_episode(filmed, model, seed=seed)
        frames += filmed.render()
save_gif("reach.gif", frames, dt=0.1)
