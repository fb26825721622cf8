"""Training the pose network on random objects, by one of several sim-to-real methods."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from mbrl.core.devices import check_device
from mbrl.core.errors import InputError, as_count, check_names
from mbrl.core.progress import progress_bar, report, say
from mbrl.envs.graphics.viewpoints import GOAL, Pairs, random_pairs
from mbrl.optim.training import Trainer
from mbrl.vision.augmentation import cast_shadows, random_convolution, relight, sensor
from mbrl.vision.frames import as_frame
from mbrl.vision.pose.network import (
    CELL,
    LOGIT_SCALE,
    WIDTH,
    Layers,
    PoseNetwork,
    as_images,
    cell_centres,
)

STEPS, BATCH, RATE, DECAY = 3000, 16, 6e-3, 0.01
REUSE = 4  # how often a pair is used, each time mirrored at random
GROUP = 4  # images among whose cells a goal's cell must pick its match
CHOSEN = 32  # cells of each goal that must
PENALTY, REVERSAL = 2.0, 0.3  # the weights of the two methods that add a loss

Batch = Any  # `Pairs` of tensors, with images as (n, 3, side, side) floats


def _unchanged(batch: Batch, rng: Generator) -> Batch:
    return batch


def _noisy(batch: Batch, rng: Generator) -> Batch:
    return batch._replace(goals=sensor(batch.goals, rng), images=sensor(batch.images, rng))


def _convolved(batch: Batch, rng: Generator) -> Batch:
    goals, images = (random_convolution(views, rng) for views in batch[:2])
    return batch._replace(goals=goals, images=images)


def _paired(batch: Batch, rng: Generator) -> Batch:
    """One random convolution for both views, and shadows, uneven light and noise for each.

    The first stands for the gap to reality, which both views share, so that colour still tells
    things apart. The others change from one run to the next.
    """
    twin = Generator().set_state(rng.get_state())
    views = random_convolution(batch.goals, twin, 3), random_convolution(batch.images, rng, 3)
    goals, images = (
        sensor(relight(cast_shadows(view, rng, solids), rng), rng)
        for view, solids in zip(views, batch[2:4], strict=True)
    )
    return batch._replace(goals=goals, images=images)


@dataclass(frozen=True)
class Method:
    """Whether the task is learned on `randomised` scenes, and how its batches are changed."""

    randomised: bool
    augment: Callable[[Batch, Generator], Batch] = _unchanged
    regularised: bool = False  # towards the same outputs in a randomised look of each scene


METHODS = {
    "none": Method(False),
    "randomisation": Method(True, _noisy),
    "convolution": Method(False, _convolved),
    "regularised": Method(False, regularised=True),
    "invariant": Method(False),
    "paired": Method(True, _paired),
}
DEFAULT = "paired"


def train_pose_network(
    method: str = DEFAULT,
    *,
    steps: int = STEPS,
    real_images: Any = None,
    seed: int = 0,
    device: str = "cpu",
    progress: bool = True,
) -> PoseNetwork:
    """Train from scratch, on objects that are made up on the way. Nothing is downloaded.

    Args:
        method: how it is readied for a world that it hasn't seen.
            "none": one tabletop, in one light.
            "randomisation": new tabletops, lights and noise (Tobin et al., IROS 2017).
            "convolution": a random filter on each view (Lee et al., ICLR 2020).
            "regularised": as "none", with a penalty on how the outputs differ in a randomised
            look of the same state (Slaoui et al., 2019).
            "invariant": as "none", against a classifier of simulated and real features, for
            objects and background apart (after Tanwani, "DIRL", CoRL 2020).
            "paired": randomisation, with shadows, and one random filter for both views.
        real_images: for "invariant": unlabelled frames of the real world, 48 pixels a side or
            more, in which objects are 20 to 44 pixels long.
    """
    check_names("method", [method], METHODS)
    if (method == "invariant") != (real_images is not None):
        raise InputError('The method "invariant" needs `real_images`, and no other takes them.')
    steps, device = as_count("steps", steps), check_device(device, torch.float32)
    real = None if real_images is None else _read_real(real_images).to(device)
    rng, count = Generator().manual_seed(as_count("seed", seed, 0)), steps * BATCH // REUSE
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        layers, discriminator = Layers().to(device), _Discriminator().to(device)
    trainer, chosen = (
        Trainer([*layers.parameters(), *discriminator.parameters()], DECAY),
        METHODS[method],
    )

    with progress_bar(progress):
        looks = [chosen.randomised] + [True] * chosen.regularised
        pools = [
            [torch.from_numpy(part).to(device) for part in random_pairs(count, seed, randomised=r)]
            for r in looks
        ]
        for step in range(steps):
            report("Training the pose network", done := step / steps)
            batch, *restyled = _draw(pools, rng)
            batch = chosen.augment(batch, rng)
            # All looks go through together, so that one normalisation must serve them.
            others = [_noisy(other, rng).goals for other in restyled]
            others += [] if real is None else [_crops(real, rng)]
            features = layers(torch.cat([batch.goals, *others]))
            descriptors, logits = layers.describe(features), layers.segment(features)
            loss, miss = _matching_loss(
                descriptors[:BATCH], layers.describe(layers(batch.images)), batch, rng
            )
            loss = loss + 3 * F.binary_cross_entropy_with_logits(logits[:BATCH], batch.masks)
            if restyled:
                loss = loss + PENALTY * _difference(descriptors, logits)
            if real is not None:
                loss = loss + discriminator(
                    features, logits, batch.masks, REVERSAL * min(3 * done, 1)
                )
            trainer.step(loss, RATE * min((step + 1) / 50, 1 - done))
            if (step + 1) % math.ceil(steps / 5) == 0:
                say(f"Step {step + 1} of {steps}: {miss():.0%} of the cells miss their match")
    return PoseNetwork(layers)


def _draw(pools: list[list[Tensor]], rng: Generator) -> list[Batch]:
    """The same pairs from each pool, under one of the eight symmetries of a square."""
    rows = torch.randint(len(pools[0][0]), (BATCH,), generator=rng)
    rows = rows.to(pools[0][0].device, non_blocking=True)
    across, down, swap = torch.randint(2, (3,), generator=rng).tolist()
    batches = []
    for pool in pools:
        parts = [part[rows].flip([2] * across + [1] * down) for part in pool]
        parts[-1][..., 0] *= 1 - 2 * across
        parts[-1][..., 1] *= 1 - 2 * down
        if swap:
            parts = [part.transpose(1, 2) for part in (*parts[:-1], parts[-1].flip(3))]
        batches.append(Pairs(*map(as_images, parts[:2]), *parts[2:]))  # type: ignore[arg-type]
    return batches


def _matching_loss(
    goals: Tensor, images: Tensor, batch: Batch, rng: Generator
) -> tuple[Tensor, Callable[[], float]]:
    """The cross-entropy of each cell's match, and what gives the share that miss by over a cell.

    The label is shared among the four nearest cells, so that the expected place is the true one.
    """
    visible = batch.visible.flatten(1)
    draws = torch.rand(visible.shape, generator=rng).to(visible, non_blocking=True)
    chosen = ((visible > 0.3) + draws).topk(CHOSEN).indices[..., None]
    weights = visible[..., None].take_along_dim(chosen, 1)[..., 0]
    targets = batch.targets.flatten(1, 2).take_along_dim(chosen, 1)
    wanted = LOGIT_SCALE * goals.flatten(2).mT.take_along_dim(chosen, 1)
    offered = images.flatten(2).mT

    def grouped(rows: Tensor) -> Tensor:
        return rows.reshape(BATCH // GROUP, -1, rows.shape[2])

    totals = (grouped(wanted) @ grouped(offered).mT).logsumexp(2).view_as(weights)
    places = (targets * 2 / CELL / images.shape[2])[:, None]
    true = F.grid_sample(images, places, padding_mode="border", align_corners=False)[:, :, 0].mT
    total = weights.sum().clamp(min=1)

    def miss() -> float:
        centres = cell_centres(*images.shape[2:]).view(-1, 2).to(targets)
        errors = (centres[(wanted @ offered.mT).argmax(2)] - targets).norm(dim=2)
        return float((weights * (errors > CELL)).sum() / total)

    return (weights * (totals - (wanted * true).sum(2))).sum() / total, miss


def _difference(descriptors: Tensor, logits: Tensor) -> Tensor:
    """The mean squared difference between a cell's outputs in the two halves of the batch."""
    first, second = torch.cat([descriptors, logits.sigmoid()[:, None]], 1).chunk(2)
    return (first - second).square().sum(1).mean()


class _Discriminator(nn.Module):
    """Tells simulated cells from real ones: with one output for objects, and one for the rest."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(WIDTH, 64, 1), nn.ReLU(), nn.Conv2d(64, 2, 1))

    def forward(self, features: Tensor, logits: Tensor, masks: Tensor, reversal: float) -> Tensor:
        """Its loss, whose gradient reaches `features` reversed (Ganin and Lempitsky, ICML 2015)."""
        verdicts = self.layers((1 + reversal) * features.detach() - reversal * features)
        masks = torch.cat([masks, logits[BATCH:].detach().sigmoid()])  # real ones are guessed
        classes = torch.stack([masks, 1 - masks], 1).unflatten(0, (2, BATCH))
        losses = F.softplus(torch.stack([verdicts[:BATCH], -verdicts[BATCH:]]))
        return ((losses * classes).sum((1, 3, 4)) / (classes.sum((1, 3, 4)) + 1)).mean()


def _read_real(frames: Any) -> Tensor:
    listed = [as_frame("A real image", frame) for frame in frames]
    if len({frame.shape for frame in listed}) != 1 or min(listed[0].shape[:2]) < GOAL:
        raise InputError(
            f"`real_images` must be frames of one size, at least {GOAL} pixels a side."
        )
    return torch.tensor(np.array(listed))


def _crops(frames: Tensor, rng: Generator) -> Tensor:
    ends = len(frames), frames.shape[1] - GOAL + 1, frames.shape[2] - GOAL + 1
    picks = zip(
        *(torch.randint(end, (BATCH,), generator=rng).tolist() for end in ends), strict=True
    )
    return as_images(torch.stack([frames[i, y : y + GOAL, x : x + GOAL] for i, y, x in picks]))
