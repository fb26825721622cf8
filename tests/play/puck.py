"""A second pushing scene, which shares nothing with the table: a puck on a cloth, in NumPy.

The camera is turned and tilted, wider than high, and noisy. The light changes, things cast
shadows, and the goal image leaves the pusher out.
"""

import gymnasium as gym
import numpy as np

import mbrl

PUCK, PUSHER, REACH, STRIDE = 0.035, 0.015, 0.22, 0.03  # radii; the workspace; a full step [m]
ORANGE, GREEN, WHITE = (235, 150, 60), (120, 210, 130), (225, 225, 235)
CONTROLS = {
    "velocity": ([-1, -1], [1, 1]),
    "position": ([0, 0], [100, 100]),  # a target, in hundredths of the workspace
    "poke": ([-0.2, -0.2, -np.pi, 0.01], [0.2, 0.2, np.pi, 0.08]),  # middle, heading and length
}


class Puck(gym.Env):
    """With `clutter`, a second puck lies somewhere new in each episode, and should stay there."""

    def __init__(self, control="velocity", height=60, clutter=False, steps=50, tint=WHITE):
        self.tint = tint  # the pusher's
        self.control, self.clutter, self.steps = control, clutter, steps
        self.action_space = gym.spaces.Box(*np.array(CONTROLS[control], np.float32))
        frame = gym.spaces.Box(0, 255, (height, height * 4 // 3, 3), np.uint8)
        self.observation_space = gym.spaces.Dict(image=frame, goal=frame)
        down, right = (np.indices(frame.shape[:2]) + 0.5) / height - [[[0.5]], [[2 / 3]]]
        self._ground = 0.5 * (right - 1.25j * down) / (1 + 0.4 * down) * np.exp(0.5j)
        self._pixel = 0.55 / height
        weave = np.sin(45 * self._ground.real) * np.sin(30 * self._ground.imag)
        self._cloth = ([60, 95, 110] + weave[..., None] * [18, 25, 10]).astype(np.float32)
        noise = np.random.default_rng(0).standard_normal(3 * self._cloth.size, np.float32)
        self._noise = 3 * noise  # drawn once, since that is most of a step's work

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.light = 0, self.np_random.uniform(0.85, 1.15)
        puck = self.goal = self._anywhere(0.05)  # so the puck hides the middle in many frames
        while not 0.1 <= abs(self.goal - puck) <= 0.2:
            self.goal = self._anywhere(0.14)
        self.pucks = [puck]
        if self.clutter:
            self.pucks.append(self._clear_of(np.linspace(puck, self.goal, 5), 0.12, 0.19))
        self.pusher = self._clear_of(self.pucks, 0.06, 0.15)
        self._goal_image = self._draw([self.goal, *self.pucks[1:]], None)
        return self._observe()

    def step(self, action):
        action = np.clip(action, self.action_space.low, self.action_space.high).tolist()
        move = complex(*action[:2])
        if self.control == "poke":
            stroke = action[3] * np.exp(1j * action[2])
            self.pusher, move = move - stroke / 2, stroke
            if any(abs(self.pusher - puck) < PUCK for puck in self.pucks):
                move = 0  # it came down on top of one
        elif self.control == "position":
            move = (move / 50 - 1 - 1j) * REACH - self.pusher
            move *= min(1, 1.5 * STRIDE / (abs(move) + 1e-12))
        else:
            move *= STRIDE
        for _ in range(8 if move else 0):
            self.pusher = _inside(self.pusher + move / 8)
            self.pucks = [_pushed(puck, self.pusher) for puck in self.pucks]
        self.time += 1
        observation, info = self._observe()
        return observation, 0.0, False, self.time >= self.steps, info

    def _anywhere(self, half):
        return complex(*self.np_random.uniform(-half, half, 2))

    def _clear_of(self, places, gap, half):
        while np.abs((place := self._anywhere(half)) - np.array(places)).min() < gap:
            pass
        return place

    def _observe(self):
        image = self._draw(self.pucks, None if self.control == "poke" else self.pusher)
        distance = abs(self.pucks[0] - self.goal)
        info = {"distance": distance, "is_success": distance <= 0.02}
        return {"image": image, "goal": self._goal_image.copy()}, info

    def _draw(self, pucks, pusher):
        colours = ORANGE, GREEN
        discs = [(puck, PUCK, colour) for puck, colour in zip(pucks, colours, strict=False)]
        discs += [] if pusher is None else [(pusher, PUSHER, self.tint)]
        image = self._cloth.copy()
        shadows = [(centre + 0.01, radius, None) for centre, radius, _ in discs]
        for centre, radius, colour in shadows + discs:
            cover = (radius - np.abs(self._ground - centre)) / self._pixel + 0.5
            under = image[cover > 0]
            paint = 0.6 * under if colour is None else colour
            image[cover > 0] = under + cover[cover > 0, None].clip(max=1) * (paint - under)
        noise = self._noise[self.np_random.integers(2 * image.size) :][: image.size]
        return (self.light * image + noise.reshape(image.shape)).clip(0, 255).astype(np.uint8)


def random_episodes(env, count, seed=0):
    """With actions drawn evenly and afresh at each step."""
    rng, space = np.random.default_rng(seed), env.action_space
    starts = rng.integers(2**31, size=count).tolist()
    return [
        mbrl.run_episode(env, lambda _: rng.uniform(space.low, space.high), seed=s) for s in starts
    ]


def _inside(place):
    return complex(*(min(max(part, -REACH), REACH) for part in (place.real, place.imag)))


def _pushed(puck, pusher):
    gap = abs(puck - pusher)
    return puck if gap >= PUCK + PUSHER else pusher + (puck - pusher) * (PUCK + PUSHER) / gap
