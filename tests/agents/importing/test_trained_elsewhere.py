"""Models of snnTorch and Norse, through their own exporters and NIR, against those models."""

import json
import warnings

import nir
import numpy as np
import pytest
import snntorch as snn
import torch
from numpy.testing import assert_allclose, assert_array_equal
from snntorch.export_nir import export_to_nir
from support import reference
from torch import nn

import spikewright as sw

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
STEPS = 60


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def stronger(model, gain):
    for module in model.modules():
        if isinstance(module, nn.Linear | nn.Conv2d):
            module.weight.data = (module.weight.data + module.weight.data.std() / 4) * gain
    return model


def spread(shape, low, high):
    return torch.empty(shape).uniform_(low, high)


def leaky(shape, reset, **options):
    beta, threshold = torch.full(shape, 0.85), torch.full(shape, 0.9)
    return snn.Leaky(beta, threshold, init_hidden=True, reset_mechanism=reset, **options)


def dense(reset):
    own = {"init_hidden": True, "reset_mechanism": reset}
    # A beta that has been learned past 1 is clamped.
    beta = torch.cat([spread(14, 0.5, 0.95), torch.tensor([1.0, 1.1])])
    return (8,), [
        nn.Linear(8, 16),
        snn.Leaky(beta, spread(16, 0.7, 1.3), **own),
        nn.Linear(16, 6, bias=False),
        snn.Synaptic(spread(6, 0.3, 0.6), spread(6, 0.6, 0.9), torch.full((6,), 2.0), **own),
    ]


def recurrent(reset):
    own = {"init_hidden": True, "reset_mechanism": reset}
    return (8,), [
        nn.Linear(8, 12),
        snn.RLeaky(0.8, linear_features=12, threshold=1.5, **own),
        nn.Linear(12, 6),
        snn.RSynaptic(0.5, 0.7, V=spread(6, -1, 1), all_to_all=False, threshold=2.0, **own),
    ]


def convolutional(reset):
    """It pools before its neurons and after them."""
    return (2, 16, 16), [
        nn.Conv2d(2, 4, 3, padding=1),
        nn.AvgPool2d(2),
        leaky((4, 8, 8), reset),
        nn.AvgPool2d(2),
        nn.Conv2d(4, 3, 3, padding=1, bias=False),
        leaky((3, 4, 4), reset),
        nn.AvgPool2d(2),
        nn.Flatten(),
        nn.Linear(12, 6),
        leaky((6,), reset),
    ]


def from_snntorch(build, reset, inputs=None):
    """The inputs and the model's spikes. Its graph is in a file."""
    shape, modules = build(reset)
    model = stronger(nn.Sequential(*modules), 2)
    inputs = (torch.rand(STEPS, *shape) < 0.3).float() if inputs is None else inputs
    with torch.no_grad():
        spikes = torch.cat([model(each[None]) for each in inputs])
        with np.errstate(divide="ignore"):
            nir.write("graph.nir", export_to_nir(model, inputs[:1], ignore_dims=[0]))
    assert 0.03 < spikes.mean() < 0.8
    return inputs.numpy(), spikes.numpy()


def assert_same_everywhere(agent, inputs, expected):
    agent.save("agent.safetensors")
    agent = sw.load("agent.safetensors", example=inputs)
    assert_allclose([agent.act(each) for each in inputs], expected, atol=1e-5)
    assert_allclose(reference.actions_in_c(agent, inputs), expected, atol=1e-5)


@pytest.mark.parametrize("reset", ["subtract", "zero"])
@pytest.mark.parametrize("build", [dense, recurrent, convolutional])
def test_a_snntorch_model_through_nir_to_c_gives_the_same_spikes(build, reset):
    inputs, spikes = from_snntorch(build, reset)
    agent = sw.load("graph.nir", reset=reset)
    assert_same_everywhere(agent, inputs, spikes)
    if build is convolutional:
        assert [each.kind for each in agent.network.layers[:2]] == ["convolution"] * 2


def small(reset):
    return (8,), [nn.Linear(8, 6), leaky((6,), reset)]


def test_snntorchs_reset_is_the_files_until_it_is_named():
    inputs, spikes = from_snntorch(small, "zero")
    with pytest.warns(UserWarning, match='reset="subtract"'):
        agent = sw.load("graph.nir")
    assert_array_equal(agent.network.simulate(inputs), spikes)
    with pytest.warns(UserWarning, match="leave out time_step"):
        sw.load("graph.nir", time_step=0.0005)


def test_a_class_is_that_with_the_most_spikes():
    inputs, spikes = from_snntorch(small, "subtract", spread(8, -0.3, 0.7).expand(25, 8))
    counts = spikes.sum(axis=0)
    assert np.diff(np.sort(counts))[-1] > 0
    held = sw.load("graph.nir", reset="subtract", window=25)
    assert_array_equal(held.act(inputs[0]), counts)
    for window, given in ((25, inputs[:1]), (None, inputs)):
        agent = sw.load("graph.nir", reset="subtract", window=window, output="class")
        assert [agent.act(each) for each in given][-1] == counts.argmax()
        assert reference.actions_in_c(agent.with_examples(given), given).flat[-1] == counts.argmax()


def test_neurons_that_never_reset_give_their_potentials():
    model = nn.Sequential(*small("zero")[1], nn.Linear(6, 2), leaky((2,), "none", output=True))
    inputs = spread((STEPS, 8), -1, 3)
    with torch.no_grad():
        potentials = torch.cat([model(each[None])[1] for each in inputs])
        nir.write("graph.nir", export_to_nir(model, inputs[:1], ignore_dims=[0]))
    agent = sw.load("graph.nir", reset="zero", last_fires=False)
    assert_allclose([agent.act(each) for each in inputs.numpy()], potentials, atol=1e-5)


@pytest.mark.parametrize("reads_out", [False, True])
def test_a_norse_model_through_nir_to_c_gives_the_same_spikes(reads_out):
    norse = pytest.importorskip("norse.torch")

    def each(size, **values):
        return {name: torch.full((size,), value) for name, value in values.items()}

    cuba = each(16, tau_mem_inv=120.0, tau_syn_inv=300.0, v_leak=0.0, v_th=0.8)
    box = each(6, tau_mem_inv=400.0, v_leak=0.0, v_th=0.5)
    modules = [
        nn.Linear(8, 16),
        norse.LIFCell(norse.LIFParameters(**cuba)),
        nn.Linear(16, 6),
        norse.LIFBoxCell(norse.LIFBoxParameters(**box)),
    ]
    if reads_out:
        leak = norse.LIBoxParameters(**each(3, tau_mem_inv=200.0, v_leak=0.0))
        modules += [nn.Linear(6, 3), norse.LIBoxCell(leak)]
    model, state, outputs = stronger(norse.SequentialState(*modules), 4), None, []
    inputs = (torch.rand(STEPS, 8) < 0.3).float()
    with torch.no_grad():
        for given in inputs:
            sent, state = model(given[None], state)
            outputs.append(sent[0].numpy())
        nir.write("graph.nir", norse.to_nir(model, inputs[:1]))
    assert np.std(outputs) > 0.1
    with pytest.warns(UserWarning, match="read as Norse"):
        agent = sw.load("graph.nir")
    assert_same_everywhere(agent, inputs.numpy(), outputs)


def test_the_commands_take_a_graph_and_its_examples(cli):
    inputs, spikes = from_snntorch(dense, "subtract")
    np.save("inputs.npy", inputs[:, None])
    graph = "graph.nir", "--graph", "reset=subtract", "--json"
    examples = "--example", "inputs.npy"

    status, printed, _ = cli("inspect", *graph, *examples)
    assert (status, json.loads(printed)["inputs"]) == (0, 8)
    assert spikes.sum(axis=1).mean() < json.loads(printed)["spikes"] < 22
    assert cli("diagnose", *graph, *examples)[0] == 0
    status, printed, _ = cli("export", *graph, *examples, "--integer", "-o", "c")
    assert (status, json.loads(printed)["decisions"]) == (0, STEPS)
    assert json.loads(printed)["score"] > 0.98

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert cli("inspect", "graph.nir")[0] == cli("export", "graph.nir", "-o", "c")[0] == 0
        for line, cure in [
            (["export", "graph.nir", "--integer", "-o", "c"], "--example FILE.npy"),
            (["evaluate", "graph.nir"], "has no task"),
            (["prune", "graph.nir", "-o", "small"], "has no task"),
            (["inspect", "graph.nir", "--graph", "env=1"], "unknown GraphOptions setting"),
            (["inspect", "graph.nir", "--example", "graph.nir"], "numpy.save"),
        ]:
            status, _, error = cli(*line)
            assert (status, cure in error) == (2, True), error


def test_a_policy_is_scored_in_the_environment_that_is_named():
    def policy(reset):
        weights = nn.Linear(4, 2, bias=False)
        weights.weight.data = torch.tensor([[-1.0], [1.0]]) * torch.tensor([0.5, 1, 15, 4])
        return (4,), [weights, leaky((2,), reset)]

    model = nn.Sequential(*policy("subtract")[1])
    nir.write("graph.nir", export_to_nir(model, torch.zeros(1, 4), ignore_dims=[0]))
    agent = sw.load("graph.nir", reset="subtract", window=20, output="class")
    assert sw.evaluate(agent, episodes=2, env="CartPole-v1", threads=1).score > 100
