"""NIR exports, read back and run by Norse, by snnTorch, and by Norse's neurons under NIRTorch."""

import dataclasses
from pathlib import Path

import mixtures
import nir
import numpy as np
import pytest
import streams
import torch
from gymnasium import spaces
from nirtorch import nir_to_torch
from norse.torch import LIBoxCell, LIBoxParameters, from_nir
from norse.torch.utils.import_nir import _import_norse_module
from snntorch.import_nir import import_from_nir
from support.agents import VECTOR, agent_for, deep, evolved, wired

import spikewright as sw

pytestmark = pytest.mark.filterwarnings("ignore:nirtorch.load is being deprecated")
IMPORTERS = {"nir-norse": from_nir, "nir-snntorch": import_from_nir}


def in_norse(file, inputs):
    graph = nir.read(file)
    dt = float(graph.metadata["dt"])
    # NIRTorch's own Affine drops the bias.
    nodes = dict.fromkeys(
        (nir.LIF, nir.CubaLIF, nir.Affine, nir.Conv2d),
        lambda node: _import_norse_module(node, dt=dt),
    )
    nodes[nir.LI] = lambda node: LIBoxCell(LIBoxParameters(1 / torch.tensor(node.tau)), dt=dt)
    return run(nir_to_torch(graph, nodes), inputs)


def run(module, inputs):
    state, outputs = None, []
    with torch.no_grad():
        for step in torch.tensor(np.array(inputs), dtype=torch.float32):
            output, state = module(step, state)
            outputs.append(output.numpy())
    return np.array(outputs)


def faithful_readers(subject, inputs, is_ours):
    """Which importer reads which export. Any that loads must give our result."""
    readers = set()
    for name, importer in IMPORTERS.items():
        for target in ("nir", name):
            try:
                sw.export(subject, "any.nir", target)
            except sw.SpikewrightError as error:
                if target == "nir" or "cannot express" not in str(error):
                    raise
                continue
            graph = nir.read("any.nir")
            try:
                module = importer(graph)
            except (AssertionError, KeyError, ValueError):
                assert target == "nir"
                continue
            assert is_ours(run(module, inputs)), (name, target)
            readers.add(name if target == name else f"plain in {name}")
    return readers


ALL_READERS = {*IMPORTERS, "plain in nir-norse"}


@pytest.mark.parametrize(
    ("neuron", "readers"),
    [
        (sw.LIF(), ALL_READERS),
        (sw.LIF(threshold=1e-7), ALL_READERS),
        (sw.CubaLIF(), set(IMPORTERS)),
        (sw.LIF(beta=0.7, synaptic_decay=0.5), set(IMPORTERS)),
        (sw.LIF(v_reset=0.4), {"nir-norse"}),
        (sw.CubaLIF(v_reset=-55), {"nir-norse"}),
    ],
)
def test_an_importer_gives_a_recurrent_networks_spikes_or_raises(neuron, readers):
    rng, scale = np.random.default_rng(0), neuron.scale
    weights, bias = rng.normal(0, 0.3, (12, 12)) * scale.weight, rng.random(12) * scale.onset
    network = sw.Network.recurrent(weights, neuron, bias)
    currents = rng.random((80, 12)) * scale.current
    ours = network.simulate(currents)
    assert 0 < ours.mean() < 0.9
    assert faithful_readers(network, currents, lambda each: np.array_equal(each, ours)) == readers


@pytest.mark.parametrize("time_step", [1e-5, 1e-4, 1e-2])
def test_snntorch_reads_no_time_step_but_its_own(time_step):
    agent = deep(2)
    sw.export(agent, "d.nir", "nir", time_step=time_step)
    given, is_ours = decision_of(agent)
    assert is_ours(run(from_nir(nir.read("d.nir"), dt=time_step), given))
    if time_step == 1e-4:
        assert is_ours(run(import_from_nir(nir.read("d.nir")), given))
        return
    with pytest.raises(AssertionError, match="v_leak"):
        import_from_nir(nir.read("d.nir"))
    with pytest.raises(sw.SpikewrightError, match="time step"):
        sw.export(agent, "d.nir", "nir-snntorch", time_step=time_step)


@pytest.mark.parametrize("neuron", ["lif", "cuba-lif", sw.LIF(beta=0.7, synaptic_decay=0.5)])
def test_a_recurrent_network_gives_our_spikes(neuron):
    rng, scale = np.random.default_rng(0), sw.Neuron.resolve(neuron).scale
    weights, bias = rng.normal(0, 0.3, (12, 12)) * scale.weight, rng.random(12) * scale.onset
    network, currents = (
        sw.Network.recurrent(weights, neuron, bias),
        rng.random((80, 12)) * scale.current,
    )
    sw.export(network, "n.nir", "nir", time_step=1e-4)
    ours = network.simulate(currents)
    assert np.array_equal(in_norse("n.nir", currents), ours)
    with pytest.raises((AttributeError, ValueError)):
        import_from_nir(nir.read("n.nir"))
    assert not np.array_equal(
        ours, sw.Network.recurrent(0 * weights, neuron, bias).simulate(currents)
    )


@pytest.mark.parametrize("bias", [0, 0.5])
@pytest.mark.parametrize("encoder", ["signed-pair", "temporal"])
@pytest.mark.parametrize("neuron", ["lif", "cuba-lif"])
def test_an_evolved_agents_outputs_spike_as_ours(neuron, encoder, bias):
    def network(design):
        size, scale = design.inputs + 8, design.neuron.scale
        weights = np.random.default_rng(1).normal(0.3, 0.5, (size, size)) * scale.weight
        weights[:, : design.inputs] = 0
        return wired(design, weights, (np.arange(size) >= design.inputs) * bias * scale.current)

    coding = {"encoder": encoder, "decoder": "voting", "window": 30}
    agent = agent_for(VECTOR, spaces.Discrete(4), network, neuron=neuron, **coding)
    (seen,), inputs = agent.record([[0.3, -0.4, 0.5]]).layers, agent.design.inputs
    given = (seen.presynaptic if encoder == "temporal" else seen.currents)[0, :, :inputs]
    ours = seen.spikes[0, :, inputs : inputs + 4]
    sw.export(agent, "a.nir", "nir")
    assert ours.any()
    assert np.array_equal(in_norse("a.nir", given), ours)
    assert encoder in nir.read("a.nir").metadata["design"]
    readers = faithful_readers(agent, given, lambda each: np.array_equal(each, ours))
    has_li = neuron == "cuba-lif" and (bias or encoder != "temporal")
    assert readers == (set(IMPORTERS) if has_li else ALL_READERS)


def decision_of(agent):
    """A deep agent's input in each step, and a check of the output that it should give."""
    space = agent.make_env().observation_space
    space.seed(0)
    observation = space.sample()
    agent.reset(0)
    values = agent.q_values(observation)
    assert values.any()
    given = agent.record([observation]).layers[0].presynaptic.reshape(-1, *agent.design.input_shape)
    return (
        np.broadcast_to(given, (8, *given.shape[1:])),
        lambda theirs: theirs.sum(axis=0).ravel() == pytest.approx(values, abs=1e-5),
    )


@pytest.mark.parametrize("number", [1, 2, 9, 10, 17, 18, 25, 26])
def test_a_deep_agent_gives_our_values(number):
    agent = deep(number)
    given, is_ours = decision_of(agent)
    sw.export(agent, "d.nir", "nir")
    assert is_ours(in_norse("d.nir", given))
    assert faithful_readers(agent, given, is_ours) == ALL_READERS


@pytest.mark.parametrize("neuron", ["lif", "cuba-lif"])
def test_convolutions_give_our_values_in_a_batch_too(neuron):
    agent = deep(4, neuron)
    given, is_ours = decision_of(agent)
    assert faithful_readers(agent, given, is_ours) == ALL_READERS
    for target, importer in IMPORTERS.items():
        sw.export(agent, "d.nir", target)
        assert is_ours(run(importer(nir.read("d.nir")), np.stack([given] * 2, axis=1))[:, 1])


@pytest.mark.parametrize(
    ("neuron", "readers"), [(sw.LIF(v_reset=0.4), {"nir-norse"}), (sw.CubaLIF(v_reset=-55), set())]
)
def test_no_importer_misreads_a_deep_agents_reset(neuron, readers):
    agent = deep(4, neuron)
    assert faithful_readers(agent, *decision_of(agent)) == readers


@pytest.mark.parametrize("neuron", [sw.LIF(beta=0.5), sw.LIF(beta=0.5, synaptic_decay=0.5)])
@pytest.mark.parametrize(
    "kinds", ["dense sparse dense", "sparse forced readout", "convolution sparse", "convolution"]
)
def test_a_bare_network_of_any_layers_gives_our_outputs(kinds, neuron):
    rng = np.random.default_rng(0)
    shape = (2, 6, 5) if kinds.startswith("convolution") else (4,)
    network = mixtures.network(kinds, shape, 6, neuron, rng)
    currents = rng.random((30, *shape))
    ours = network.simulate(currents)
    assert ours.std() > 0

    def is_ours(theirs):
        if network.layers[-1].neuron:
            return np.array_equal(theirs, ours)
        return theirs.sum(axis=0) == pytest.approx(ours, abs=1e-4)

    sw.export(network, "m.nir", "nir")
    assert is_ours(in_norse("m.nir", currents))
    assert faithful_readers(network, currents, is_ours) >= set(IMPORTERS)


@pytest.mark.parametrize(
    ("neuron", "spans", "readers"),
    [
        (sw.LIF(), {}, set(IMPORTERS)),
        (sw.CubaLIF(), {}, set(IMPORTERS)),
        (sw.LIF(), {"beta": (0.5, 0.95), "threshold": (0.5, 1.5)}, {"nir-norse"}),
        (sw.LIF(), {"v_reset": (-0.3, 0.3)}, {"nir-norse"}),
        (sw.CubaLIF(), {"tau": (20, 60), "synaptic_decay": (0.8, 0.95)}, {"nir-norse"}),
    ],
)
def test_recurrent_layers_and_a_leaky_readout_give_our_potentials(neuron, spans, readers):
    network = streams.network(neuron, spans, (4, 12, 10, 3), (0.5, 0.99))
    currents = np.random.default_rng(0).normal(size=(80, 4))
    ours = network.simulate(currents)
    assert np.diff(ours, 2, axis=0).std() > 1e-3

    def is_ours(theirs):
        return theirs == pytest.approx(ours, abs=1e-5)

    assert faithful_readers(network, currents, is_ours) == readers
    unread = sw.Network(network.layers[:-1])  # Without the LI node, Norse takes a plain graph.
    spikes = unread.simulate(currents)
    plain = faithful_readers(unread, currents, lambda each: np.array_equal(each, spikes)) - readers
    assert plain == (set() if "v_reset" in spans else {"plain in nir-norse"})
    sw.export(network, "s.nir", "nir")
    assert "v_reset" in spans or is_ours(in_norse("s.nir", currents))


def test_each_filter_keeps_its_own_values():
    (layer,) = mixtures.network(
        "convolution", (2, 6, 5), 3, sw.LIF(), np.random.default_rng(0)
    ).layers
    own = {"beta": np.float32([0.3, 0.6, 0.9]), "threshold": np.float32([0.5, 1, 2])}
    network = sw.Network([dataclasses.replace(layer, per_neuron=own)])
    currents = np.random.default_rng(0).normal(size=(30, 2, 6, 5))
    ours = network.simulate(currents)
    readers = faithful_readers(network, currents, lambda each: np.array_equal(each, ours))
    assert readers == {"nir-norse", "plain in nir-norse"}


@pytest.mark.parametrize(
    ("neuron", "decay", "what"),
    [
        (sw.Adaptive(), None, "adaptive"),
        (sw.LIF(reset="subtract"), None, "subtraction"),
        (sw.CubaLIF(reset="subtract"), None, "subtraction"),
        (sw.LIF(), (1, 1), "decay is 1"),
    ],
)
def test_a_stream_that_nir_cannot_express_is_refused(neuron, decay, what):
    with pytest.raises(sw.SpikewrightError, match=f"cannot express.*{what}.*--to c"):
        sw.export(streams.network(neuron, {}, (4, 5, 2), decay), "a.nir", "nir")


def test_an_export_names_its_reader():
    reader = sw.export(deep(2), "d.nir", "nir-snntorch").summary()["reader"]
    assert reader.startswith("only snnTorch")
    assert nir.read("d.nir").metadata["reader"] == reader


def test_what_nir_cannot_express_is_refused():
    started = sw.Network.recurrent(np.eye(2), sw.CubaLIF(v_start=0))
    forced = mixtures.agent_of("forced readout", "direct", "greedy", sw.LIF())
    oblong = mixtures.network("convolution", (2, 7, 6), 3, sw.LIF(), np.random.default_rng(0))
    for subject in (evolved(0), evolved(3), evolved(5), deep(7), started, forced, oblong):
        with pytest.raises(sw.SpikewrightError, match=r"cannot express.*--to c"):
            sw.export(subject, "a.nir", "nir")
    assert not list(Path().iterdir())


def test_only_an_earlier_export_is_replaced():
    for _ in range(2):
        sw.export(evolved(1), "a.nir", "nir")
    Path("b.nir").write_text("mine")
    edited = nir.read("a.nir")
    edited.nodes["weights1"].weight *= 2
    nir.write("a.nir", edited)
    for file in ("a.nir", "b.nir"):
        with pytest.raises(sw.SpikewrightError, match="not written by an export"):
            sw.export(evolved(1), file, "nir")
