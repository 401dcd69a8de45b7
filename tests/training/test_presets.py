import numpy as np
import pytest

import spikewright as sw
from spikewright.tasks import opening
from spikewright.training.experiment import revise
from spikewright.training.resolving import Resolver


def resolved(task, **choices):
    draft = revise({"task": task, "preset": "neuron-coding"}, choices)
    with Resolver(None, threads=1) as resolver:
        return resolver.resolve(draft).experiment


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
def test_each_condition_gets_its_published_hyperparameters(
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
    (layer,) = network.layers
    assert -20 <= layer.weights.min() < layer.weights.max() <= 80
    assert not layer.bias.any()
    assert np.array_equal(run.agent.scaling, [[0] * 4, [1] * 4])


def test_mountain_cars_pair_divides_at_zero():
    agent = sw.train("MountainCar-v0", sw.NEAT(generations=1), preset="neuron-coding").agent
    center, gain = agent.scaling
    assert agent.design.encoder.split == pytest.approx((0 - center) * gain)


@pytest.mark.parametrize(
    ("choices", "chance"),
    [
        ({"preset": "none"}, 0.25),
        ({"preset": "ternary-dqn"}, 0.0),
        ({"preset": "ternary-dqn", "env": {"repeat_action_probability": 0.25}}, 0.25),
    ],
)
def test_a_game_is_opened_once_with_the_arguments_that_are_recorded(monkeypatch, choices, chance):
    made, make = [], opening.make
    monkeypatch.setattr(opening, "make", lambda maker: made.append(make(maker)) or made[-1])
    assert resolved("ALE/Pong-v5", **choices).env == {"repeat_action_probability": chance}
    assert [env.unwrapped.spec.kwargs["repeat_action_probability"] for env in made] == [chance]
