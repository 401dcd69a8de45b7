"""The network of an agent that acts in an environment: a new one, or one to go on from."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from spikewright.agents.agent import Agent
from spikewright.core.errors import SpikewrightError
from spikewright.engine.preprocessing import preprocessing
from spikewright.model.architecture import light_layers
from spikewright.model.design import Design
from spikewright.model.encoders import Direct
from spikewright.model.layers import as_image
from spikewright.model.scaling import Scaling
from spikewright.nn import SpikingQNetwork, network_of
from spikewright.tasks.task import Task
from spikewright.training.methods.gradient.actor_settings import ActorSettings
from spikewright.training.methods.gradient.mode import founding, training_mode
from spikewright.training.methods.gradient.networks import DenseNetwork, Memory, WindowedNetwork
from spikewright.training.methods.gradient.rates import first_rate
from spikewright.training.methods.gradient.sentinels import without_sentinels

Actor = DenseNetwork | WindowedNetwork

_CALIBRATED_IMAGES, _CALIBRATED_VECTORS = 32, 256
_SMOOTH_DECAY, _QUICK_DECAY = 0.5, 0.1  # A readout's first. A choice gains nothing by smoothness.
_FIRST_OUTPUTS = 0.02  # Of the usual size, so that no action is preferred at first.


def first_scaling(design: Design, task: Task, seed: int) -> Scaling:
    if design.picture:
        return Scaling(np.zeros(0), np.zeros(0))
    return task.scaling(design.encoder.scaling, seed)


def new_actor(
    settings: ActorSettings, design: Design, scaling: Scaling, task: Task, seed: int
) -> Actor:
    actor: Actor
    with founding(seed), training_mode(), torch.no_grad():
        if design.carry_state:
            decay = _SMOOTH_DECAY if design.actions.low else _QUICK_DECAY
            actor = DenseNetwork.founded(settings, design, Memory(decay, is_learned=True))
            actor.layers[0].weight.mul_(math.sqrt(design.inputs / _active_inputs(design)))
        else:
            actor = WindowedNetwork(fused := _fused(settings, design))
            fused.threads = task.threads
            fused.export().require_design(design)
            fused.calibrate(_examples(design, scaling, task, seed), first_rate(design.neuron))
        for parameter in (actor.readout.weight, actor.readout.bias):
            assert parameter is not None
            parameter.mul_(_FIRST_OUTPUTS)
    actor.export().require_design(design)
    return actor


def adopted_actor(settings: ActorSettings, design: Design, agent: Agent, task: Task) -> Actor:
    with founding(0):  # Modules draw first weights, which the agent's then replace.
        if isinstance(fused := network_of(replace(agent, design=design)), SpikingQNetwork):
            fused.threads, fused.advantage_learning = task.threads, 0.0
            return WindowedNetwork(fused)
        if any(layer.kind == "convolution" for layer in agent.network.layers):
            raise SpikewrightError(
                f"{settings.name} cannot go on from convolutions that keep their state; "
                "let --method imitation learn from the agent as a --teacher"
            )
        return DenseNetwork.adopted(settings, design, agent.network)


def _fused(settings: ActorSettings, design: Design) -> SpikingQNetwork:
    return SpikingQNetwork(
        design.input_shape,
        design.outputs,
        design.neuron,
        design.window,
        Direct(),
        convolutions=light_layers(as_image(design.input_shape))[0],
        hidden=[settings.hidden] * settings.layers,
        surrogate=settings.surrogate,
        detach_reset=settings.detach_reset,
    )


def _examples(design: Design, scaling: Scaling, task: Task, seed: int) -> Tensor:
    count = _CALIBRATED_IMAGES if design.picture else _CALIBRATED_VECTORS
    read = preprocessing(design, scaling).read
    stacks = [np.concatenate([read(e)] * design.frames.stack) for e in task.examples(count, seed)]
    return torch.from_numpy(
        np.array(stacks) if design.picture else without_sentinels(np.array(stacks))
    )


def _active_inputs(design: Design) -> int:
    """Of a category's one-hot features, all but one are zero."""
    parts = design.observations.parts
    return design.frames.stack * sum(len(part.counts) or part.size for part in parts)
