"""A goal image, with the work that is done on it once for all episodes."""

from functools import cached_property

import numpy as np
from torch import Tensor

from controllers.servoing.weights import Weights
from mbrl.vision.dynamics.base import CameraDynamics
from mbrl.vision.frames import is_blank, thumbnail
from mbrl.vision.matching import Matcher

INSIDE = 0.15  # a target's points lie where the weight is above this share of its peak


class Goal:
    """For one set of `weights`, which say what part of it counts.

    Attributes:
        image: (height, width, 3) uint8, as the camera gave it.
        frame: the same at the working size, which is `enlargement` times as large, or smaller.
    """

    def __init__(self, image: np.ndarray, dynamics: CameraDynamics, weights: Weights) -> None:
        self.image, self.dynamics, self.weights = image.copy(), dynamics, weights
        self.frame = dynamics.read("The goal", self.image)
        self.enlargement = max(len(self.frame) / len(image), 1)
        self.thumbnail = thumbnail(self.frame)
        self.blank = is_blank(self.thumbnail)

    @cached_property
    def maps(self) -> Tensor:
        return self.dynamics.pyramid.encode(self.frame)

    @cached_property
    def matcher(self) -> Matcher:
        features, mask = self.dynamics.features, None
        if not self.weights.everywhere:
            mask = self.weights.picture(self.frame.shape[1::-1], features.origin) > INSIDE
        return Matcher(self.frame, features, mask, self.enlargement)
