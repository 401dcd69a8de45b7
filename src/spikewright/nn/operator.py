"""A layer over a whole sequence as one PyTorch operator, so that no compiler unrolls its steps.

Signals are [step, batch, channel], a state is [batch, variable, neuron], and `learned` is
[parameter, neuron], as `Dynamics.learned`. Results that were not asked for have no steps.
"""

import hashlib
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spikewright.core.errors import SpikewrightError
from spikewright.engine.layers.sequence import Parameters, Saved, SequenceLayer, saved_sizes
from spikewright.model.dynamics import Dynamics
from spikewright.model.tracing import trace
from spikewright.nn import gpu, plain

_known: dict[str, Dynamics] = {}


def key_of(dynamics: Dynamics) -> str:
    """What stands for it in a graph, which holds only tensors, numbers and text."""
    parts = trace(dynamics).source, dynamics.parameters, dynamics.rest, dynamics.learned
    key = hashlib.sha256(repr(parts).encode()).hexdigest()[:24]
    _known.setdefault(key, dynamics)
    return key


def run(key: str, potentials: bool, *tensors: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """The spikes, the last state and the potentials. `tensors` are as `_forward` takes them."""
    learning = torch.is_grad_enabled() and any(e is not None and e.requires_grad for e in tensors)
    if plain.is_recorded():
        results = _forward_operator(*tensors, key, potentials, True)  # One graph serves both uses.
    elif torch.compiler.is_compiling():
        results = _forward_operator(*tensors, key, potentials, learning)
    else:
        call: Any = _Eager.apply if learning else _forward
        results = call(*tensors, key, potentials, learning)
    return results[0], results[1], results[2]


def _dynamics(key: str) -> Dynamics:
    if key not in _known:
        raise SpikewrightError(
            "the graph has a neuron that is new to this process; make a layer of its kind first"
        )
    return _known[key]


def _array(tensor: Tensor | None) -> Any:
    return None if tensor is None else tensor.numpy(force=True)


def _layer(key: str, *tensors: Tensor | None) -> SequenceLayer:
    weight, bias, recurrent, learned = map(_array, tensors)
    bias = np.zeros(learned.shape[1], np.float32) if bias is None else bias
    return SequenceLayer(_dynamics(key), Parameters(weight, bias, recurrent, learned))


def _tensor(array: Any) -> Tensor:
    if array is None or not array.size:
        return torch.empty(0 if array is None else array.shape, dtype=torch.float32)
    return torch.from_numpy(np.ascontiguousarray(array))


def _forward(
    inputs: Tensor,
    state: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    recurrent: Tensor | None,
    learned: Tensor,
    key: str,
    potentials: bool,
    learning: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The last two results are for `_backward`. On a GPU, the inputs are already currents."""
    if gpu.takes(inputs):
        options = potentials, learning
        return gpu.forward(_dynamics(key), inputs, state, recurrent, learned, *options)
    *results, saved = _layer(key, weight, bias, recurrent, learned).forward(
        _array(inputs), _array(state), potentials, learning, torch.get_num_threads()
    )
    return tuple(map(_tensor, (*results, *saved)))  # type: ignore[return-value]


def _backward(
    inputs: Tensor,
    state: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    recurrent: Tensor | None,
    learned: Tensor,
    currents: Tensor,
    history: Tensor,
    of_spikes: Tensor,
    of_state: Tensor,
    of_potentials: Tensor | None,
    key: str,
    to_inputs: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The gradient of each of `_forward`'s tensors."""
    saved, errors = (currents, history), (of_spikes, of_state, of_potentials)
    if gpu.takes(inputs):
        return gpu.backward(_dynamics(key), inputs, recurrent, learned, currents, history, *errors)
    of_inputs, of_start, gradients = _layer(key, weight, bias, recurrent, learned).backward(
        _array(inputs),
        Saved(*map(_array, saved)),
        _array(of_spikes),
        _array(of_state),
        _array(of_potentials),
        to_inputs,
        torch.get_num_threads(),
    )
    return tuple(map(_tensor, (of_inputs, of_start, *gradients)))  # type: ignore[return-value]


_forward_operator = torch.library.custom_op("spikewright::layer", _forward, mutates_args=())
_backward_operator = torch.library.custom_op("spikewright::layer_back", _backward, mutates_args=())


@_forward_operator.register_fake
def _forward_shapes(inputs: Tensor, state: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    (steps, batch, _), (_, variables, neurons) = inputs.shape, state.shape
    *_, recurrent, _, _, potentials, learning = rest
    sizes = saved_sizes(steps * learning, batch, neurons, variables)
    if gpu.takes(inputs):
        size = steps * learning * batch * neurons
        sizes = size * (recurrent is not None), size * variables
    signals = (steps, batch, neurons), state.shape, (steps * potentials, batch, neurons)
    return tuple(state.new_empty(shape) for shape in (*signals, *sizes))


@_backward_operator.register_fake
def _backward_shapes(inputs: Tensor, state: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    (steps, batch, features), (weight, _, recurrent, learned) = inputs.shape, rest[:4]
    signal = steps * (rest[-1] or gpu.takes(inputs)), batch, features
    first, second = ((0,) if each is None else each.shape for each in (weight, recurrent))
    shapes = signal, state.shape, first, state.shape[2:], second, learned.shape
    return tuple(state.new_empty(shape) for shape in shapes)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    *tensors, ctx.key, ctx.potentials, _ = inputs
    ctx.save_for_backward(*tensors, *output[3:])
    ctx.mark_non_differentiable(*output[3:])
    ctx.set_materialize_grads(False)


def _retrace(call: Any, context: Any, *errors: Tensor | None) -> tuple[Tensor | None, ...]:
    plain.refuse_second_derivative()
    inputs, state, *_ = saved = context.saved_tensors
    (of_spikes, of_state, of_potentials, *_), needed = errors, context.needs_input_grad
    if of_spikes is None:
        of_spikes = state.new_zeros(state.shape[2]).expand(*inputs.shape[:2], -1)
    of_state = torch.zeros_like(state) if of_state is None else of_state
    of_potentials = of_potentials if context.potentials else None
    gradients = call(*saved, of_spikes, of_state, of_potentials, context.key, needed[0])
    return *(e if is_needed else None for e, is_needed in zip(gradients, needed, strict=False)), *[
        None
    ] * 3


_forward_operator.register_autograd(
    lambda context, *errors: _retrace(_backward_operator, context, *errors), setup_context=_remember
)


class _Eager(torch.autograd.Function):
    """The same without the operator, whose first call imports the compiler and takes seconds."""

    @staticmethod
    def forward(context: Any, *inputs: Any) -> tuple[Tensor, ...]:
        _remember(context, inputs, output := _forward(*inputs))
        return output

    @staticmethod
    def backward(context: Any, *errors: Tensor) -> tuple[Tensor | None, ...]:
        return _retrace(_backward, context, *errors)
