"""Saved learners on images. Each is probed on frames from a saved file, so scenes may change."""

import copy
from pathlib import Path

import numpy as np
import torch

import mbrl
from controllers import GraspLearner, ImitationPolicy, PlayLearner, load
from controllers.play.policy import PlayPolicy
from mbrl.envs.poster import Poster
from mbrl.vision.crops import SIZE
from tests.grasping.bars import Bars
from tests.imitation.scenes import demonstration
from tests.play import test_play
from tests.servoing.cameras import actions, pan_tilt


def servo():
    learner = copy.deepcopy(pan_tilt())
    learner.add(mbrl.run_episode(Poster(), learner.policy, seed=1, steps=2))
    return learner


def servoing(learner):
    frames = learner.episodes[0].observations
    seen = [{"image": image, "goal": frames["goal"][0]} for image in frames["image"]]
    return actions(learner.policy, seen)


def grasp_chances(thing):
    return thing.network.chances(torch.arange(2.0 * SIZE).view(2, SIZE).sin())


def imitating(policy):
    first, *_, last = policy.demonstration.keyframes
    camera, network = policy.demonstration.camera, policy.demonstration.network
    shift = network(first.goal(camera), last.goal(camera)).shift
    return np.append(shift, policy({"image": first.frame}))


def played():
    return (
        load(Path(__file__).parent / "images-play-learner.mbrl").episodes[0].observations["image"]
    )


def pushing(policy):
    policy.refine = False  # the search's choice among near ties may differ between machines
    return policy({"image": played()[0], "goal": played()[-1]})


def grasper():
    return GraspLearner.from_env(Bars(), pretraining=1).learn(Bars(), 3, progress=False)


def player():
    scene = test_play.scene(steps=12)
    learner = PlayLearner.from_env(scene)
    learner.add(mbrl.run_episode(scene, test_play.learned().policy, seed=0))
    return learner


IMAGES = {
    "images-servo": (servo, servoing),
    "images-grasp-learner": (grasper, grasp_chances),
    "images-grasp-policy": (lambda: grasper().policy, grasp_chances),
    "images-imitation": (lambda: ImitationPolicy(demonstration()), imitating),
    "images-play-learner": (player, lambda p: p.episodes[0].observations["image"].mean((1, 2))),
    "images-play-policy": (lambda: test_play.learned().policy, pushing),
    "images-play-explorer": (
        lambda: test_play.learned().explorer,
        lambda play: pushing(PlayPolicy(play.actuators, play.segmenter, play.skill)),
    ),
}
