"""Modules for streams: recurrent spiking layers, and a leaky readout."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence

from spikewright.core.errors import SpikewrightError
from spikewright.model.drive import FIRST_RATE, first_deviation
from spikewright.model.dynamics import Dynamics, Slope, Surrogate
from spikewright.model.layers import Dense, Readout
from spikewright.model.neurons import Integrator, Neuron
from spikewright.nn import plain
from spikewright.nn.layers import require_sizes
from spikewright.nn.neurons import (
    UNASKED,
    NeuronModule,
    PerNeuron,
    Result,
    answer,
    require_state,
    to_numpy,
)

_RECURRENT_SHARE = 0.25  # Of the deviation of a neuron's first currents.


class RecurrentLayer(NeuronModule):
    """One layer of a `SpikingRNN`. Its currents are `unit` times its weighted input."""

    def __init__(
        self,
        shape: tuple[int, int],
        dynamics: Dynamics,
        bias: bool,
        recurrent: bool,
        learn: Iterable[str],
        per_neuron: PerNeuron,
        input_power: float = 1.0,
    ) -> None:
        """`input_power` is the mean square that its inputs are expected to have."""
        super().__init__()
        (neurons, inputs), neuron = shape, dynamics.neuron
        require_sizes(shape)
        require_sizes((neurons, neurons if recurrent else 1))
        # One learning rate then suits every neuron, and a power of two changes no digit.
        self.unit = 2.0 ** round(math.log2(neuron.units.current))
        deviation = first_deviation(neuron) / self.unit
        self.weight = _uniform(shape, deviation / math.sqrt(inputs * input_power))
        self.bias = nn.Parameter(torch.zeros(neurons)) if bias else None
        own = _RECURRENT_SHARE * deviation / math.sqrt(neurons * _power(neuron))
        self.recurrent = _uniform((neurons, neurons), own) if recurrent else None
        self._hold(dynamics, (neurons,), learn, per_neuron)

    def forward(self, inputs: Tensor, state: Tensor | None, potentials: bool = False) -> Result:
        return self._run(inputs, state, potentials, weights=self._weights())

    def export(self) -> Dense:
        weight, bias, recurrent = self._weights()
        bias = weight.new_zeros(len(weight)) if bias is None else bias
        own = None if recurrent is None else to_numpy(recurrent)
        return Dense(to_numpy(weight), to_numpy(bias), recurrent=own, **self._exported())

    def _weights(self) -> Any:
        own = self.weight, self.bias, self.recurrent
        return tuple(each if each is None or self.unit == 1 else each * self.unit for each in own)


class SpikingRNN(nn.Module):
    """Recurrent layers of spiking neurons, called as `torch.nn.GRU` is.

        spikes, state = SpikingRNN(20, 64)(inputs, state=None)

    In step t, a neuron's current is weight·x[t] + bias + recurrent·spikes[t - 1]. Inputs are
    [step, batch, input_size], [step, input_size] or a `PackedSequence`, and should have a deviation
    of about 1. The state is [layer, batch, variable, hidden_size]: the neuron's variables, any
    synaptic current, and the last spike if the layers are `recurrent`. None means at rest.

    `learn`, `per_neuron` and `surrogate` are as in `SpikingNeurons`. By default the fields in
    the neuron's `spread()` are learned, from random values: for `adaptive`, its time constants.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        *,
        neuron: Neuron | str = "adaptive",
        recurrent: bool = True,
        surrogate: Surrogate | Slope = "atan",
        detach_reset: bool = False,
        learn: Iterable[str] | None = None,
        per_neuron: PerNeuron | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(num_layers, int) or num_layers < 1:
            raise SpikewrightError(
                f"num_layers must be 1 or more, not {num_layers!r}; name a neuron with neuron=NAME"
            )
        if not 0 <= dropout <= 1:
            raise SpikewrightError(f"dropout must be from 0 to 1, not {dropout}")
        require_sizes((hidden_size, input_size))
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.batch_first, self.dropout = batch_first, dropout
        dynamics = Dynamics(neuron := Neuron.resolve(neuron), surrogate, detach_reset)
        spread = neuron.spread()
        learn = [*spread] if learn is None else [learn] if isinstance(learn, str) else [*learn]
        self.layers: Any = nn.ModuleList()
        for number in range(num_layers):
            starts = {k: _spread(hidden_size, *spread[k]) for k in learn if k in spread}
            shape = hidden_size, hidden_size if number else input_size
            options = bias, recurrent, learn, starts | dict(per_neuron or {})
            power = _power(neuron) if number else 1.0
            self.layers.append(RecurrentLayer(shape, dynamics, *options, power))

    @property
    def fused(self) -> bool:
        """Set to False for plain PyTorch."""
        return all(layer.fused for layer in self.layers)

    @fused.setter
    def fused(self, fused: bool) -> None:
        for layer in self.layers:
            layer.fused = fused

    def forward(self, inputs: Any, state: Tensor | None = None, *, potentials: bool = False) -> Any:
        """The last layer's spikes and the state, and with `potentials` that layer's potentials."""
        if isinstance(inputs, PackedSequence):
            return answer(self._packed(inputs, state, potentials), None)
        signal = _by_step(inputs, self.input_size, self.batch_first)
        if state is not None and not plain.is_recorded():
            self._require_state(state, signal.shape[1:2] if inputs.ndim == 3 else ())
        if state is not None and inputs.ndim == 2:
            state = state[:, None]
        spikes, state, levels = self._through(signal, state, potentials)
        levels = None if levels is None else _as_given(levels, inputs, self.batch_first)
        state = state if inputs.ndim == 3 else state[:, 0]
        return answer((_as_given(spikes, inputs, self.batch_first), state, levels), None)

    def export(self) -> list[Dense]:
        """A copy of each layer as plain data, for a `Network`."""
        return [layer.export() for layer in self.layers]

    def extra_repr(self) -> str:
        neuron = self.layers[0].dynamics.neuron.name
        return f"{self.input_size}, {self.hidden_size}, neuron={neuron}"

    def _require_state(self, state: Tensor, batch: tuple[int, ...]) -> None:
        first = self.layers[0]
        variables = len(first.dynamics.rest) + (first.recurrent is not None)
        require_state(state, (self.num_layers, *batch, variables, self.hidden_size))

    def _through(self, signal: Tensor, state: Tensor | None, potentials: bool) -> Result:
        states = []
        for number, layer in enumerate(self.layers):
            if number and self.dropout:
                signal = functional.dropout(signal, self.dropout, self.training)
            wanted = potentials and number == self.num_layers - 1
            signal, last, levels = layer(signal, None if state is None else state[number], wanted)
            states.append(last)
        return signal, torch.stack(states), levels

    def _packed(self, inputs: PackedSequence, state: Tensor | None, potentials: bool) -> Any:
        """Stretch by stretch, in each of which the same sequences go on."""
        sizes, lengths = inputs.batch_sizes.unique_consecutive(return_counts=True)  # type: ignore[no-untyped-call]
        _by_step(inputs.data, self.input_size, False)
        if state is not None:
            self._require_state(state, (int(sizes[0]),))
            state = state if inputs.sorted_indices is None else state[:, inputs.sorted_indices]
        results, ended = [], []
        stretches = inputs.data.split((sizes * lengths).tolist())  # type: ignore[no-untyped-call]
        for stretch, size in zip(stretches, sizes.tolist(), strict=True):
            if state is not None:
                ended.append(state[:, size:])
                state = state[:, :size]
            spikes, state, levels = self._through(
                stretch.unflatten(0, (-1, size)), state, potentials
            )
            results.append((spikes, levels))
        state = torch.cat([state, *ended[::-1]], dim=1)  # type: ignore[list-item]

        def packed(parts: Iterable[Any]) -> PackedSequence:
            return PackedSequence(torch.cat([each.flatten(0, 1) for each in parts]), *inputs[1:])

        state = state if inputs.unsorted_indices is None else state[:, inputs.unsorted_indices]
        sent, kept = zip(*results, strict=True)
        return packed(sent), state, packed(kept) if potentials else None


class LeakyReadout(NeuronModule):
    """A linear layer into leaky integrators that never fire, from and to [step, batch, features].

        v[t] = decay·v[t - 1] + (1 - decay)·(weight·x[t] + bias)

    So each output is a running mean of its weighted input over about 1 / (1 - decay) steps.
    `decay` is one number or one for each output, and each output learns its own unless
    `learn_decay` is off. The state is [batch, 1, out_features].
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        batch_first: bool = False,
        *,
        decay: Any = 0.9,
        learn_decay: bool = True,
    ) -> None:
        super().__init__()
        require_sizes((out_features, in_features))
        self.in_features, self.out_features = in_features, out_features
        self.batch_first = batch_first
        self.weight = _uniform((out_features, in_features), in_features**-0.5)
        self.bias = nn.Parameter(torch.zeros(out_features)) if bias else None
        learn = ["decay"] * learn_decay
        self._hold(Dynamics(Integrator()), (out_features,), learn, {"decay": decay})

    @property
    def decay(self) -> Tensor:
        return self.per_neuron()["decay"]

    def forward(self, inputs: Tensor, state: Any = UNASKED, *, potentials: bool = False) -> Any:
        """The outputs; (outputs, state) if a state is passed, even None; or with `potentials`,
        (outputs, state, potentials), of which the first and the last are the same."""
        signal = _by_step(inputs, self.in_features, self.batch_first)
        start = state[None] if isinstance(state, Tensor) and inputs.ndim == 2 else state
        outputs, last, _ = self._run(signal, start, False, weights=(self.weight, self.bias, None))
        outputs = _as_given(outputs, inputs, self.batch_first)
        last = last if inputs.ndim == 3 else last[0]
        return answer((outputs, last, outputs if potentials else None), state)

    def export(self) -> Readout:
        """A copy as plain data, for a `Network`."""
        bias = self.weight.new_zeros(self.out_features) if self.bias is None else self.bias
        return Readout(to_numpy(self.weight), to_numpy(bias), decay=to_numpy(self.decay))

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}"


def _power(neuron: Neuron) -> float:
    """The mean square of what a layer first sends."""
    return FIRST_RATE if neuron.spiking else 0.5


def _uniform(shape: tuple[int, ...], deviation: float) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape).uniform_(-1, 1) * (deviation * 3**0.5))


def _spread(count: int, low: float, high: float) -> Tensor:
    """Evenly on the scale on which a value is learned, so time constants cover every octave."""
    if low == high:
        return torch.full((count,), low)
    if low > 0 and high < 1:
        return torch.empty(count).uniform_(*(math.log(e / (1 - e)) for e in (low, high))).sigmoid()
    return torch.empty(count).uniform_(low, high)


def _by_step(inputs: Any, features: int, batch_first: bool) -> Tensor:
    """As [step, batch, features]."""
    if not isinstance(inputs, Tensor):
        cure = "pad it first" if isinstance(inputs, PackedSequence) else "pass only the spikes"
        cure = cure if isinstance(inputs, tuple) else "use torch.as_tensor"
        raise SpikewrightError(f"this layer takes a tensor, not a {type(inputs).__name__}; {cure}")
    if inputs.ndim in (2, 3):
        signal = inputs[:, None] if inputs.ndim == 2 else inputs.transpose(0, int(batch_first))
        if plain.is_recorded() or (signal.shape[2] == features and len(signal)):
            return signal
    axes = "batch, step" if batch_first else "step, batch"
    raise SpikewrightError(
        f"this layer takes [{axes}, {features}] or [step, {features}] with a step or more, "
        f"not {list(inputs.shape)}"
    )


def _as_given(signal: Tensor, inputs: Tensor, batch_first: bool) -> Tensor:
    return signal[:, 0] if inputs.ndim == 2 else signal.transpose(0, int(batch_first))
