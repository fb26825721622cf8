"""One trial on a rig. This one is simulated; for yours, rewrite `read` and `write`.

mbrl new examples/hardware_rig.toml --out pendulum
python examples/hardware_trial.py pendulum trial1.csv
mbrl add pendulum trial1.csv --improve   # and again from the second line, with trial2.csv
"""

import sys
from pathlib import Path
from subprocess import PIPE, Popen

import mbrl
from controllers import load

if len(sys.argv) != 3:
    sys.exit(__doc__)
folder, log = map(Path, sys.argv[1:])
spec, policy = mbrl.read_rig(folder / "rig.toml").spec, load(folder / "next.mbrl")

simulator = [sys.executable, Path(__file__).with_name("hardware_simulator.py")]
with Popen(simulator, stdin=PIPE, stdout=PIPE, text=True, start_new_session=True) as port:

    def read():
        print("?", file=port.stdin, flush=True)
        return [float(port.stdout.readline())]  # the policy derives the velocity

    def write(action):
        print(action[0], file=port.stdin, flush=True)

    read()  # waits until the rig has started
    print(mbrl.run_on_hardware(policy, spec, read, write, steps=80, log=log, timeout=1.0))
