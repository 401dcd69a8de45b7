"""From a user's own model to plain data, which is checked against the model layer by layer."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from spikewright.core.errors import SpikewrightError
from spikewright.engine.network import Network
from spikewright.model.calibration import Calibration
from spikewright.model.encoders import LayerInput
from spikewright.model.folding import Chain
from spikewright.model.layers import Layer, Readout
from spikewright.model.state import Floats
from spikewright.nn.calls import Call, calls_of, first_tensor, joined
from spikewright.nn.layers import SpikingConv2d, SpikingLinear, SpikingSparse
from spikewright.nn.neurons import NeuronModule, SpikingNeurons, to_numpy
from spikewright.nn.q_network import SpikingQNetwork
from spikewright.nn.recurrent import LeakyReadout, SpikingRNN

Module = nn.Module

_CHECKED_SAMPLES = 64
_MOVED_SHARE = 0.02  # Folded weights round otherwise, which moves a spike now and then.
_FAR_OUT = -64  # A power of two, which rounds nothing.


class Exported(NamedTuple):
    network: Network
    inputs: Floats
    """The example as [step, batch, ...] or, under a window, as [batch, ...]."""
    window: int | None = None
    """If the model holds one input for so many steps."""
    encoder: LayerInput | None = None
    """Only a Q-network has one, and only it reads a byte of 255 as 1."""
    takes_bytes: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.inputs.shape[1 if self.window else 2 :]


@torch.no_grad()
def exported(model: nn.Module, example: Any) -> Exported:
    """The model as it is under `eval()`."""
    inputs = _as_tensor(example, model)
    with _evaluating(model):
        if isinstance(model, SpikingQNetwork):
            return _q_network(model, inputs)
        calls, result = calls_of(model, inputs, (*_STEPS, SpikingQNetwork))
    for call in calls:
        _step_for(call)
    if not (spiking := [call for call in calls if isinstance(call.module, _SPIKING)]):
        raise SpikewrightError("the model calls no spiking layer of spikewright.nn; add one")
    _require_plain_input(model, inputs, calls[0])
    first = spiking[0]
    is_loop = len(_by_step(first)) == 1 and sum(c.module is first.module for c in calls) > 1
    if is_loop:
        calls = joined(calls, int(getattr(first.module, "batch_first", False)))
        first = next(call for call in calls if call.module is first.module)

    refusals = []
    for layout, window in _layouts(inputs, *_by_step(first).shape[:2]):
        try:
            network = _network(calls, to_numpy(layout), to_numpy(first_tensor(result)), window)
        except SpikewrightError as error:
            refusals.append(error)
        else:
            return Exported(network, to_numpy(layout[0] if window else layout), window)
    raise refusals[0] if refusals else _unseen("before", first)


def _require_plain_input(model: nn.Module, inputs: Tensor, first: Call) -> None:
    """A clamp ahead of the first module may change nothing on the example, but will on this."""
    if not inputs.is_floating_point():
        return
    with _evaluating(model):
        calls, _ = calls_of(model, _FAR_OUT * inputs, tuple(_STEPS))
    if not torch.equal(calls[0].given, _FAR_OUT * first.given):
        raise _unseen("on the way to", first)


def _layouts(inputs: Tensor, steps: int, batch: int) -> Iterator[tuple[Tensor, int | None]]:
    """Each way in which the example could be [step, batch, ...], and the window if it is held."""
    if inputs.ndim > 2 and inputs.shape[:2] == (steps, batch):
        yield inputs, None
    if inputs.ndim > 2 and inputs.shape[:2] == (batch, steps):
        yield inputs.transpose(0, 1), None
    if inputs.ndim == 3 and inputs.shape[::2] == (batch, steps):
        yield inputs.permute(2, 0, 1), None
    if inputs.ndim > 1 and batch == 1 and len(inputs) == steps:
        yield inputs[:, None], None
    if inputs.ndim > 1 and len(inputs) == batch:
        yield inputs.expand(steps, *inputs.shape), steps


def _network(calls: list[Call], signal: Floats, result: Floats, window: int | None) -> Network:
    chain = Chain(signal.shape[2:])
    for call in calls:
        if chain.layers and not chain.layers[-1].neuron and _step_for(call) is not _nothing:
            raise SpikewrightError(f"cannot export {call}: a LeakyReadout must come last")
        done = len(chain.layers)
        try:
            _step_for(call)(chain, call.module)
        except SpikewrightError as error:
            raise SpikewrightError(f"cannot export {call}: {error}") from None
        if isinstance(call.module, _SPIKING):
            # Each layer gets the model's own spikes, so that one which has moved moves no others.
            expected = to_numpy(_by_step(call))
            if not _are_alike(_run(chain.layers[done:], signal), expected):
                raise _unseen("on the way to", call)
            if not expected.any():
                warnings.warn(
                    f"{call} never fires on the example, so that checks little; give real inputs",
                    stacklevel=1,
                )
            signal = expected
    last = next(call for call in reversed(calls) if isinstance(call.module, _SPIKING))
    if chain.layers[-1].neuron and chain.has_pending:
        chain.read_out()
    layers = chain.layers
    readout = None if layers[-1].neuron else layers.pop()
    return Network([*layers, *_ending(readout, signal, result, window, last)])


def _ending(
    readout: Layer | None, spikes: Floats, result: Floats, window: int | None, last: Call
) -> list[Layer]:
    """The readout, if any, under which an agent gives what the model returns."""
    steps, spikes = len(spikes), spikes.reshape(*spikes.shape[:2], -1)
    plain = readout or Readout(np.eye(size := spikes.shape[2], dtype="f4"), np.zeros(size, "f4"))
    outputs = spikes @ plain.weights.T + plain.bias
    if (decay := getattr(plain, "decay", None)) is not None:
        for step in range(steps):
            outputs[step] = decay * outputs[step - 1] * bool(step) + (1 - decay) * outputs[step]

    def gives(*candidates: Floats) -> bool:
        return any(
            e.size == result.size and _are_close(e.ravel(), result.ravel()) for e in candidates
        )

    unchanged = [] if readout is None else [readout]
    if gives(outputs, outputs.swapaxes(0, 1), outputs.transpose(1, 2, 0)):
        return unchanged
    if gives(outputs[-1]):
        # A readout with no memory holds the window's last step.
        held = replace(plain, decay=np.zeros_like(plain.bias))  # type: ignore[call-arg]
        return [held] if window and decay is None else unchanged
    totals = outputs.sum(axis=0)
    for reduced, gain, bias_gain in (
        (totals, 1, 1),
        (totals / steps, 1 / steps, 1 / steps),
        (totals - (steps - 1) * plain.bias, 1, 1 / steps),  # The weights come after the sum.
    ):
        if gives(reduced) and not (window and decay is not None):
            if not window:
                warnings.warn(
                    "the model adds its outputs up over the steps, and the export gives each "
                    'step\'s share; add them up, or export with output="class"',
                    stacklevel=1,
                )
            numbers = plain.weights * np.float32(gain), plain.bias * np.float32(bias_gain)
            scaled = replace(plain, weights=numbers[0], bias=numbers[1])
            return unchanged if gain == bias_gain == 1 else [scaled]
    raise _unseen("after", last)


def _q_network(model: SpikingQNetwork, inputs: Tensor) -> Exported:
    network, checked = model.export(), inputs[:_CHECKED_SAMPLES]
    expected = to_numpy(model(checked, _generator(inputs)))
    drawn = to_numpy(model.encode(checked, _generator(inputs)))
    narrowed = Calibration(advantage_learning=model.advantage_learning).q_values
    found = [narrowed(network.simulate(each)) for each in drawn.swapaxes(0, 1)]
    if np.mean(list(map(_are_close, found, expected))) < 0.9:
        raise _unseen("within", Call("", model, inputs, inputs))
    is_bytes = inputs.dtype == torch.uint8
    return Exported(network, to_numpy(inputs), model.window, model.encoder, is_bytes)


def _generator(like: Tensor) -> torch.Generator:
    return torch.Generator(like.device).manual_seed(0)


def _run(layers: list[Layer], signal: Floats) -> Floats:
    samples = signal.swapaxes(0, 1)[:_CHECKED_SAMPLES]
    shaped = samples.reshape(*samples.shape[:2], *layers[0].input_shape)
    return np.stack(Network(layers).simulate_each(list(shaped)), axis=1)


def _are_alike(found: Floats, expected: Floats) -> bool:
    expected = expected[:, :_CHECKED_SAMPLES]
    if found.size != expected.size:
        return False
    errors = np.abs(found.ravel() - expected.ravel())
    return bool(errors.sum() <= _MOVED_SHARE * np.abs(expected).sum())


def _are_close(found: Floats, expected: Floats) -> bool:
    return bool(np.abs(found - expected).max() <= 1e-3 * np.abs(expected).max())


def _by_step(call: Call) -> Tensor:
    """What a spiking module sent, as [step, batch, ...]."""
    if isinstance(call.module, SpikingRNN) and call.sent.ndim == 2:
        return call.sent[:, None]
    return call.sent.transpose(0, int(getattr(call.module, "batch_first", False)))


def _unseen(where: str, call: Call) -> SpikewrightError:
    return SpikewrightError(
        f"cannot export what the model does {where} {call}, such as a function, arithmetic or a "
        "branch; call one module after another, and do the rest outside the model"
    )


def _as_tensor(example: Any, model: nn.Module) -> Tensor:
    try:
        inputs = torch.as_tensor(example)
    except (RuntimeError, TypeError, ValueError):
        raise SpikewrightError("the example must be one tensor, that the model takes") from None
    if not inputs.numel() or not inputs.isfinite().all():
        raise SpikewrightError("the example must hold finite numbers")
    like = next(model.parameters(), inputs)
    return inputs.to(like.device, like.dtype if inputs.is_floating_point() else inputs.dtype)


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode


def _step_for(call: Call) -> Callable[[Chain, Any], None]:
    for kind, step in _STEPS.items():
        if isinstance(call.module, kind):
            return step
    if isinstance(call.module, SpikingQNetwork):
        raise SpikewrightError(f"cannot export {call} within another model; export it alone")
    raise SpikewrightError(
        f"cannot export {call}; use spikewright.nn's layers, with Linear, Conv1d, Conv2d, AvgPool, "
        "BatchNorm, Flatten and Dropout between them"
    )


def _numbers(module: Any) -> tuple[Floats, Floats | None]:
    return to_numpy(module.weight), None if module.bias is None else to_numpy(module.bias)


def _nothing(chain: Chain, module: Any) -> None:
    """A change of shape is left to the weights that follow it."""


def _linear(chain: Chain, module: Any) -> None:
    chain.linear(*_numbers(module))


def _convolution(chain: Chain, module: Any) -> None:
    if getattr(module, "padding_mode", "zeros") != "zeros":
        raise SpikewrightError("only zeros can pad an image")
    spacing = getattr(module, "dilation", 1), getattr(module, "groups", 1)
    chain.convolve(*_numbers(module), module.stride, module.padding, *spacing)


def _pool(chain: Chain, module: Any) -> None:
    if module.ceil_mode or (np.any(module.padding) and not module.count_include_pad):
        raise SpikewrightError("leave ceil_mode and count_include_pad at their defaults")
    divisor = getattr(module, "divisor_override", None)
    chain.pool(module.kernel_size, module.stride, module.padding, divisor)


def _normalise(chain: Chain, module: Any) -> None:
    if module.running_var is None:
        raise SpikewrightError("it has no running statistics; set track_running_stats")
    gain, shift = (module.running_var.double() + module.eps).rsqrt(), 0.0
    if module.affine:
        gain, shift = gain * module.weight, module.bias
    shift = shift - module.running_mean * gain
    # Its features are the channels of an image, or else all the entries.
    axes = 0 if len(gain) == chain.size else len(chain.shape) - 1
    chain.scale(*(each.cpu().numpy().reshape(-1, *[1] * axes) for each in (gain, shift)))


def _fire(chain: Chain, module: NeuronModule) -> None:
    own = {name: to_numpy(module._aligned(each)) for name, each in module.per_neuron().items()}
    chain.fire(module.trained_neuron(), own)


def _spiking_layer(chain: Chain, module: Any) -> None:
    (_linear if isinstance(module, SpikingLinear) else _convolution)(chain, module)
    _fire(chain, module)


def _recurrent(chain: Chain, module: SpikingRNN) -> None:
    for layer in module.export():
        assert layer.neuron is not None
        chain.linear(layer.weights, layer.bias)
        chain.fire(layer.neuron, layer.per_neuron, layer.recurrent)


def _sparse(chain: Chain, module: SpikingSparse) -> None:
    if chain.has_pending or math.prod(module.wiring.input_shape) != chain.size:
        raise SpikewrightError("a sparse layer must take the input, or spikes, as they are")
    chain.append(
        replace(module.wiring, weights=to_numpy(module.weight), bias=to_numpy(module.bias))
    )


def _leaky_readout(chain: Chain, module: LeakyReadout) -> None:
    if not chain.layers:
        raise SpikewrightError("a LeakyReadout must follow spiking neurons")
    _linear(chain, module)
    chain.read_out(to_numpy(module.decay))


_SPIKING = SpikingNeurons, SpikingLinear, SpikingConv2d, SpikingRNN, SpikingSparse
_STEPS: dict[type, Callable[[Chain, Any], None]] = {
    SpikingNeurons: _fire,
    SpikingLinear: _spiking_layer,
    SpikingConv2d: _spiking_layer,
    SpikingRNN: _recurrent,
    SpikingSparse: _sparse,
    LeakyReadout: _leaky_readout,
    nn.Linear: _linear,
    **dict.fromkeys((nn.Conv1d, nn.Conv2d), _convolution),
    **dict.fromkeys((nn.AvgPool1d, nn.AvgPool2d), _pool),
    **dict.fromkeys((nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d), _normalise),
    **dict.fromkeys((nn.Flatten, nn.Unflatten, nn.Identity), _nothing),
    **dict.fromkeys((nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d), _nothing),
}
