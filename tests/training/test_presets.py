import numpy as np
import pytest

import spikewright as sw
from spikewright.tasks.environment import EnvironmentTask
from spikewright.tasks.source import Source
from spikewright.training.experiment import revise
from spikewright.training.presets import rules as presets


def resolved(task, **choices):
    draft = revise({"task": task, "preset": "neuron-coding"}, choices)
    with EnvironmentTask(Source(task=task), threads=1) as opened:
        return presets.resolve(draft, opened)


@pytest.mark.parametrize(
    ("task", "neuron", "encoder", "survival", "weight_coefficient"),
    [
        ("CartPole-v1", "izhikevich", None, 0.577, 0.306),
        ("CartPole-v1", "cuba-lif", "signed-pair", 0.463, 0.41),
        ("CartPole-v1", "izhikevich", "intervals", 0.55, 0.418),
        ("Acrobot-v1", "cuba-lif", sw.Intervals(spikes="single"), 0.41281, 0.484419),
        ("Acrobot-v1", "ternary", None, 0.5, 0.4),
        ("MountainCar-v0", "izhikevich", None, 0.5, 0.4),
    ],
)
def test_each_cell_gets_its_published_hyperparameters(
    task, neuron, encoder, survival, weight_coefficient
):
    method = resolved(task, neuron=neuron, encoder=encoder).method
    assert (method.survival, method.weight_coefficient) == (survival, weight_coefficient)
    assert (method.population, method.generations, method.episodes, method.window) == (
        50,
        50,
        100,
        50,
    )
    assert method.carry_state == (task == "Acrobot-v1")


def test_the_users_choices_beat_the_presets():
    experiment = resolved(
        "CartPole-v1",
        method=sw.NEAT(episodes=8),
        encoder="intervals",
        neuron="cuba-lif",
        decoder="first-spike",
    )
    assert (experiment.method.episodes, experiment.method.population) == (8, 50)
    assert (experiment.encoder.current, experiment.decoder) == (75, sw.FirstSpike(ties="random"))


def test_the_preset_starts_from_the_papers_network():
    run = sw.train(
        sw.Experiment(task="CartPole-v1", preset="neuron-coding"), sw.NEAT(generations=1)
    )
    network = run.agent.network
    assert (network.neurons, network.synapses, run.progress.episodes) == (10, 16, 5000)
    assert -20 <= network.weights.min() < network.weights.max() <= 80
    assert not network.bias.any()
    assert np.array_equal(run.agent.scaling, [[0] * 4, [1] * 4])


def test_mountain_cars_pair_divides_at_zero():
    agent = sw.train("MountainCar-v0", sw.NEAT(generations=1), preset="neuron-coding").agent
    center, gain = agent.scaling
    assert agent.design.encoder.split == pytest.approx((0 - center) * gain)
