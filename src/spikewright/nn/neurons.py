"""What every spiking module shares: its neurons' parameters, their state, and how they are run."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from spikewright.core.errors import SpikewrightError, unknown
from spikewright.model.dynamics import SLOPES, Dynamics, Slope, Surrogate
from spikewright.model.neurons import Neuron
from spikewright.nn import gpu, operator, plain

PerNeuron = Mapping[str, Any]
Weights = tuple[Tensor | None, Tensor | None, Tensor | None]
"""Those of the input, the bias, and the recurrent ones."""
Result = tuple[Tensor, Tensor, Tensor | None]
"""Spikes, the last state, and potentials if they were asked for."""

UNASKED: Any = "unasked"
"""In place of a state, where the caller wants none back."""
_MARGIN = 1e-6  # Of its range from a bound, where a learned value would have no gradient.


class NeuronModule(nn.Module):
    """Set `fused = False` for plain PyTorch."""

    fused = True
    dynamics: Dynamics
    starts: Tensor
    scales: Tensor
    _rows: Sequence[int] = ()
    """For each of `Dynamics.varied`, its field's place in `starts`."""

    def _hold(
        self,
        dynamics: Dynamics,
        shape: tuple[int, ...],
        learn: Iterable[str],
        per_neuron: PerNeuron | None,
    ) -> None:
        """Register the neurons' parameters, of which those for each neuron have this shape."""
        if not callable(dynamics.surrogate) and dynamics.surrogate not in SLOPES:
            raise unknown("surrogate", dynamics.surrogate, SLOPES)
        neuron, given = dynamics.neuron, dict(per_neuron or {})
        learn = {learn} if isinstance(learn, str) else {*learn}
        learn |= given.keys() & neuron.learned()
        self.dynamics = dynamics = replace(dynamics, per_neuron=tuple(sorted({*learn, *given})))
        dynamics.require_gains()
        # Tracing also refuses a step in which PyTorch would silently drop a gradient.
        self._key = operator.key_of(dynamics)
        # A learned threshold is the neuron's own times exp(log_gain), so it stays positive.
        for field in dynamics.fields:
            self.register_parameter(f"log_gain_{field}", nn.Parameter(torch.zeros(())))
        starts, scales = [], []
        for field in dynamics.per_neuron:
            bounds, usual = neuron.bounds(field), getattr(neuron, field)
            starts.append(_checked(field, given.get(field, usual), shape, *bounds))
            scales.append(_scale(*bounds, max(abs(usual), float(starts[-1].abs().max())) or 1.0))
            shift = nn.Parameter(torch.zeros(shape)) if field in learn else None
            self.register_parameter(f"shift_{field}", shift)
        if starts:
            self.register_buffer("starts", torch.stack(starts))
            table = torch.tensor(scales).T.contiguous()
            self.register_buffer("scales", table.view(3, -1, *[1] * len(shape)))
        self._rows = [dynamics.per_neuron.index(field) for field in dynamics.varied.values()]

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._key = operator.key_of(self.dynamics)

    def per_neuron(self) -> dict[str, Tensor]:
        """The present values of the fields that each neuron has for itself."""
        fields = self.dynamics.per_neuron
        return dict(zip(fields, self._values(), strict=True)) if fields else {}

    def _values(self) -> Tensor:
        """[field, ...]: a start exactly while its shift is 0, and always within its bounds."""
        own = [getattr(self, f"shift_{field}") for field in self.dynamics.per_neuron]
        shifts = torch.stack([torch.zeros_like(self.starts[0]) if e is None else e for e in own])
        low, high, gain = self.scales.unbind()
        odds = ((self.starts - low) / (span := high - low)).logit(_MARGIN)
        moved = odds.addcmul(shifts, gain).sigmoid() - odds.sigmoid()
        return self.starts.addcmul(moved, span).clamp(low, high)

    def thresholds(self) -> dict[str, Tensor]:
        """The present value of each field that is learned once for the whole layer."""
        pairs = zip(self.dynamics.fields, self.log_gains(), strict=True)
        return {field: getattr(self.dynamics.neuron, field) * gain.exp() for field, gain in pairs}

    def log_gains(self) -> list[Tensor]:
        return [getattr(self, f"log_gain_{field}") for field in self.dynamics.fields]

    def trained_neuron(self) -> Neuron:
        """The neuron, with the thresholds that it has learned."""
        learned = {name: value.item() for name, value in self.thresholds().items()}
        return self.dynamics.neuron.model_copy(update=learned)

    def _exported(self) -> dict[str, Any]:
        own = {field: to_numpy(values) for field, values in self.per_neuron().items()}
        return {"neuron": self.trained_neuron(), "per_neuron": own}

    def _learned(self) -> list[Tensor]:
        """As `Dynamics.learned`."""
        values: Any = self._values() if self._rows else None
        varied = [self._aligned(values[row]) for row in self._rows]
        return self.dynamics.tuned([gain.exp() for gain in self.log_gains()]) + varied

    def _table(self, blank: Tensor) -> Tensor:
        """The same as one tensor, for neurons in the shape of `blank`."""
        is_ready = self._rows == list(range(len(self._rows))) and not self.dynamics.fields
        if is_ready and self._rows and self.starts.ndim == 2 and blank.ndim == 1:
            return self._values().expand(-1, *blank.shape)  # Most layers are spared the rest.
        rows = [each.expand_as(blank) for each in self._learned()]
        return torch.stack(rows) if rows else blank.new_zeros((0, *blank.shape))

    def _aligned(self, values: Tensor) -> Tensor:
        """In a shape that broadcasts against a step's currents."""
        return values

    def _run(
        self,
        inputs: Tensor,
        state: Any,
        potentials: bool,
        fused: bool = True,
        weights: Weights = (None, None, None),
    ) -> Result:
        """Without weights, the inputs are currents[step, batch, ...]."""
        weight, bias, recurrent = weights
        if not inputs.is_floating_point():  # Spikes may come as integers or booleans.
            inputs = inputs.to(torch.get_default_dtype() if weight is None else weight.dtype)
        steps, batch = inputs.shape[:2]
        shape = inputs.shape[2:] if weight is None else weight.shape[:1]
        rest = (*self.dynamics.rest, *[0.0] * (recurrent is not None))
        state = state if isinstance(state, Tensor) or state is not UNASKED else None
        if state is not None and not plain.is_recorded():
            require_state(state, (batch, len(rest), *shape))
        tensors = [each for each in (inputs, state, *weights) if each is not None]
        tensors += self.log_gains() + ([self.starts] if self._rows else [])
        fused = fused and self.fused and _can_fuse(tensors, recurrent)
        if weight is not None and (not fused or gpu.takes(inputs)):
            inputs, weight, bias = functional.linear(inputs, weight, bias), None, None
        if not fused:
            spikes, last, levels = plain.run(
                self.dynamics, inputs.unbind(), self._learned(), state, recurrent, potentials
            )
            return spikes, torch.stack(last, dim=1), levels
        blank = inputs.new_zeros(shape, dtype=torch.float32)
        if state is None and any(rest):
            state = torch.stack([blank + value for value in rest]).expand(batch, -1, *shape)
        elif state is None:
            state = blank.new_zeros((batch, len(rest), *shape))
        signal, start, table = inputs, state, self._table(blank)
        if len(shape) != 1:  # The dummy axis lets neurons of any shape, even none, be flattened.
            signal, start = signal[..., None].flatten(2), start[..., None].flatten(2)
            table = table[..., None].flatten(1)
        spikes, state, levels = operator.run(
            self._key, potentials, signal.float(), start, weight, bias, recurrent, table
        )
        if len(shape) != 1:
            spikes, state = spikes.view(steps, batch, *shape), state.view(batch, -1, *shape)
            levels = levels.view(steps, batch, *shape) if potentials else levels
        return spikes.to(inputs.dtype), state, levels if potentials else None


class SpikingNeurons(NeuronModule):
    """Neurons alone, to put behind any layer: from currents[step, batch, ...] to spikes.

    Each entry of a step's input is the current of one neuron, in the neuron's own units.
    `learn` names the neuron's fields that are learned for each neuron, within their bounds, and
    `per_neuron` gives fields their values: fixed ones, or the first if they are learned. Such
    values have the shape `size`, which broadcasts against a step as (channels, 1, 1) does against
    images. `surrogate` is a name, or a function from the distance past the threshold to the slope.
    """

    def __init__(
        self,
        size: int | Sequence[int] = (),
        neuron: Neuron | str = "lif",
        *,
        surrogate: Surrogate | Slope = "atan",
        detach_reset: bool = False,
        learn: Iterable[str] = (),
        per_neuron: PerNeuron | None = None,
    ) -> None:
        super().__init__()
        self.size = tuple(size) if isinstance(size, Iterable) else (size,)
        if not all(isinstance(each, int) and each > 0 for each in self.size):
            raise SpikewrightError(f"size must be whole numbers, not {size!r}; use neuron=NAME")
        dynamics = Dynamics(Neuron.resolve(neuron), surrogate, detach_reset)
        self._hold(dynamics, self.size, learn, per_neuron)

    def forward(self, inputs: Tensor, state: Any = UNASKED, *, potentials: bool = False) -> Any:
        """The spikes; (spikes, state) if a state is passed, even None; or with `potentials`,
        (spikes, state, potentials)."""
        if not plain.is_recorded():
            pairs = zip(self.size[::-1], inputs.shape[::-1], strict=False)
            fits = inputs.ndim >= 2 + len(self.size) and all(a in (1, b) for a, b in pairs)
            if not fits or not len(inputs):
                wanted = ", ".join(["step", "batch", "...", *map(str, self.size)])
                raise SpikewrightError(f"these neurons take [{wanted}], not {list(inputs.shape)}")
        return answer(self._run(inputs, state, potentials), state)

    def extra_repr(self) -> str:
        return f"{self.size}, neuron={self.dynamics.neuron.name}"


def answer(result: Result, state: Any) -> Any:
    """As much of a result as the caller asked for."""
    if result[2] is not None:
        return result
    return result[:2] if isinstance(state, Tensor) or state is not UNASKED else result[0]


def require_state(state: Any, shape: tuple[int, ...]) -> None:
    if not isinstance(state, Tensor) or state.shape != shape:
        given = list(state.shape) if isinstance(state, Tensor) else f"a {type(state).__name__}"
        raise SpikewrightError(
            f"the state must be a tensor of shape {list(shape)}, not {given}; "
            "pass None, or what the last call gave for this batch"
        )


def to_numpy(tensor: Tensor) -> Any:
    return tensor.detach().to("cpu", torch.float32, copy=True).contiguous().numpy()


def _can_fuse(tensors: Sequence[Tensor], recurrent: Tensor | None) -> bool:
    inputs = tensors[0]
    if plain.is_transformed() or (not plain.is_recorded() and not inputs.numel()):
        return False
    if any(each.device != inputs.device for each in tensors):
        return False
    if gpu.takes(inputs):
        return gpu.suits(inputs, tensors[1:], recurrent)
    is_single = all(each.dtype == torch.float32 for each in tensors)
    return inputs.is_cpu and is_single and not torch.is_autocast_enabled("cpu")


def _checked(field: str, values: Any, shape: tuple[int, ...], low: float, high: float) -> Tensor:
    try:
        start = torch.as_tensor(values, dtype=torch.float32).detach().expand(shape).clone()
    except (RuntimeError, TypeError, ValueError):
        raise SpikewrightError(
            f"per_neuron's {field!r} must be one number, or numbers of shape {list(shape)}"
        ) from None
    if not (start.isfinite() & (low <= start) & (start <= high)).all():
        raise SpikewrightError(f"per_neuron's {field!r} must be finite, from {low:g} to {high:g}")
    return start


def _scale(low: float, high: float, size: float) -> tuple[float, float, float]:
    """The range of a learned value of about this size, and its log-odds in it per unit of shift.

    Near a lone bound, a shift thus adds to the log of the distance from it. With no bound, it adds
    that many times the size.
    """
    if low == -math.inf and high == math.inf:
        return -20 * size, 20 * size, 0.1
    reach = 1000 * (size + min(abs(low), abs(high)))
    return -reach if low == -math.inf else low, reach if high == math.inf else high, 1.0
