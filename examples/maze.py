"""A Q-table of at most 819 entries finds its way through a maze. A GIF shows its cells refine."""

import gymnasium as gym
import numpy as np
from PIL import Image, ImageDraw

import mbrl
from controllers import QLearner
from mbrl.pictures import ORANGE, caption, save_gif

SHADES = "white", "#f3f7fb", "#e0ebf6", "#bcd5ee", "#7fb0de", "#2a6fb0"  # by level

env = gym.make("mbrl/Maze-v0", render_mode="rgb_array")
learner = QLearner.from_env(env, imagine=False, max_entries=819, seed=0)
env.reset()
maze = env.render()
frames = []


def film(trial):
    """The cells of the table that chose this trial's actions, the walls, and the path."""
    picture = Image.new("RGB", maze.shape[:2], "white")
    pen, table = ImageDraw.Draw(picture), explorer.q

    def pixels(points):
        return (len(maze) * (points * [1, -1] + [0, 1])).ravel().tolist()

    for level, corners in zip(*table.grids.extents(table.keys), strict=True) if table else ():
        left, bottom, right, top = pixels(corners)
        pen.rectangle([left, top, right, bottom], SHADES[level], "#8a919a")
    picture.paste(Image.fromarray(maze), mask=Image.fromarray(maze[..., 0] < 100))
    pen.line(pixels(learner.episodes[-1].observations), ORANGE, 2)
    text = f"Trial {trial.trial}: {trial.steps} steps, {table.entries if table else 0} entries"
    frames.append(caption(np.array(picture), text))


for _ in range(48):
    explorer = learner.explorer
    learner.learn(env, progress=False)
    if not learner.history[-1].details["exploring"] or not any(t.worked for t in learner.history):
        film(learner.history[-1])

save_gif("maze.gif", frames, 0.35)
print(f"It needs {mbrl.evaluate(env, learner.policy)['length']:.0f} steps. See maze.gif.")
