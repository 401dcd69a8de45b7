"""What a release has stored must open, whole, in every later one."""

import json
import shutil

import numpy as np
import pytest
from support.paths import DATA
from support.released import actions, values

import spikewright as sw

STORED = [
    pytest.param(file.parent / name, expected, id=f"{file.parent.name}/{name}")
    for file in DATA.glob("*/expected.json")
    for name, expected in json.loads(file.read_text()).items()
]


@pytest.mark.parametrize(("folder", "expected"), STORED)
def test_a_stored_run_opens_and_its_agent_acts_as_it_did(folder, expected):
    run = sw.resume(shutil.copytree(folder, "run"))
    assert (run.score, run.metrics[-1]["steps"]) == (expected["score"], expected["steps"])
    for agent in (sw.load(folder), run.agent):
        np.testing.assert_allclose(actions(agent), expected["actions"], atol=1e-6)


@pytest.mark.parametrize("folder", sorted(DATA.glob("*/*-unfinished")), ids=lambda each: each.name)
def test_a_stored_checkpoint_goes_on_to_the_end(folder):
    before, run = sw.Run(folder).metrics, sw.resume(shutil.copytree(folder, "run"))
    assert (len(before), len(run.metrics)) == (2, 4)
    assert run.metrics[:2] == before
    assert run.score is not None


FIRST = DATA / "0.1.0"
NEURONS = json.loads((FIRST / "neurons.json").read_text())


@pytest.mark.parametrize("neuron", NEURONS)
def test_an_agent_whose_layers_scaled_their_currents_acts_as_it_did(neuron):
    sw.load(FIRST / f"{neuron}.safetensors").save("again")
    for agent in map(sw.load, (FIRST / f"{neuron}.safetensors", "again")):
        assert actions(agent) == NEURONS[neuron]["actions"]
        np.testing.assert_allclose(values(agent), NEURONS[neuron]["values"], atol=2e-5)


def test_such_a_run_goes_on_as_it_would_have():
    run = sw.resume(shutil.copytree(FIRST / "cuba-lif-unfinished", "run"))
    losses = [each["loss"] for each in run.metrics[2:]]
    assert losses == pytest.approx(NEURONS["cuba-lif"]["losses"], rel=0.02)
