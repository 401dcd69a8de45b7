"""Which method trains an environment when none is named."""

import pytest
from toys import Side

from spikewright.training import usual_method
from spikewright.training.experiment import assign
from spikewright.training.resolving import Resolver, draft_of


def chosen(task, **settings):
    with Resolver(task if callable(task) else None, 1) as resolver:
        return resolver.resolve(assign(draft_of(task), settings)).experiment.method.name


@pytest.mark.parametrize(
    ("task", "settings", "method"),
    [
        ("CartPole-v1", {}, "neat"),
        ("MountainCarContinuous-v0", {}, "neat"),
        ("Pendulum-v1", {}, "ppo"),
        ("toys:Sign-v0", {}, "ppo"),
        (Side, {}, "dqn"),
        (Side, {"kl_penalty": 1.0}, "ppo"),
        ("CartPole-v1", {"steps": 5000}, "ppo"),
        ("CartPole-v1", {"teacher": lambda _: 0}, "imitation"),
        ("Pendulum-v1", {"generations": 5}, "neat"),
        ("Pendulum-v1", {"window": 10}, "neat"),
        ("Pendulum-v1", {"encoder": "intervals"}, "neat"),
        ("Pendulum-v1", {"neuron": "izhikevich"}, "neat"),
        ("Pendulum-v1", {"neuron": "lif", "max_seconds": 5}, "ppo"),
    ],
)
def test_it_suits_the_task_and_what_else_was_chosen(task, settings, method):
    assert chosen(task, **settings) == method


def test_without_pytorch_it_is_evolution(monkeypatch):
    monkeypatch.setattr(usual_method, "find_spec", lambda _: None)
    assert chosen("Pendulum-v1") == "neat"
