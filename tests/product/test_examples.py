"""The jobs in examples/, on a small budget."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from support import chips
from support.paths import EXAMPLES


def run_reduced(command, name, **budget):
    script = (EXAMPLES / name).read_text()
    for setting, value in budget.items():
        script = re.sub(rf"{setting}=[\d_]+", f"{setting}={value}", script)
    Path(name).write_text(script)
    return command.python(name)


def test_a_servo_with_a_hidden_speed_needs_a_memory_and_becomes_c(command):
    output = run_reduced(command, "servo_to_c.py", generations="12, population=48")
    forgetful, servo = map(float, re.findall(r"^\w+: (\S+)$", output, re.MULTILINE))
    assert servo > forgetful + 3
    chips.run(chips.on_host("runs/servo-firmware", "self_test", prefix="servo"))


def test_an_lqr_is_imitated_tuned_compared_and_exported(command):
    shutil.copy(EXAMPLES / "balancer.py", ".")
    output = run_reduced(command, "balancer_to_c.py", steps=12_000, episodes=10)
    lqr, *ours = map(float, re.findall(r"([\d.]+) of 300", output))
    assert len(ours) == 2
    assert min(ours) > 0.98 * lqr > 285
    chips.run(chips.on_host("runs/balancer-firmware", "self_test", prefix="balancer"))
    assert "Balancer-v0" in Path("runs/balancer.html").read_text(encoding="utf-8")


def test_a_new_neuron_goes_through_everything(command):
    output = run_reduced(command, "adaptive_neuron.py", generations=1, steps=600, seeds=1)
    assert "adaptive-lif" in Path("runs/vs/report.html").read_text(), output
    for method in ("neat", "dqn"):
        chips.run(chips.on_host(f"runs/{method}-c", "self_test"))
    assert "--import" in command("inspect", "runs/dqn.safetensors").stderr
    result = command("inspect", "runs/dqn.safetensors", "--import", "adaptive_neuron.py", "--json")
    assert json.loads(result.stdout)["neuron"] == "adaptive-lif"


def test_recordings_become_c_that_takes_a_sample_at_a_time(command):
    output = run_reduced(command, "accelerometer_to_c.py")
    original, integer = map(float, re.findall(r"([\d.]+)%", output))
    assert min(original, integer) > 75  # Chance is 33.
    assert len(re.findall(r"^a new .*(walk|run|shiver) at its end$", output, re.MULTILINE)) == 3


def test_a_spreadsheet_becomes_predictions():
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    line = ["sh", EXAMPLES / "pumps" / "predict.sh"]
    output = subprocess.check_output(line, env=os.environ | {"PATH": path}, text=True)
    rows = list(csv.DictReader(output[output.index("Pump,") :].splitlines()))
    assert [row["Pump"] for row in rows] == [f"P-{number}" for number in range(2001, 2009)]
    assert float(re.search(r"^score +(\S+)", output).group(1)) > 0.85
