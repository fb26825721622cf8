"""A swimmer learns six behaviours, swims a mission, and hands it on to a heavier robot.

It takes about three minutes. The heavier robot's flippers can't make all of the source's motion, as
a warning says, so adjustment may not win back every stage. With `dead_flippers=["middle_left"]`
as well, it wins back few.
"""

import gymnasium as gym

import mbrl
from controllers import PolicyAdjustment, Repertoire

pool = gym.make("mbrl/Swimmer-v0")
repertoire = Repertoire.from_env(pool, seed=0).learn(pool, trials=5)
stages = ["cruise", "dive", "knife-edge", "u-turn", "belly-up", "corkscrew"]
mission = repertoire.mission(stages)

steps = sum(stage.behaviour.steps for stage in mission.stages)
source = gym.make("mbrl/Swimmer-v0", steps=steps)
target = gym.make(
    "mbrl/Swimmer-v0",
    steps=steps,
    mass=17.0,
    buoyancy=-0.15,  # it sinks, where the source rises
    centre_of_buoyancy=(0.0005, 0, -0.002),
    drag=1.3,
)


def report(title, mission):
    arrived = [ending.name for ending in mission.endings if ending.arrived]
    print(f"{title}, it arrived in {len(arrived)} of {len(stages)} stages:", ", ".join(arrived))


episode = mbrl.run_episode(source, mission, seed=0)
report("On the source", mission)
mbrl.run_episode(target, mission, seed=0)
report("On the target", mission)

learner = PolicyAdjustment(mbrl.spec_of(target), mission, episode, seed=0)
moved = learner.learn(target, trials=2).policy
mbrl.run_episode(target, moved, seed=0)
report("Adjusted", moved.source.policy)
moved.save("moved-mission.mbrl")
