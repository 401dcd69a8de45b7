"""Layers from a chain of linear operations and neurons, as other libraries arrange a network.

Whatever lies between two sets of neurons is linear, and so folds into one layer's weights.
Numbers stay in float64 until then.
"""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikewright.core.errors import SpikewrightError
from spikewright.model.layers import MAX_LAYERS, MAX_WEIGHTS, Convolution, Dense, Layer, Readout
from spikewright.model.neurons import Neuron

Doubles = NDArray[np.float64]
Pair = tuple[int, int]

MAX_NEURONS = 2**22
_MOST_OPERATIONS = 16  # Between two sets of neurons.
_MOST_UNROLLED = 2**26


@dataclass(frozen=True)
class Matrix:
    weights: Doubles
    bias: Doubles

    def pulled(self, rows: Doubles | None) -> tuple[Doubles, Doubles]:
        """Weights on its input and a bias, which do what `rows` do on its output.

        No rows stand for the identity.
        """
        if rows is None:
            return self.weights, self.bias
        _require_small(len(rows), self.weights.shape[1])
        return rows @ self.weights, rows @ self.bias


@dataclass(frozen=True)
class Gain:
    gain: Doubles
    bias: Doubles

    def pulled(self, rows: Doubles | None) -> tuple[Doubles, Doubles]:
        if rows is None:
            _require_small(len(self.gain), len(self.gain))
            return np.diag(self.gain), self.bias
        return rows * self.gain, rows @ self.bias


@dataclass(frozen=True)
class Filters:
    weights: Doubles
    """[filter, channel, row, column]"""
    bias: Doubles
    image: tuple[int, ...]
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)

    @property
    def shape(self) -> tuple[int, ...]:
        sides = zip(self.image[1:], self.weights.shape[2:], self.stride, self.padding, strict=True)
        return len(self.weights), *((n + 2 * pad - k) // step + 1 for n, k, step, pad in sides)

    def pulled(self, rows: Doubles | None) -> tuple[Doubles, Doubles]:
        (channels, height, width), (top, left) = self.image, self.padding
        padded = channels, height + 2 * top, width + 2 * left
        if rows is None:
            _require_small(size := math.prod(self.shape), size)
            rows = np.eye(size)
        _require_small(len(rows), *padded)
        maps, images = rows.reshape(-1, *self.shape), np.zeros((len(rows), *padded))
        for y, x in np.ndindex(self.weights.shape[2:]):
            reached = images[..., y :: self.stride[0], x :: self.stride[1]]
            shares = np.einsum("nfyx,fc->ncyx", maps, self.weights[:, :, y, x], optimize=True)
            reached[..., : maps.shape[2], : maps.shape[3]] += shares
        inside = images[..., top : top + height, left : left + width]
        return inside.reshape(len(rows), -1), maps.sum(axis=(2, 3)) @ self.bias

    def then(self, second: "Filters") -> "Filters | None":
        """Both as one, if that is the same."""
        kernel, stride = np.array(self.weights.shape[2:]), np.array(self.stride)
        # Where the second one pads, the first must give zeros just past its own edges.
        before = kernel <= stride + self.padding
        after = stride * self.shape[1:] - self.padding >= self.image[1:]
        if not (np.equal(second.padding, 0) | (before & after & ~self.bias.any())).all():
            return None
        size = kernel + stride * np.subtract(second.weights.shape[2:], 1)
        _require_small(*(shape := (len(second.weights), self.image[0], *size.tolist())))
        weights = np.zeros(shape)
        for y, x in np.ndindex(second.weights.shape[2:]):
            patch = weights[..., y * stride[0] :, x * stride[1] :][..., : kernel[0], : kernel[1]]
            patch += np.tensordot(second.weights[:, :, y, x], self.weights, 1)
        bias = second.bias + second.weights.sum(axis=(2, 3)) @ self.bias
        padding = self.padding + stride * second.padding
        return Filters(weights, bias, self.image, pair(stride * second.stride), pair(padding))


class Chain:
    """It grows at its end. `shape` is that of what it sends in a step, for one sample."""

    shape: tuple[int, ...]
    _gain: Doubles
    _shift: Doubles
    """For each entry, what is still to be done to it after the pending operations."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.layers: list[Layer] = []
        self._pending: list[Matrix | Gain | Filters] = []
        self._reshape(shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def has_pending(self) -> bool:
        """Whether any operation has come since the last neurons."""
        return bool(self._pending) or bool((self._gain != 1).any() or self._shift.any())

    def flatten(self) -> None:
        self.shape = (self.size,)

    def scale(self, gain: Any, shift: Any = 0.0) -> None:
        gain, shift = self.spread(gain).ravel(), self.spread(shift).ravel()
        self._gain, self._shift = self._gain * gain, self._shift * gain + shift

    def linear(self, weights: Any, bias: Any = None) -> None:
        if np.ndim(weights) != 2 or np.shape(weights)[1] != self.size:
            raise self._misfit(weights)
        self._flush()
        self._add(Matrix(np.asarray(weights, float), _bias(bias, len(weights))), (len(weights),))

    def convolve(
        self,
        weights: Any,
        bias: Any = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> None:
        """As PyTorch's `conv2d` or, for weights of three dimensions, its `conv1d`."""
        shape, is_line = np.shape(weights), np.ndim(weights) == 3
        fits = len(shape) in (3, 4) and len(shape) == len(self.shape) + 1 and min(shape) > 0
        if not fits or shape[1] * groups != self.shape[0] or shape[0] % groups:
            raise self._misfit(weights)
        weights = np.asarray(weights, float).reshape(*shape[:2], -1, shape[-1])
        image = self.shape[0], math.prod(self.shape[1:-1]), self.shape[-1]
        dilation, stride = pair(dilation, 1), pair(stride, 1)
        kernel = (np.array(weights.shape[2:]) - 1) * dilation + 1
        if isinstance(padding, str):
            if padding not in ("same", "valid") or (padding == "same" and not (kernel % 2).all()):
                raise SpikewrightError(f"its padding {padding!r:.20} is uneven; give it as numbers")
            padding = kernel // 2 * (padding == "same")
        padding = (0, pair(padding)[1]) if is_line else pair(padding)
        if (kernel > np.add(image[1:], 2 * np.array(padding))).any():
            raise self._misfit(weights)

        _require_small(*(spaced := (shape[0], image[0], *kernel.tolist())))
        whole = np.zeros(spaced)
        for group, own in enumerate(np.split(weights, groups)):
            place = np.split(np.split(whole, groups)[group], groups, axis=1)[group]
            place[..., :: dilation[0], :: dilation[1]] = own
        filters = Filters(whole, _bias(bias, shape[0]), image, stride, padding)
        self._flush()
        self._add(filters, filters.shape[::2] if is_line else filters.shape)

    def pool(self, kernel: Any, stride: Any, padding: Any, divisor: float | None = None) -> None:
        """The sum of each patch over `divisor`, which by default makes it the mean."""
        if len(self.shape) not in (2, 3):
            raise SpikewrightError(f"it pools an image, and gets {list(self.shape)}")
        channels, sides = self.shape[0], pair(kernel, 1)[3 - len(self.shape) :]
        _require_small(channels, *sides)
        weights = np.full((channels, 1, *sides), 1 / (divisor or math.prod(sides)))
        self.convolve(weights, None, stride, padding, groups=channels)

    def fire(
        self,
        neuron: Neuron,
        per_neuron: Mapping[str, Any] | None = None,
        recurrent: NDArray[Any] | None = None,
    ) -> None:
        """End a layer with these neurons. Their own values broadcast against `shape`."""
        values = {name: self.spread(each) for name, each in (per_neuron or {}).items()}
        is_image = len(self.shape) > 1
        if is_image and (not self._pending or isinstance(self._pending[-1], Filters)):
            self._flush(always=True)
        is_shared = is_image and recurrent is None and all(map(_is_by_channel, values.values()))
        if is_shared and (filters := self._lone_filters()):
            own = {name: _single(e.reshape(len(e), -1)[:, 0]) for name, e in values.items()}
            weights, bias = _single(filters.weights), _single(filters.bias)
            geometry: Any = {
                "image": filters.image,
                "stride": filters.stride[0],
                "padding": filters.padding,
            }
            self.append(Convolution(weights, bias, neuron, per_neuron=own, **geometry))
            return
        kinds = set(map(type, self._pending))
        is_unrolled = Filters in kinds and Matrix not in kinds
        own = {name: _single(each.ravel()) for name, each in values.items()}
        loop = None if recurrent is None else _single(recurrent)
        weights, bias = map(_single, self.folded())
        layer = Dense(weights, bias, neuron, per_neuron=own, recurrent=loop)
        if is_unrolled:
            warnings.warn(
                f"layer {len(self.layers) + 1} is no plain convolution, and so has become a dense "
                f"one of {layer.weights.size:,} weights",
                stacklevel=1,
            )
        self.append(layer)

    def read_out(self, decay: Any = None) -> None:
        """End the chain with a readout, which is leaky if it has a `decay`."""
        decays = None if decay is None else _single(self.spread(decay).ravel())
        weights, bias = map(_single, self.folded())
        self.append(Readout(weights, bias, decay=decays))

    def append(self, layer: Layer) -> None:
        """A layer that stands for all that is pending."""
        self.layers.append(layer)
        weights = sum(each.possible_weights for each in self.layers if each.kind != "sparse")
        if len(self.layers) > MAX_LAYERS or weights > MAX_WEIGHTS:
            raise SpikewrightError(
                f"a network may have up to {MAX_LAYERS} layers and {MAX_WEIGHTS:,} weights"
            )
        self._pending = []
        is_same = math.prod(layer.output_shape) == self.size
        self._reshape(self.shape if is_same else layer.output_shape)

    def folded(self) -> tuple[Doubles, Doubles]:
        """The weights and the bias of all that is pending."""
        rows, bias = None, np.zeros(self.size)
        for operation in reversed(self._pending or [Gain(np.ones(self.size), bias)]):
            rows, own = operation.pulled(rows)
            bias = bias + own
        assert rows is not None
        return rows * self._gain[:, None], bias * self._gain + self._shift

    def spread(self, values: Any) -> Doubles:
        """A value for each entry that it sends."""
        array = np.asarray(values, float)
        try:
            is_whole = array.size == self.size and array.ndim != len(self.shape)
            return array.reshape(self.shape) if is_whole else np.broadcast_to(array, self.shape)
        except ValueError:
            raise self._misfit(array, "values") from None

    def _lone_filters(self) -> Filters | None:
        """All that is pending, if a `Convolution` can do it."""
        match self._pending:
            case [Filters() as own] if own.stride[0] == own.stride[1]:
                return own if not self.layers or self.layers[-1].shape == own.image else None
        return None

    def _flush(self, always: bool = False) -> None:
        """Make an operation of the gain and the shift, or fold them into the last one."""
        gain, shift = self._gain.reshape(self.shape), self._shift.reshape(self.shape)
        if (gain == 1).all() and not shift.any() and (self._pending or not always):
            return
        if len(self.shape) in (2, 3) and _is_by_channel(gain) and _is_by_channel(shift):
            gain, shift = (each.reshape(len(each), -1)[:, 0] for each in (gain, shift))
            image = self.shape[0], math.prod(self.shape[1:-1]), self.shape[-1]
            _require_small(len(gain), len(gain))
            self._add(Filters(np.diag(gain)[..., None, None], shift, image), self.shape)
        else:
            self._add(Gain(self._gain, self._shift), self.shape)

    def _add(self, operation: Matrix | Gain | Filters, shape: tuple[int, ...]) -> None:
        last = self._pending[-1] if self._pending else None
        both = isinstance(last, Filters) and isinstance(operation, Filters) and last.then(operation)
        if both:
            self._pending[-1] = both
        else:
            self._pending.append(operation)
        if len(self._pending) > _MOST_OPERATIONS:
            raise SpikewrightError(f"over {_MOST_OPERATIONS} operations lie between two layers")
        self._reshape(shape)

    def _reshape(self, shape: tuple[int, ...]) -> None:
        if min(shape, default=0) < 1 or math.prod(shape) > MAX_NEURONS:
            raise SpikewrightError(
                f"a signal may have 1 to {MAX_NEURONS:,} entries, and this has {list(shape)}"
            )
        self.shape = shape
        self._gain, self._shift = np.ones(self.size), np.zeros(self.size)

    def _misfit(self, array: Any, what: str = "weights") -> SpikewrightError:
        return SpikewrightError(
            f"its {what} of shape {list(np.shape(array))} do not fit an input of {list(self.shape)}"
        )


def pair(value: Any, least: int = 0) -> Pair:
    """For rows and columns, from one number or two."""
    numbers = np.ravel(value)
    is_whole = numbers.size in (1, 2) and numbers.dtype.kind in "iuf" and not (numbers % 1).any()
    if not is_whole or not least <= numbers.min() <= numbers.max() <= 4096:
        raise SpikewrightError(
            f"its sizes and strides must be whole numbers from {least} to 4,096, not {value!s:.40}"
        )
    return int(numbers[0]), int(numbers[-1])


def _bias(bias: Any, size: int) -> Doubles:
    if bias is not None and np.shape(bias) != (size,):
        raise SpikewrightError(f"its bias must have the shape [{size}], not {list(np.shape(bias))}")
    return np.zeros(size) if bias is None else np.asarray(bias, float)


def _is_by_channel(values: Doubles) -> bool:
    rows = values.reshape(len(values), -1)
    return bool((rows == rows[:, :1]).all())


def _single(values: Any) -> NDArray[np.float32]:
    return np.ascontiguousarray(values, np.float32)


def _require_small(*sizes: int) -> None:
    if math.prod(sizes) > _MOST_UNROLLED:
        raise SpikewrightError(
            f"folding it into one layer takes {math.prod(sizes):,} weights, and the limit is "
            f"{_MOST_UNROLLED:,}; use smaller layers"
        )
