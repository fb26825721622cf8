"""A policy's light form, and its C in float and on a Cortex-M4.

It needs `cc`, and for the microcontroller Debian's gcc-arm-none-eabi and libnewlib-arm-none-eabi.
"""

import ctypes
import functools
import json
import math
import os
import re
import subprocess
import sys
import time

import gymnasium as gym
import numpy as np
import pandas as pd

import mbrl
from benchmarks.common import main, show
from controllers import PILCO, export_c

PLANTS = {
    "cart-pole": "mbrl/CartPoleSwingUp-v0",
    "rough cart-pole": "mbrl/RoughCartPoleSwingUp-v0",
}
CORTEX_M4 = [
    *("arm-none-eabi-gcc", "-mcpu=cortex-m4", "-mthumb", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard"),
    *("-std=c99", "-Os", "-ffunction-sections", "-fdata-sections", "-fstack-usage"),
    *("--specs=nano.specs", "-nostartfiles", "-Wl,--gc-sections,--entry=main"),
]
FIRMWARE = """
#include "pilot.h"
pilot_memory memory;
{real} observation[PILOT_OBSERVATIONS], action[PILOT_ACTIONS];
int main(void) {{ pilot_reset(&memory); for (;;) pilot_step(&memory, observation, action); }}
"""
ROBOT = """
import json, sys, time
started = time.process_time()
from controllers import load
policy, rows = load(sys.argv[1], light=json.loads(sys.argv[2])), json.load(sys.stdin)
policy(rows[0])
ready = time.process_time()
for row in rows * 10:
    policy(row)
step = (time.process_time() - ready) / (10 * len(rows))
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1]
print(json.dumps({"start_s": ready - started, "MB": int(peak) / 1024, "step_us": 1e6 * step}))
"""


class InC:
    """An exported policy, with the methods that `drive` and `evaluate` call."""

    def __init__(self, policy, folder, precision="double", flags=("-O2",)):
        source, library = folder / "pilot.c", folder / "pilot.so"
        export_c(policy, source, precision=precision)
        before = os.times().children_user
        subprocess.run(["cc", *flags, "-shared", "-fPIC", source, "-o", library, "-lm"], check=True)
        self.costs = {
            "compile_s": os.times().children_user - before,
        }
        self._type = np.dtype(precision[0])
        header = source.with_suffix(".h").read_text()
        self._memory = np.zeros(int(re.search(r"values\[(\d+)]", header)[1]), self._type)
        self.costs |= {
            "source_kB": source.stat().st_size / 1e3,
            "RAM_kB": self._memory.nbytes / 1e3,
        }
        self._library = ctypes.CDLL(library.resolve())
        self._observation = np.zeros(int(re.search(r"_OBSERVATIONS (\d+)", header)[1]), self._type)
        self._action = np.zeros(len(policy.actuators), self._type)
        arrays = self._memory, self._observation, self._action
        self._pointers = [ctypes.c_void_p(array.ctypes.data) for array in arrays]

    def reset(self):
        self._library.pilot_reset(self._memory.ctypes)

    def set_goal(self, goal):
        self._library.pilot_set_goal(self._memory.ctypes, np.array([goal["x"], math.pi]).ctypes)

    def __call__(self, observation):
        self._observation[:] = observation
        self._library.pilot_step(*self._pointers)
        return self._action.astype(float)


@functools.cache
def learned(plant, quick):
    env = gym.make(PLANTS[plant])
    return env, PILCO.from_env(env, seed=0).learn(env, 1 if quick else 3, progress=False).policy


def microcontroller(bench):
    rows = []
    for plant in PLANTS:
        env, policy = learned(plant, bench.quick)
        for real in ("double", "float"):
            program = InC(policy, folder := bench.folder / plant / real, real)
            scores = mbrl.evaluate(env, program, 1 if bench.quick else 20, 0)
            (folder / "main.c").write_text(FIRMWARE.format(real=real))
            subprocess.run([*CORTEX_M4, "main.c", "pilot.c", "-lm"], cwd=folder, check=True)
            sizes = subprocess.check_output(["arm-none-eabi-size", folder / "a.out"], text=True)
            text, data, bss = map(int, sizes.splitlines()[1].split()[:3])
            frames = [
                line for path in folder.glob("*.su") for line in path.read_text().splitlines()
            ]
            stack = sum(int(line.split("\t")[1]) for line in frames)
            row = {"plant": plant, "in": real, "success": scores["success"]}
            row |= {"return": f"{scores['return']:.3f}", "flash_kB": (text + data) / 1e3}
            rows.append(row | {"static_B": data + bss, "stack_B": stack})
    show("A policy in closed loop, and its size on a Cortex-M4", pd.DataFrame(rows))


def light(bench):
    rows = []
    for plant in PLANTS:
        (env, policy), file = learned(plant, bench.quick), bench.folder / f"{plant}.mbrl"
        started = time.process_time()
        policy.save(file)
        saved = time.process_time() - started
        seen = json.dumps(mbrl.run_episode(env, policy, seed=0).observations.tolist())
        for form, flag in {"light": "null", "full": "false"}.items():
            printed = subprocess.check_output(
                [sys.executable, "-c", ROBOT, file, flag], input=seen, text=True
            )
            rows.append({"plant": plant, "form": form, "save_s": saved} | json.loads(printed))
    show("A new process that loads a policy and runs it, in CPU time", pd.DataFrame(rows))


if __name__ == "__main__":
    main("export", __doc__, [light, microcontroller])
