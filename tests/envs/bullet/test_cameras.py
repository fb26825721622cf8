import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy.spatial.transform import Rotation

import mbrl
from benchmarks.servoing.car import run
from benchmarks.servoing.classical import GroundTruth, interaction
from mbrl.envs.bullet.street.traffic import CARS, drive


@pytest.fixture(scope="module")
def car():
    return gym.make("mbrl/CarFollowing-v0", size=32).unwrapped


@pytest.fixture(scope="module")
def wrist():
    return gym.make("mbrl/WristCamera-v0", size=32).unwrapped


@pytest.fixture
def blind_car(car, monkeypatch):
    monkeypatch.setattr(car, "_look", lambda: np.zeros((32, 32, 3), np.uint8))
    return car


@pytest.mark.parametrize("name", ["car", "wrist"])
def test_it_keeps_the_gymnasium_contract(name, request):
    env = request.getfixturevalue(name)
    check_env(env, skip_render_check=True)
    with pytest.raises(mbrl.InputError, match="finite"):
        env.step([np.nan] * 4)


def test_the_cars_cost_is_the_papers_and_a_loss_pays_for_the_rest(blind_car):
    _, info = blind_car.reset(seed=0)
    assert info["position"] == pytest.approx([0, 0, 30])
    for step in range(1, 100):
        _, reward, lost, _, info = blind_car.step([1, 0, 0, 0])
        x, y, z = info["position"]
        cost = np.sqrt((x / z) ** 2 + (y / z) ** 2 + (1 / z - 1 / 30) ** 2)
        assert lost == (abs(x / z) > np.tan(np.radians(13))) != info["is_success"]
        assert -reward == pytest.approx(cost * (100 - step + 1 if lost else 1))
        if lost:
            break
    assert lost and x < 0


def test_the_actions_move_the_image_as_the_interaction_matrix_says(blind_car):
    def seen(action):
        blind_car.reset(seed=0)
        position = blind_car.step(action)[-1]["position"]
        return position[:2] / position[2]

    slopes = [(seen(0.01 * u) - seen(0 * u)) / 0.01 for u in np.eye(4)]
    assert np.transpose(slopes) == pytest.approx(interaction([seen(np.zeros(4))]), abs=2e-3)


@pytest.mark.parametrize("speed", [0, 0.1, 0.2, 0.3])
def test_a_constant_action_loses_the_car_in_most_episodes(blind_car, monkeypatch, speed):
    monkeypatch.setattr(blind_car, "distractors", 0)
    rows = run(blind_car, lambda _: lambda *_: [0, speed, 0, 0], range(12))
    assert np.mean([row["success"] for row in rows]) < 0.5


def test_the_car_can_be_followed(blind_car):
    assert all(row["success"] and row["cost"] < 1 for row in run(blind_car, GroundTruth, range(2)))


def test_the_box_holds_the_car(car, monkeypatch):
    monkeypatch.setattr(car, "distractors", 0)
    monkeypatch.setattr(car, "size", 128)
    observation, info = car.reset(seed=0)
    car.world.removeBody(car._bodies.pop())
    empty = car._town.photograph(car.camera, 128)
    changed = np.argwhere((observation["image"] != empty).any(axis=2))[:, ::-1] / 128
    assert np.r_[changed.min(0), changed.max(0)] == pytest.approx(info["box"], abs=0.04)


def test_every_drive_changes_speed_and_novel_cars_are_new():
    for seed in range(20):
        route = drive(np.random.default_rng(seed), [0, 0], seed % 4, 100, 0.1, 3.0)
        assert np.ptp(np.linalg.norm(np.diff(route[:, :2], axis=0), axis=1)) / 0.1 > 0.3
    assert not {car.colour for car in CARS["train"]} & {car.colour for car in CARS["novel"]}


def test_the_wrist_starts_near_its_goal_in_other_light_with_its_camera_askew(wrist):
    for seed in range(5):
        observation, info = wrist.reset(seed=seed)
        assert info["distance"] <= 0.05 and info["angle"] <= np.radians(10)
        light = observation["image"].mean() / observation["goal"].mean()
        assert abs(light - 1) == pytest.approx(0.3, abs=0.06)
    mounting = Rotation.from_matrix(wrist.arm.flange()[1].T @ wrist.camera.rotation)
    assert np.degrees(mounting.magnitude()) == pytest.approx(30)


def test_the_wrist_moves_in_its_own_frame(wrist):
    wrist.reset(seed=0)
    position, axes = wrist.arm.flange()
    wrist.step([0.1, 0, -0.05, 0.2])
    moved, turned = wrist.arm.flange()
    assert axes.T @ (moved - position) == pytest.approx([0.01, 0, -0.005], abs=1e-5)
    assert Rotation.from_matrix(axes.T @ turned).as_rotvec() == pytest.approx(
        [0, 0, 0.02], abs=1e-5
    )


@pytest.mark.parametrize("change", ["uneven_light", "new_tabletop"])
def test_the_wrists_scene_changes_only_after_the_goal_image(wrist, monkeypatch, change):
    plain, truth = wrist.reset(seed=0)
    monkeypatch.setattr(wrist, change, True)
    changed, info = wrist.reset(seed=0)
    assert info == truth and np.array_equal(changed["goal"], plain["goal"])
    assert abs(changed["image"] - plain["image"].astype(float)).mean() > 10
