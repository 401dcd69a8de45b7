"""Graphs written by hand or by our export, and files that must be refused."""

import json
import os
import time
from itertools import pairwise
from pathlib import Path

import h5py
import nir
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import fuzz
from support.agents import evolved, plain_agent

import spikewright as sw
from spikewright.agents.importing.nir_file import COPY

RNG = np.random.default_rng(0)
INPUTS = np.float32(RNG.random((40, 3)) < 0.5)


def lif(size=4, **values):
    values = {"tau": 0.004, "r": 2, "v_leak": 0, "v_threshold": 1, "v_reset": 0} | values
    return nir.LIF(**{name: np.full(size, each, float) for name, each in values.items()})


def write(extra_edges=(), **nodes):
    """A chain, with weights and neurons unless they are replaced."""
    usual = {"weights": nir.Linear(np.ones((4, 3))), "neurons": lif()}
    ends = {"input": nir.Input(np.array([3]))}, {"output": nir.Output(np.array([4]))}
    nodes = ends[0] | usual | nodes | ends[1]
    edges = [*pairwise(nodes), *extra_edges]
    nir.write("graph.nir", nir.NIRGraph(nodes, edges, type_check=False))


def load(**options):
    return sw.load("graph.nir", **{"time_step": 0.001} | options)


def test_a_plain_graph_takes_euler_steps_of_nirs_equations():
    """With a rest and a reset of its own, and a cycle in a graph within the graph."""
    weights, loop, bias = RNG.normal(2, 3, (4, 3)), RNG.normal(0, 2, (4, 4)), RNG.normal(size=4)
    own = {"tau_syn": 0.003, "r": 1.5, "w_in": 0.8, "v_leak": -1, "v_threshold": 0.5, "v_reset": -2}
    tau = np.array([0.002, 0.003, 0.005, 0.008])
    neurons = nir.CubaLIF(tau_mem=tau, **{k: np.full(4, float(v)) for k, v in own.items()})
    inner = {"in": nir.Input(np.array([4])), "lif": neurons, "out": nir.Output(np.array([4]))}
    edges = [*pairwise(inner), ("lif", "loop"), ("loop", "lif")]
    cell = nir.NIRGraph(inner | {"loop": nir.Affine(loop, bias)}, edges)
    write(weights=nir.Linear(weights), neurons=cell)

    current, potential, spikes = 0, -1, [np.zeros(4)]
    for given in INPUTS:
        current += 0.001 / 0.003 * (0.8 * (weights @ given + loop @ spikes[-1] + bias) - current)
        potential += 0.001 / tau * (-1 - potential + 1.5 * current)
        spikes.append(potential > 0.5)
        potential = np.where(spikes[-1], -2, potential)
    assert 0.1 < np.mean(spikes) < 0.7
    assert_array_equal(load().network.simulate(INPUTS), spikes[1:])


def test_a_potential_at_the_threshold_does_not_fire():
    write(neurons=lif(tau=0.001, r=1, v_threshold=2))
    assert_array_equal(load().network.simulate([[1, 1, 0], [1, 1, 1]])[:, 0], [0, 1])


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ({"wait": nir.Delay(np.ones(4))}, r"'wait' \(Delay\) is not supported"),
        ({"neurons": nir.IF(np.ones(4), np.ones(4))}, r"'neurons' \(IF\) is not supported"),
        ({"neurons": nir.Scale(np.ones(4))}, "no LIF or CubaLIF"),
        ({"extra_edges": [("input", "neurons")]}, "'input' .* feeds 2 others"),
        ({"extra_edges": [("neurons", "weights")]}, "'neurons' .* leads back"),
        ({"extra_edges": [("neurons", "nowhere")]}, "'nowhere', which is no node"),
        ({"weights": nir.Linear(np.ones((4, 5)))}, r"'weights' .* \[4, 5\] do not fit"),
        ({"weights": nir.Linear(np.full((4, 3), np.nan))}, "must be finite"),
        ({"neurons": lif(5)}, r"'neurons' .* \[5\] do not fit"),
        ({"neurons": lif(tau=0.0005)}, "at least the step of 0.001 s"),
        ({"neurons": lif(v_threshold=-1)}, "threshold must lie above"),
    ],
)
def test_what_cannot_be_run_is_named(nodes, cause):
    write(**nodes)
    with pytest.raises(sw.SpikewrightError, match=cause):
        load()


def test_no_time_step_is_guessed():
    write()
    with pytest.raises(sw.SpikewrightError, match="give time_step="):
        sw.load("graph.nir")


def virtual(group):
    layout = h5py.VirtualLayout((4, 3), float)
    layout[:] = h5py.VirtualSource("other.h5", "weight", (4, 3))
    group.create_virtual_dataset("weight", layout)


def with_plugin(group):
    options = {"compression": 32001, "allow_unknown_filter": True}
    group.create_dataset("weight", (4, 3), float, **options)


def in_a_circle(group):
    group["weight"] = group.parent


SPOILERS = {
    "is a link": lambda g: g.update(weight=h5py.ExternalLink("other.h5", "weight")),
    "never followed": lambda g: g.update(weight=h5py.SoftLink("/version")),
    "in another file": virtual,
    "never opened": lambda g: g.create_dataset("weight", (4, 3), float, external="other.h5"),
    "needs a filter": with_plugin,
    "claims more data": lambda g: g.create_dataset("weight", (10**5, 10**5), float, chunks=True),
    "neither numbers nor text": lambda g: g.update(weight=np.void(b"cos\nsystem\n")),
    "nested more than": in_a_circle,
}


@pytest.mark.parametrize("cause", SPOILERS)
def test_a_file_reaches_nothing_outside_it_and_is_refused_quickly(cause):
    write()
    with h5py.File("graph.nir", "r+") as file:
        del (group := file["node/nodes/weights"])["weight"]
        SPOILERS[cause](group)
    os.mkfifo("other.h5")  # Opening it would wait for ever.
    start = time.monotonic()
    with pytest.raises(sw.SpikewrightError, match=cause):
        load()
    assert time.monotonic() - start < 8


def test_a_file_that_is_cut_short_or_too_large_is_refused():
    write()
    os.truncate("graph.nir", Path("graph.nir").stat().st_size // 2)
    with pytest.raises(sw.SpikewrightError, match="damaged"):
        load()
    os.truncate("graph.nir", 2**31 + 1)
    with pytest.raises(sw.SpikewrightError, match="larger than the limit"):
        load()


def test_a_damaged_graph_works_or_is_refused(command):
    outcomes = json.loads(command.python(fuzz.__file__, "--graphs", "--files", 10))
    assert outcomes["refused"] > 3


def test_our_own_export_loads_back_as_the_agent():
    agent = evolved(2)
    sw.export(agent, "graph.nir", "nir")
    observations = agent.make_env().observation_space
    observations.seed(0)
    episode = [observations.sample() for _ in range(10)]
    back = sw.load("graph.nir")
    assert back.design == agent.design
    assert_array_equal(back.record(episode).actions, agent.record(episode).actions)


def test_a_bare_network_comes_back_as_an_agent_that_gives_its_spikes():
    network = sw.Network.recurrent(RNG.normal(0, 30, (3, 3)), "cuba-lif")
    spikes = network.simulate(currents := 600 * INPUTS)
    assert spikes.any()
    sw.export(network, "graph.nir", "nir")
    agent = sw.load("graph.nir")
    assert_array_equal([agent.act(each) for each in currents], spikes)


def test_our_own_export_is_read_from_its_nodes_once_it_is_edited():
    def numbers(*shape):
        return np.float32(RNG.integers(-6, 9, shape) / 8)

    neuron = sw.LIF(beta=0.5, synaptic_decay=0.5, v_reset=-0.25)
    hidden = sw.Dense(numbers(6, 3), numbers(6), neuron, recurrent=numbers(6, 6) / 2)
    readout = sw.Readout(numbers(2, 6), numbers(2), decay=np.float32([0.5, 0.75]))
    agent = plain_agent([hidden, readout], 1, carry_state=True)
    sw.export(agent, "graph.nir", "nir")
    with h5py.File("graph.nir", "r+") as file:
        assert COPY in file["node/metadata"]
        for name in ("weight", "bias"):
            file[f"node/nodes/weights2/{name}"][...] *= 2
    with pytest.warns(UserWarning, match="edited since"):
        back = sw.load("graph.nir")
    assert_allclose(back.network.simulate(INPUTS), 2 * agent.network.simulate(INPUTS), atol=1e-5)
