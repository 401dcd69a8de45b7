"""Costs against NeuroBench's, and agents that are small by design."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
import torch
from neurobench.metrics.static import ConnectionSparsity, Footprint
from neurobench.metrics.workload import ActivationSparsity, SynapticOperations
from neurobench.models import TorchModel
from support.agents import deep, evolved
from torch import nn
from toys import Sign, brief, quick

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
    assert costs.neuron_updates == 30 * costs.neurons
    expected = 0.9 * costs.accumulates + (7 * 0.9 + 5 * 3.7) * costs.neuron_updates
    assert costs.energy_estimate_pj == pytest.approx(expected)


def test_a_cost_on_synapses_and_pruning_make_a_tiny_cart_pole_agent():
    run = sw.train("CartPole-v1", sw.NEAT(hidden=0, synapse_cost=1))
    assert run.progress.champion_score == pytest.approx(500 - run.agent.network.synapses, abs=1)
    sw.prune(run, "small.safetensors")
    assert sw.load("small.safetensors").network.synapses <= 7
    assert sw.evaluate("small.safetensors", seed=1).score >= 499


def test_a_cost_on_operations_lowers_them():
    free, frugal = (
        sw.train(Sign, quick(generations=25, operation_cost=cost)) for cost in (0, 1e-3)
    )
    assert sw.inspect(frugal).synaptic_operations < sw.inspect(free).synaptic_operations / 2
    assert frugal.score > 0.85


@pytest.mark.parametrize(("task", "method"), [(Sign, brief()), ("iris", quick())])
def test_pruning_keeps_the_score_of_a_deep_agent_and_of_a_classifier(task, method):
    figures = sw.prune(sw.train(task, method)).summary()
    assert figures["synapses"] < 0.8 * figures["original_synapses"]
    assert figures["score"] >= figures["original_score"] - 0.07


def test_pruning_keeps_a_rare_class():
    rng, is_fault = np.random.default_rng(0), np.arange(1000) < 12
    rows = rng.normal(size=(1000, 2)) + np.outer(is_fault, [4, 0])
    table = pd.DataFrame(rows, columns=["a", "b"]).assign(y=np.where(is_fault, "worn", "ok"))
    table.to_csv("t.csv", index=False)
    agent = sw.train("t.csv", quick(), target="y").agent
    pruned = sw.prune(agent, tolerance=0.2).agent
    before, after = (np.mean(each.predict(rows[is_fault]) == "worn") for each in (agent, pruned))
    assert (before > 0.9, after > 0.7) == (True, True)
    assert pruned.network.synapses < agent.network.synapses
