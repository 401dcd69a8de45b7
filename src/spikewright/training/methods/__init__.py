"""The ways to train an agent."""

from spikewright.training.methods.backprop.method import Backprop
from spikewright.training.methods.base import Method, Trainer
from spikewright.training.methods.dqn.method import DQN
from spikewright.training.methods.imitation.method import Imitation
from spikewright.training.methods.neat.method import NEAT
from spikewright.training.methods.ppo.method import PPO

__all__ = ["DQN", "NEAT", "PPO", "Backprop", "Imitation", "Method", "Trainer"]
