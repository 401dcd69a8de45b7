"""The engine's kernels as one autograd function over any run of spiking layers."""

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from spikewright.engine.layers.pipeline import Pipeline, Plan
from spikewright.engine.layers.signals import draw_spikes
from spikewright.engine.layers.stage import Values
from spikewright.model.encoders import Bernoulli
from spikewright.nn import plain

_IDLE_PIPELINES = 4

# Buffers are kept beside a module rather than in it, so that it copies and pickles like any other.
_idle: weakref.WeakKeyDictionary[torch.nn.Module, list[Pipeline]] = weakref.WeakKeyDictionary()


def covers(inputs: Tensor, tensors: Sequence[Tensor]) -> bool:
    """Whether the kernels can take these inputs and parameters."""
    return (
        not plain.is_traced()
        and not torch.is_autocast_enabled("cpu")
        and inputs.is_cpu
        and inputs.dtype in (torch.float32, torch.uint8)
        and inputs.numel() > 0
        and all(tensor.is_cpu and tensor.dtype == torch.float32 for tensor in tensors)
    )


def run(
    owner: torch.nn.Module,
    plan: Plan,
    inputs: Tensor,
    seeds: Tensor | None,
    tensors: Sequence[Tensor],
) -> Tensor:
    """From [sample, step, channel, position] to [sample, position, step, channel].

    `tensors` are each layer's weights, bias and log-gains in turn.
    """
    if torch.is_grad_enabled() and any(each.requires_grad for each in (inputs, *tensors)):
        plan = plan._replace(learning=True, input_gradient=inputs.requires_grad)
        return _Layers.apply(owner, plan, seeds, inputs, *tensors)  # type: ignore[no-any-return,no-untyped-call]
    pipeline, outputs = forward(owner, plan, inputs, seeds, tensors)
    release(owner, pipeline)
    return outputs


def forward(
    owner: torch.nn.Module,
    plan: Plan,
    inputs: Tensor,
    seeds: Tensor | None,
    tensors: Sequence[Tensor],
) -> tuple[Pipeline, Tensor]:
    """The outputs, and the pipeline that made them, which the caller may `release`."""
    pipeline, remaining, layers = _acquire(owner, plan), iter(tensors), []
    for spec in plan.layers:
        weights, bias = (_as_array(next(remaining)) for _ in range(2))
        learned = spec.dynamics.tuned(
            [np.exp(np.float32(next(remaining).item())) for _ in spec.dynamics.fields]
        )
        layers.append(Values(weights, bias, learned))
    pipeline.load(layers)
    outputs = pipeline.forward(_as_array(inputs), None if seeds is None else seeds.numpy())
    return pipeline, torch.from_numpy(outputs.copy())


def draw(encoder: Bernoulli, levels: Tensor, window: int, seeds: Tensor) -> Tensor:
    """The spikes[step, sample, ...] that a pipeline draws from these levels and seeds."""
    given = levels.detach().float().reshape(len(levels), 1, levels.shape[1], -1).contiguous()
    spikes = draw_spikes(encoder.chance, given.numpy(), window, seeds.numpy())
    return torch.from_numpy(spikes).transpose(0, 1).reshape(window, *levels.shape)


def release(owner: torch.nn.Module, pipeline: Pipeline) -> None:
    _put_back(_idle.setdefault(owner, []), pipeline)


def _as_array(tensor: Tensor) -> NDArray[Any]:
    return np.ascontiguousarray(tensor.numpy(force=True))


def _put_back(idle: list[Pipeline], pipeline: Pipeline) -> None:
    idle.append(pipeline)
    del idle[:-_IDLE_PIPELINES]


def _acquire(owner: torch.nn.Module, plan: Plan) -> Pipeline:
    idle = _idle.get(owner, [])
    for pipeline in idle[::-1]:
        if pipeline.plan == plan:
            try:
                idle.remove(pipeline)
            except ValueError:  # Another thread was quicker.
                continue
            return pipeline
    return Pipeline(plan)


class _Layers(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, owner: torch.nn.Module, plan: Plan, seeds: Tensor | None, *tensors: Tensor
    ) -> Tensor:
        context.pipeline, outputs = forward(owner, plan, tensors[0], seeds, tensors[1:])
        weakref.finalize(
            context, _put_back, _idle.setdefault(owner, []), context.pipeline
        ).atexit = False
        return outputs

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        plain.refuse_second_derivative()
        layers, inputs = context.pipeline.backward(gradient.detach().numpy())
        results = [None if inputs is None else torch.from_numpy(inputs).permute(0, 2, 3, 1)]
        for stage, (weights, bias, learned) in zip(context.pipeline.stages, layers, strict=True):
            # The derivative of a value in its log-gain is that value.
            shares = dict(
                zip(stage.dynamics.learned, np.multiply(learned, stage.learned), strict=True)
            )
            gains = [
                sum(shares[name] for name in names) for names in stage.dynamics.fields.values()
            ]
            results += [
                torch.from_numpy(np.asarray(each, np.float32)) for each in (weights, bias, *gains)
            ]
        return None, None, None, *results
