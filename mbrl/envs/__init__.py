"""Gymnasium environments. Importing this registers them, and imports none of them."""

import gymnasium
from gymnasium.envs.registration import WrapperSpec

_ENVIRONMENTS = {
    "CartPoleSwingUp-v0": "cart_pole:CartPoleSwingUp",
    "PendulumSwingUp-v0": "pendulum:PendulumSwingUp",
    "FurutaSwingUp-v0": "furuta:FurutaSwingUp",
    "CartDoublePendulumSwingUp-v0": "cart_double_pendulum:CartDoublePendulumSwingUp",
    "Swimmer-v0": "swimmer:Swimmer",
    "Quadrotor-v0": "quadrotor:Quadrotor",
    "Maze-v0": "maze:Maze",
    "BulletCartPoleSwingUp-v0": "bullet.cart_pole:BulletCartPoleSwingUp",
    "ArmTracking-v0": "bullet.arm_tracking:ArmTracking",
    "Grasping-v0": "bullet.grasping:Grasping",
    "CarFollowing-v0": "bullet.street.car_following:CarFollowing",
    "WristCamera-v0": "bullet.wrist_camera:WristCamera",
    "TableTask-v0": "bullet.table_task:TableTask",
    "PandaReach-v0": "bullet.panda_tasks:PandaReach",
    "PandaPickAndPlace-v0": "bullet.panda_tasks:PandaPickAndPlace",
    "Pushing-v0": "bullet.pushing:Pushing",
}
_LENGTH = WrapperSpec("EpisodeLength", "mbrl.envs.length:EpisodeLength", {})

for _name, _entry_point in _ENVIRONMENTS.items():
    gymnasium.register(f"mbrl/{_name}", f"mbrl.envs.{_entry_point}", additional_wrappers=(_LENGTH,))
for _name in "CartPoleSwingUp-v0", "PendulumSwingUp-v0", "FurutaSwingUp-v0":
    gymnasium.register(
        f"mbrl/Rough{_name}",
        f"mbrl.envs.{_ENVIRONMENTS[_name]}",
        additional_wrappers=(_LENGTH,),
        kwargs={"rough": True, "dt": 0.01},
    )
