"""Whole runs with the default settings. `benchmarks/scores.py` runs more seeds and tasks."""

import pytest

import spikewright as sw


def test_cart_pole(pole_run):
    assert pole_run.score >= 499
    assert pole_run.progress.episodes + pole_run.progress.validation_episodes <= 250_000


@pytest.mark.parametrize(
    ("task", "neuron", "floor"),
    [
        ("Acrobot-v1", "cuba-lif", -85),
        ("MountainCar-v0", "izhikevich", -103),
        ("MountainCarContinuous-v0", "izhikevich", 90),
        ("Pendulum-v1", "izhikevich", -220),
        ("CartPole-v1", "asymmetric", 495),
    ],
)
def test_classic_control(task, neuron, floor):
    assert sw.train(task, neuron=neuron).score >= floor


def test_q_learning_balances_the_pole():
    """PPO, imitation and Backprop have such a check among their own tests."""
    method = sw.DQN(steps=30_000, validation_episodes=8, test_episodes=10)
    assert sw.train("CartPole-v1", method, threads=1).score >= 400


def test_the_papers_preset_balances_the_pole():
    assert sw.train("CartPole-v1", preset="neuron-coding", neuron="izhikevich").score >= 475
