"""Lets `gym.make(..., max_episode_steps=n)` set the length of a built-in environment's episodes."""

import gymnasium as gym


class EpisodeLength(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Hands the time limit to the plant, which ends its own episodes in order to judge them.

    Where the keyword `steps` was given too, the shorter of the two holds.
    """

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)
        if env.spec is not None and (limit := env.spec.max_episode_steps) is not None:
            env.set_wrapper_attr("steps", min(limit, env.spec.kwargs.get("steps", limit)))
