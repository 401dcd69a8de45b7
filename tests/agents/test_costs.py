"""Costs against NeuroBench's, and agents that are small by design."""

import dataclasses

import numpy as np
import pytest
import torch
from neurobench.metrics.static import ConnectionSparsity, Footprint
from neurobench.metrics.workload import ActivationSparsity, SynapticOperations
from neurobench.models import TorchModel
from support.agents import deep, evolved
from torch import nn
from toys import Sign, quick

import spikewright as sw
from spikewright.agents.costs import Activity
from spikewright.model.formula import operations


class Neurons(nn.Module):
    """Hands on spikes that are known, for NeuroBench to count."""

    def __init__(self, spikes, variables):
        super().__init__()
        self.steps = iter(torch.tensor(spikes)[:, None])
        self.register_buffer("state", torch.zeros(variables, spikes[0].size))

    def forward(self, _):
        return next(self.steps)


def connection(weights, stride=1):
    weights = torch.tensor(weights)
    sizes = weights.shape[1], weights.shape[0], *weights.shape[2:3]
    module = nn.Linear(*sizes) if weights.ndim == 2 else nn.Conv2d(*sizes, stride)
    module.weight.data = weights
    return module


def ours_and_neurobenchs(agent, record, modules, play):
    model = TorchModel(nn.ModuleList(modules))
    model.add_activation_module(Neurons)
    model.register_hooks()
    play()
    sample = None, (torch.zeros(1), None)
    counts = SynapticOperations()(model, *sample)
    activity = Activity.of(agent.design, agent.network, [record])
    ours = sw.inspect(dataclasses.replace(agent, activity=activity))
    assert ours.synaptic_operations > 0
    assert (ours.accumulates, ours.multiply_accumulates) == (
        counts["Effective_ACs"],
        counts["Effective_MACs"],
    )
    assert ours.activation_sparsity == pytest.approx(ActivationSparsity()(model, *sample))
    assert ours.connection_sparsity == pytest.approx(ConnectionSparsity()(model), abs=1e-4)
    return ours.footprint_bytes, Footprint()(model)


def one_decision(agent):
    space = agent.make_env().observation_space
    space.seed(0)
    return agent.record([space.sample()])


@pytest.mark.parametrize("number", [0, 1, 4, 6])
def test_a_recurrent_networks_counts(number):
    agent = evolved(number)
    record, (layer,) = one_decision(agent), agent.network.layers
    weights = np.zeros((layer.size, layer.size), np.float32)
    weights[layer.post, layer.pre] = layer.weights
    synapses, neurons = connection(weights), Neurons(record.layers[0].spikes[0], 1)

    def play():
        for sent in torch.tensor(record.layers[0].presynaptic[0])[:, None]:
            neurons(synapses(sent))

    ours_and_neurobenchs(agent, record, [synapses, neurons], play)


@pytest.mark.parametrize("number", [0, 2, 4, 5, 7])
def test_a_deep_networks_counts(number):
    agent = deep(number)
    agent.network.layers[0].weights[::2, 0] = 0
    record, neuron = one_decision(agent), agent.design.neuron
    signals = [record.layers[0].presynaptic[0], *(each.spikes[0] for each in record.layers[:-1])]
    variables = (len(neuron.rest()) + bool(neuron.synaptic_decay)) * neuron.spiking
    synapses = [connection(e.weights, getattr(e, "stride", 1)) for e in agent.network.layers]
    neurons = [Neurons(each, variables) for each in signals[1:]]

    def play():
        for layer, given in zip(synapses, signals, strict=True):
            for step in torch.tensor(given)[:, None]:
                layer(step.flatten(1) if isinstance(layer, nn.Linear) else step)
        for layer in neurons:
            for _ in range(agent.design.window):
                layer(None)

    ours, theirs = ours_and_neurobenchs(agent, record, synapses + neurons, play)
    assert ours == theirs


def test_operations_and_energy_as_counted_on_paper(pole_run):
    neurons = sw.LIF(), sw.CubaLIF(), sw.Izhikevich(), sw.Izhikevich(adaptation=False)
    assert list(map(operations, neurons)) == [(1, 1), (4, 2), (7, 5), (5, 3)]
    costs = sw.inspect(pole_run)
    assert costs.neuron_updates == pole_run.agent.design.window * costs.neurons
    expected = 0.9 * costs.accumulates + (7 * 0.9 + 5 * 3.7) * costs.neuron_updates
    assert costs.energy_estimate_pj == pytest.approx(expected)


def test_a_cost_on_operations_lowers_them():
    free, frugal = (
        sw.train(Sign, quick(generations=25, operation_cost=cost)) for cost in (0, 1e-3)
    )
    assert sw.inspect(frugal).synaptic_operations < sw.inspect(free).synaptic_operations / 2
    assert frugal.score > 0.85
