"""From a CSV of recordings to C for a stream: `python examples/accelerometer_to_c.py`.

The recordings are simulated: a wrist's accelerometer at 50 Hz, worn a little askew, while its
wearer walks, runs or shivers. All three move it equally hard, so only the rhythm tells them apart.
"""

import subprocess
from pathlib import Path

import numpy as np
import pandas as pd

import spikewright as sw

HERTZ = {"walk": 1.8, "run": 3.2, "shiver": 7.0}
AXES = ["x", "y", "z"]
UPRIGHT = [[0, 0, 1], [1, 0, 0]]  # The directions of gravity and of the swing.
rng = np.random.default_rng(0)


def simulated(take, activity):
    """One row for each sample, in g."""
    seconds = np.arange(rng.integers(60, 100)) / 50
    gravity, swing = (each / np.linalg.norm(each) for each in rng.normal(UPRIGHT, 0.3, (2, 3)))
    wave = np.sin(2 * np.pi * (HERTZ[activity] * rng.uniform(0.85, 1.15) * seconds + rng.random()))
    readings = gravity + np.outer(wave, swing) + rng.normal(0, 0.1, (len(seconds), 3))
    return pd.DataFrame(readings.round(3), columns=AXES).assign(take=take, activity=activity)


Path("runs").mkdir(exist_ok=True)
takes = [simulated(take, activity) for take, activity in enumerate([*HERTZ] * 100)]
pd.concat(takes).to_csv("runs/wrist.csv", index=False)

method, table = (
    sw.Backprop(hidden=32, layers=1, epochs=30, batch_size=16),
    sw.Table(recording="take"),
)
run = sw.train("runs/wrist.csv", method, target="activity", table=table, out="runs/wrist")
check = sw.export(run, "runs/wrist-firmware", integer=True, prefix="wrist").summary()
print(f"test recordings: {run.score:.1%} right in Python, and {check['score']:.1%} in integer C")

sources = "runs/wrist-firmware/wrist.c", "runs/wrist-firmware/examples/wrist_main.c"
subprocess.run(["cc", "-O2", *sources, "-o", "runs/wrist-firmware/wrist"], check=True)
for activity in HERTZ:
    samples = simulated(0, activity)[AXES].to_csv(sep=" ", header=False, index=False)
    answers = subprocess.check_output("runs/wrist-firmware/wrist", input=samples, text=True).split()
    print(f"a new {activity}: {answers[9]} after 10 samples, and {answers[-1]} at its end")
