"""The ways to train an agent."""

from spikewright.training.methods.base import Method, Trainer
from spikewright.training.methods.dqn.settings import DQN
from spikewright.training.methods.neat.settings import NEAT

__all__ = ["DQN", "NEAT", "Method", "Trainer"]
