import functools

import numpy as np
import pytest
import torch

import mbrl
from controllers import GraspLearner, load
from controllers.grasping import PUSHES, evaluate_grasps
from mbrl.vision.crops import mirrorings
from tests.grasping.bars import Bars


def learned(adversary, attempts, pretraining=0, **settings):
    learner = GraspLearner.from_env(
        Bars(), adversary=adversary, pretraining=pretraining, **settings
    )
    return learner.learn(Bars(), attempts, progress=False)


@functools.cache
def trained():
    return learned("learned", 110, 30)


def test_it_learns_to_lift_and_from_the_pushes_where_to_hold():
    scores = evaluate_grasps(Bars(), trained().policy, 20)
    assert scores["lifted"] >= 0.95 and scores["failed"] <= 0.1
    blind = trained().policy
    blind.alpha = 0
    assert evaluate_grasps(Bars(), blind, 20)["failed"] >= 0.25


def test_the_adversary_waits_out_the_pretraining_and_then_finds_the_pushes_that_work():
    pushes = trained().pushes
    assert not any(pushes[:30])
    assert np.isin(pushes[70:], ["away", "towards"]).mean() > 0.5  # by chance, a third


def test_the_reward_is_the_lift_less_alpha_times_the_adversarys_success():
    table = mbrl.history_table(learned(lambda *_: "away", 12, 3, alpha=0.25).history)
    assert set(table["cost"]) == {0, -0.75, -1}
    assert (table["cost"] == 0.25 * table["lost"] - table["lifted"]).all()
    assert (table["worked"] == (table["cost"] == -1)).all()


def test_recorded_pushes_replay_the_run():
    first = learned("random", 10, 2)
    again = learned(first.pushes, 10, 2)
    assert len(set(first.pushes)) > 2 and not any(learned("none", 4).pushes)
    for one, other in zip(first.episodes, again.episodes, strict=True):
        np.testing.assert_array_equal(one.actions, other.actions)


def test_a_scripted_adversary_is_asked_for_again_and_no_policy_needs_it(tmp_path):
    learner = learned(script := lambda *_: "up", 2)
    learner.save(tmp_path / "learner")
    with pytest.raises(mbrl.InputError, match="adversary="):
        load(tmp_path / "learner")
    assert load(tmp_path / "learner", adversary=script).adversary is script
    learner.policy.save(tmp_path / "policy")
    seen = Bars().reset(seed=0)[0]
    np.testing.assert_array_equal(load(tmp_path / "policy")(seen), learner.policy(seen))


def test_attempts_from_elsewhere_teach_it_too():
    learner = GraspLearner(sees="depth")
    learner.add(trained().episodes[:30])
    learner.improve()
    assert evaluate_grasps(Bars(), learner.policy, 10)["lifted"] == 1


def test_a_mirrored_crop_mirrors_the_pushes():
    crops, network = torch.cat(trained()._crops), trained().network
    plain, outputs = network.chances(crops), [(0, 0, 0), *PUSHES.values()]
    for order, signs in zip(mirrorings(), [(1, 1), (-1, 1), (1, -1), (-1, -1)], strict=True):
        images = [outputs.index((x * signs[0], y * signs[1], z)) for x, y, z in outputs]
        np.testing.assert_allclose(network.chances(crops[:, order])[:, images], plain, atol=1e-5)


@pytest.mark.parametrize(("fill", "reason"), [(1.0, "nothing to grasp"), (np.nan, "NaN")])
def test_an_empty_or_broken_image_is_not_taken_for_an_object(fill, reason):
    policy = GraspLearner(sees="depth").policy
    assert not policy({"depth": np.full((32, 32), fill)}).any()
    assert not policy.status.ok and reason in policy.status.reason


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: GraspLearner("strong"), "none, random, learned, person"),
        (lambda: GraspLearner(["up", "sideways"]), "'sideways'"),
        (lambda: GraspLearner(alpha=2), "at most 1"),
        (lambda: GraspLearner(opening=80), "share of the image"),
        (lambda: GraspLearner().learn(Bars()), "'height' and 'held'"),
        (lambda: learned("person", 1), r"mbrl.Window\(env\)"),
        (lambda: learned(lambda *_: "hard", 9), "'hard'"),
        (lambda: GraspLearner().add(mbrl.Episode([[0], [0]], [[0]], [1])), "at most one push"),
    ],
)
def test_mistakes_are_named(mistake, cause):
    with pytest.raises(mbrl.InputError, match=cause):
        mistake()
