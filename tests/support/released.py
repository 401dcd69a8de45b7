"""Store this release's agents and runs under data/, for every later release to open.

Run it once for each release whose formats differ, and never change what it has stored:
`PYTHONPATH=tests:examples python -m support.released`.
"""

import json
from contextlib import suppress

import numpy as np
from adaptive_neuron import AdaptiveLIF
from toys import Side, brief, interrupt, quick

import spikewright as sw
from spikewright.model.calibration import Calibration
from support.paths import DATA


def observations(agent):
    rng, layout = np.random.default_rng(0), agent.design.observations
    if layout.picture:
        return rng.integers(256, size=(30, *layout.picture.shape), dtype=np.uint8)
    return agent.scaling.center + rng.normal(size=(30, layout.size)) / agent.scaling.gain


def actions(agent):
    agent.reset(1)
    return [np.asarray(agent.act(each)).tolist() for each in observations(agent)]


def values(agent):
    """The network's own, whatever advantage learning has done to them."""
    agent = agent.calibrated(Calibration())
    return [[round(float(q), 5) for q in agent.q_values(each)] for each in observations(agent)]


def store_neurons(folder):
    """Deep agents whose weights are not on the scale of `lif`."""
    method = brief(
        steps=600,
        block_steps=150,
        hidden=(8, 8),
        validate_every=1,
        gamma=0,
        update_every=4,
        learning_starts=100,
        learning_rate=0.01,
    )
    expected = {}
    for neuron in (sw.Izhikevich(), sw.CubaLIF(), AdaptiveLIF(jump=2)):
        run = sw.train("Sign-v0", method, neuron=neuron)
        run.agent.save(folder / f"{neuron.name}.safetensors")
        expected[neuron.name] = {"actions": actions(run.agent), "values": values(run.agent)}
        expected[neuron.name]["losses"] = [each["loss"] for each in run.metrics[2:]]
    with suppress(KeyboardInterrupt):
        out = folder / "cuba-lif-unfinished"
        sw.train("Sign-v0", method, neuron="cuba-lif", out=out, callback=interrupt)
    (folder / "neurons.json").write_text(json.dumps(expected))


def store(folder):
    store_neurons(folder)
    deep = {"steps": 600, "block_steps": 150, "hidden": (8,), "validate_every": 1}
    growing = {"population": 12, "hidden": 1, "validate_every": 1, "add_neuron": 0.3}
    jobs = {
        "neat": ("Pendulum-v1", quick(**growing)),
        "table": ("iris", quick(**growing)),
        "dqn": ("CartPole-v1", brief(**deep)),
        "dqn-image": (Side, brief(**deep, convolutions=[(4, 4, 4)])),
    }
    expected = {}
    for name, job in jobs.items():
        run = sw.train(*job, out=folder / name)
        expected[name] = {"score": run.score, "steps": run.steps, "actions": actions(run.agent)}
        if name in ("neat", "dqn"):
            with suppress(KeyboardInterrupt):
                sw.train(*job, out=folder / f"{name}-unfinished", callback=interrupt)
    (folder / "expected.json").write_text(json.dumps(expected))
    for lock in folder.glob("*/.lock"):
        lock.unlink()


if __name__ == "__main__":
    store(DATA / sw.__version__)
