"""Timing a call in this process, or a step in another, and noting it in rows.jsonl."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

STEPS_IN_C = r"""
#include <stdio.h>
#include <time.h>
#include "pilot.h"
static pilot_memory memory;
static double seen[1000][PILOT_OBSERVATIONS], action[PILOT_ACTIONS];
int main(void) {
  size_t count = fread(seen, sizeof *seen, 1000, fopen("seen.bin", "rb")), steps = 0, peak = 0;
  clock_t started = clock();
  while (clock() - started < CLOCKS_PER_SEC / 10) {
    pilot_reset(&memory);
    for (size_t t = 0; t < count; t++, steps++) pilot_step(&memory, seen[t], action);
  }
  double seconds = (double)(clock() - started) / CLOCKS_PER_SEC / steps;
  FILE *status = fopen("/proc/self/status", "r");
  for (char line[256]; fgets(line, 256, status);) sscanf(line, "VmHWM: %zu", &peak);
  printf("%g %g", seconds, peak / 1024.0);
}
"""
STEPS_IN_LIGHT_FORM = """
import sys, time
import numpy as np
from benchmarks.interfaces.meter import peak
from controllers import load
policy = load("policy.mbrl", light=True)
seen = np.fromfile("seen.bin").reshape(int(sys.argv[1]), -1)
policy(seen[0])
ready = time.process_time()
for row in [*seen] * 10:
    policy(row)
print(ready, (time.process_time() - ready) / (10 * len(seen)), peak())
"""


def peak():
    """[MB] so far. Unlike `ru_maxrss`, it doesn't start at the parent's."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def note(call, interface, size, seconds, megabytes):
    with Path("rows.jsonl").open("a") as file:
        print(json.dumps([call, interface, *size, float(seconds), float(megabytes)]), file=file)


def timed(call, size, work, repeats=1):
    """Note the least time of `work`, whose input has a `size`: a count and a unit."""
    times = []
    for _ in range(repeats):
        started = time.process_time()
        result = work()
        times.append(time.process_time() - started)
    note(call, "Python", size, min(times), peak())
    return result


def stepped(call, size, policy, env, steps=70):
    """Note a policy's median step in a closed loop. Returns the observations."""
    seen, times = [env.reset(seed=0)[0]], []
    policy.reset()
    for _ in range(steps):
        started = time.process_time()
        action = policy(seen[-1])
        times.append(time.process_time() - started)
        action = action.astype(env.action_space.dtype).reshape(env.action_space.shape)[()]
        observation, _, *ends, _ = env.step(action)
        seen.append(env.reset()[0] if any(ends) else observation)
    note(call, "Python", size, np.median(times), peak())
    return seen


def stepped_in_c(call, size, seen):
    """Note the mean step of pilot.c, on the observations that Python's controller saw."""
    np.array(seen, float).tofile("seen.bin")
    Path("main.c").write_text(STEPS_IN_C)
    subprocess.run(["cc", "-O2", "main.c", "pilot.c", "-lm"], check=True)
    note(call, "C", size, *subprocess.check_output("./a.out").split())


def stepped_in_light_form(call, size, seen):
    """Note the start and the mean step of a program that loads policy.mbrl."""
    np.array(seen, float).tofile("seen.bin")
    printed = subprocess.check_output([sys.executable, "-c", STEPS_IN_LIGHT_FORM, str(len(seen))])
    start, step, megabytes = printed.split()
    note(call, "Light form", size, step, megabytes)
    note("A whole program, to its first action", "Light form", size, start, megabytes)
