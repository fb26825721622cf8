"""Every feature's CPU time and peak memory from Python, the shell and C, at two sizes of input.

It prints the manual's table, and needs Linux and `cc`. `--quick` runs the small size of a few
parts. This process imports nothing heavy, since a child's peak memory starts at its parent's.
"""

import compileall
import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.common import Bench

ROOT = Path(__file__).parents[2]
SCALES = 1, 10
QUICK = "logs", "policy"
FURUTA, PENDULUM = "mbrl/FurutaSwingUp-v0", "mbrl/PendulumSwingUp-v0"
TRANSFER = "--source-trials 1 --vary gravity=9 --trials 1"
TUNE = "--experiment benchmarks.interfaces.calls:settling --over gain=0.1..20:log"

# For each function in calls.py: the commands that follow it, and may use the files that it leaves.
# A command has its name, its arguments, its small size, which stands for {n}, and the size's unit.
PARTS = {
    "logs": [("inspect", "long.csv", 20_000, "rows"), ("--help", "", 0, "")],
    "models": [("fit", "trials.csv --spec rig.toml", 280, "steps")],
    "pilco": [
        ("new", "rig.toml --out rig", 0, ""),
        ("add", "rig trials.csv", 70, "steps"),
        ("undo", "rig", 70, "steps"),
        ("add --improve", "rig trials.csv", 70, "steps"),
        ("learn", f"{FURUTA} --trials {{n}} --out run", 1, "trial"),
        ("run", "run/learner.mbrl --episodes {n}", 1, "episode"),
    ],
    "policy": [("export", "policy.mbrl", 20, "basis functions")],
    "mpc": [],
    "mpc_learner": [],
    "adjustment": [("transfer", f"{FURUTA} {TRANSFER} --episodes {{n}}", 1, "test episode")],
    "qlearning": [("curriculum", "--trials {n} --tests 1", 2, "trials")],
    "servoing": [("servo", "mbrl/WristCamera-v0 --steps {n} --trials 0 --episodes 1", 30, "steps")],
    "imitation": [
        ("imagine", "--steps {n}", 6, "batches"),
        ("imitate", "--network pose.mbrl --episodes {n}", 1, "episode"),
    ],
    "play": [
        ("play", "benchmarks.interfaces.calls:Puck-v0 --trials {n} --episodes 1", 3, "trials")
    ],
    "grasping": [("grasp", "--attempts {n} --pretraining 5 --tests 1", 10, "attempts")],
    "studies": [
        ("study", f"{PENDULUM} --seeds {{n}} --trials 1 --episodes 1 --jobs 1", 1, "seed"),
        ("tune", f"{TUNE} --candidates {{n}} --jobs 1", 8, "candidates"),
    ],
}


def run(folder, *arguments):
    """Run Python on one thread. Returns its CPU time [s] and its peak [MB]."""
    variables = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": str(ROOT)}
    line = [sys.executable, *map(str, arguments)]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(line, cwd=folder, env=variables, **streams) as child:
        printed = child.stdout.read().decode()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"This failed in {folder}: {shlex.join(line)}\n{printed}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def in_python(part, scale, folder):
    """A part's rows: the call, the interface, the size, its unit, seconds and megabytes."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    run(folder, "-m", "benchmarks.interfaces.calls", part, scale)
    return [json.loads(line) for line in (folder / "rows.jsonl").read_text().splitlines()]


def in_shell(part, scale, folder):
    shutil.rmtree(copy := folder / "shell", ignore_errors=True)
    shutil.copytree(folder, copy)
    rows, main = [], "from controllers.cli.app import main; main()"
    for name, arguments, size, unit in PARTS[part]:
        costs = run(copy, "-c", main, *name.split(), *arguments.format(n=size * scale).split())
        rows.append([f"`mbrl {name}`", "Shell", size * scale, unit, *costs])
    return rows


def measured(part, scale, bench):
    """The rows that an earlier run kept, or new ones. A run in which numba compiled is repeated."""
    folder = bench.folder / f"{part}-{scale}"
    if not (file := folder.with_suffix(".json")).exists():
        print(f"Measuring {folder.name}", file=sys.stderr, flush=True)
        rows = []
        for measure in in_python, in_shell:
            started, found = time.time(), measure(part, scale, folder)
            compiled = any(code.stat().st_mtime > started for code in ROOT.glob("[cm]*/**/*.nbc"))
            rows += measure(part, scale, folder) if compiled else found
        file.write_text(json.dumps(rows))
    return json.loads(file.read_text())


def duration(seconds):
    seconds = float(f"{seconds:.2g}")
    thousands = (seconds < 0.1) + (seconds < 1e-4)
    return f"{seconds * 1000**thousands:.3g} {['s', 'ms', 'µs'][thousands]}"


def markdown(rows):
    """One call's row in the table, from its row at each scale."""
    (call, *_), (interface, *_), sizes, (unit, *_), seconds, peaks = zip(*rows, strict=True)
    inputs = f"{sizes[0]:,} {unit}" if unit else ""
    cells = call, interface, inputs, *map(duration, seconds), *(f"{peak:.0f}" for peak in peaks)
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    bench = Bench.from_command_line("interfaces", __doc__, PARTS)
    parts = [part for part in bench.parts if not bench.quick or part in QUICK] or bench.parts
    scales = SCALES[:1] if bench.quick else SCALES
    for package in "mbrl", "controllers", "benchmarks":  # as an install does
        compileall.compile_dir(ROOT / package, quiet=1)
    figures = [name if k == 1 else f"At {k}×" for name in ("Time", "Peak [MB]") for k in scales]
    header = ["Call", "From", "Input", *figures]
    print(f"| {' | '.join(header)} |\n{'| --- ' * len(header)}|")
    for part in parts:
        for rows in zip(*(measured(part, scale, bench) for scale in scales), strict=True):
            print(markdown(rows), flush=True)
