"""Which device a run gets: the least busy GPU, once it has given the plain path's results."""

import copy
import os
import warnings
from collections import Counter
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from spikewright.core.errors import SpikewrightError
from spikewright.model.design import Design
from spikewright.nn import SpikingQNetwork
from spikewright.training.methods.dqn import claims
from spikewright.training.methods.dqn.learner import Learner
from spikewright.training.methods.dqn.replay import Replay
from spikewright.training.methods.dqn.settings import DQNSettings
from spikewright.training.methods.gradient.mode import training_mode
from spikewright.training.methods.gradient.optimiser import in_order
from spikewright.training.methods.gradient.rates import first_rate

_SHAPE, _FRAMES = (2, 9, 9), 16
_TOLERANCE = 0.05  # A last digit may move a rare spike. A fault moves far more.


def choose_device(
    settings: DQNSettings, design: Design
) -> tuple[torch.device, claims.Claim | None]:
    """The device, and for a GPU the claim that sends the next run to another."""
    name = settings.device
    # A network for vectors is so small that a GPU would mostly wait.
    suits = design.observations.picture is not None and name == "auto"
    if not (name.startswith("cuda") or (suits and torch.cuda.is_available())):
        return torch.device("cpu"), None
    count, number = torch.cuda.device_count(), name.partition(":")[2]
    if int(number or 0) >= count:
        raise SpikewrightError(
            f"there is no GPU {name!r}: PyTorch sees {count}; "
            "set device=cpu, or install a CUDA build of PyTorch"
        )
    untried = [int(number)] if number else list(range(count))
    while untried:
        with claims.exclusive():
            runs = Counter(use.gpu for use in claims.uses())
            untried.sort(key=lambda index: runs[_name_on_host(index)])
            claim = claims.Claim(claims.Use(gpu=_name_on_host(untried[0])))
        device = torch.device("cuda", untried.pop(0))
        if not (fault := _fault(settings, design, device)):
            return device, claim
    if name != "auto":
        raise SpikewrightError(f"the GPU failed its check ({fault}); set device=cpu")
    warnings.warn(f"training on the CPU, since the GPU failed its check: {fault}", stacklevel=1)
    return torch.device("cpu"), None


def _name_on_host(index: int) -> str:
    """Workers may each be shown other GPUs under the same numbers."""
    shown = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    return "".join(shown[index : index + 1]).strip() or str(index)


def _fault(settings: DQNSettings, design: Design, device: torch.device) -> str | None:
    """How a small network's Q-values and update there differ from plain PyTorch's on the CPU."""
    with training_mode(), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        frames = (torch.rand(_FRAMES, *_SHAPE) < 0.5).byte() * 255
        network = _small_network(settings, design, frames)
        expected = _results(settings, network, frames, torch.device("cpu"))
        network.fused = True
        try:
            actual = _results(settings, network, frames, device)
        except Exception as error:
            return f"{type(error).__name__}: {' '.join(str(error).split()):.150}"
    for place, (ours, plain) in enumerate(zip(actual, expected, strict=True)):
        if not (ours - plain).norm() <= _TOLERANCE * plain.norm():
            return f"its {'gradients' if place else 'Q-values'} are not the CPU's"
    return None


def _small_network(settings: DQNSettings, design: Design, frames: Tensor) -> SpikingQNetwork:
    network = SpikingQNetwork(
        _SHAPE,
        3,
        design.neuron,
        design.window,
        "direct",
        convolutions=[(8, 3, 2)],
        hidden=[32],
        surrogate=settings.surrogate,
        detach_reset=settings.detach_reset,
    )
    network.fused = False
    with suppress(SpikewrightError):  # Even a silent layer has gradients to compare.
        network.calibrate(frames, first_rate(design.neuron))
    for layer in network.layers:
        step = 2.0 ** (layer.weight.detach().abs().max().log2().ceil() - 12)
        for tensor in (layer.weight.data, layer.bias.data):
            tensor.div_(step).round_().mul_(step)  # Sums are then exact in any order.
    return network


def _results(
    settings: DQNSettings, network: SpikingQNetwork, frames: Tensor, device: torch.device
) -> list[Tensor]:
    replay = Replay(_FRAMES, _SHAPE, "u1", stack=1)
    for number, frame in enumerate(frames.numpy()):
        replay.add(frame, number - 1, number % 3, 1.0)
    learner = Learner(settings, copy.deepcopy(network), replay, device)
    with torch.no_grad():
        values = learner.online(frames.to(device)).cpu()
    learner.update(replay.sample(_FRAMES, 1, 0.5, 1.0, np.random.default_rng(0)), 1e-3)
    # After one update, Adam's mean is a multiple of the gradient.
    parameters = in_order(network)
    means = torch.split(
        torch.tensor(learner.state()["mean"]), [each.numel() for each in parameters]
    )
    return [values, *(mean for mean, each in zip(means, parameters, strict=True) if each.ndim > 1)]
