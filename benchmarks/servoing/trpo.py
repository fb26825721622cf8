"""A convolutional policy trained by TRPO, from half-size images alone."""

import gymnasium as gym

from mbrl.core.errors import import_extra

SIZE = 64  # [pixels]


def train(env, steps, seed):
    """A controller from observations to actions, and the number of episodes that it took."""
    # The goal always has the car in the middle, so the image says all.
    images = gym.wrappers.TransformObservation(
        env, lambda observation: observation["image"], env.observation_space["image"]
    )
    agent = (
        import_extra("sb3_contrib", "bench")
        .TRPO(
            "CnnPolicy",
            images,
            n_steps=min(steps, 1000),
            batch_size=100,
            gamma=0.9,
            n_critic_updates=3,
            sub_sampling_factor=4,
            policy_kwargs={
                "log_std_init": -1.6,
                "features_extractor_kwargs": {"features_dim": 128},
            },
            seed=seed,
            device="cpu",
        )
        .learn(steps)
    )
    episodes = len(agent.get_env().env_method("get_episode_lengths")[0])
    return lambda observation: agent.predict(observation["image"], deterministic=True)[0], episodes
