"""A swimmer learns six behaviours, swims a mission, and hands it on to a damaged robot."""

import gymnasium as gym

import mbrl
from controllers import PolicyAdjustment, Repertoire

pool = gym.make("mbrl/Swimmer-v0")
repertoire = Repertoire.from_env(pool, seed=0).learn(pool, trials=5)
mission = repertoire.mission(["cruise", "dive", "knife-edge", "u-turn", "belly-up", "corkscrew"])

source = gym.make("mbrl/Swimmer-v0", steps=540)  # the mission takes 54 s
target = gym.make(
    "mbrl/Swimmer-v0",
    steps=540,
    mass=17.0,
    buoyancy=-0.15,
    centre_of_buoyancy=(0.0005, 0, -0.002),
    drag=1.3,
    dead_flippers=["middle_left"],
)


def report(title, mission):
    print(f"{title}, it arrived in:", [end.name for end in mission.endings if end.arrived])


episode = mbrl.run_episode(source, mission, seed=0)
report("On the source", mission)
mbrl.run_episode(target, mission, seed=0)
report("On the target", mission)

learner = PolicyAdjustment(mbrl.spec_of(target), mission, episode, seed=0)
moved = learner.learn(target, trials=2).policy
mbrl.run_episode(target, moved, seed=0)
report("Adjusted", moved.source.policy)
moved.save("moved-mission.mbrl")
