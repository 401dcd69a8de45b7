import os
import subprocess
import sys
from pathlib import Path

SCRIPT = """
import spikewright as sw
from mine import Counter

print("spikes", sw.Network.recurrent([[0]], Counter()).simulate([[1.0]] * 12).sum())
"""
NEURON = """
import spikewright as sw

LIMIT = {limit}

def charge(v, current):
    return v + current * {factor}

class Counter(sw.LIF):
    name = "counter"

    @staticmethod
    def step(state, current, params, fire):
        v = charge(state[0], current)
        spike = fire(v, LIMIT)
        return (v * (1 - spike),), spike
"""


def test_kernels_are_reused_until_anything_in_the_step_changes(tmp_path):
    settings = {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_DEBUG_CACHE": "1"}

    def run(limit, factor):
        Path("mine.py").write_text(NEURON.format(limit=limit, factor=factor))
        line = [sys.executable, "-B", "-c", SCRIPT]
        output = subprocess.check_output(line, env=os.environ | settings, text=True)
        return "data saved" in output, float(output.split()[-1])

    assert run(limit=4, factor=1) == (True, 3)
    assert run(limit=4, factor=1) == (False, 3)
    assert run(limit=6, factor=1) == (True, 2)
    assert run(limit=6, factor=2) == (True, 4)


def test_a_second_training_compiles_nothing(command):
    train = ["train", "CartPole-v1", "--set", "generations=1"]
    command(*train)
    command.options["env"]["NUMBA_DEBUG_CACHE"] = "1"
    log = command(*train).stderr
    assert "data loaded" in log
    assert "data saved" not in log
