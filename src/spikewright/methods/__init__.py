"""The ways to train an agent."""

from spikewright.methods.base import Method, Trainer
from spikewright.methods.dqn.settings import DQN
from spikewright.methods.neat.settings import NEAT

__all__ = ["DQN", "NEAT", "Method", "Trainer"]
