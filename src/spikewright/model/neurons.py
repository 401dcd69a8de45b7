"""Neuron models: frozen parameters, a rest state and one pure step.

A step is branch-free arithmetic, so the same function runs on NumPy arrays and on the engine's
vector lanes. The caller supplies `fire(potential, threshold)`, which is 1 where the potential
has reached the threshold and 0 elsewhere. A step may also call those in `functions`.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from traceback import extract_tb
from types import SimpleNamespace
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from spikewright.core.errors import SpikewrightError
from spikewright.core.settings import Named
from spikewright.model.functions import lifted

State = tuple[Any, ...]
Fire = Callable[[Any, Any], Any]
Reset = Literal["value", "subtract"]

MAX_MAGNITUDE = 1e15  # Its square, which Izhikevich's model takes, still fits in float32.
NOMINAL_RATE = 0.2
"""Spikes per step of a neuron that is driven at its own scale."""


class Scale(NamedTuple):
    """The size of a neuron's inputs, so that every model can be driven equally hard."""

    onset: float
    """The least constant current that draws a spike within 50 steps."""
    current: float
    """The constant current that draws `NOMINAL_RATE` spikes per step."""
    weight: float
    """The weight through which that rate delivers that current."""


class Units(NamedTuple):
    current: float
    """The weight that does what 1 does in `lif`. First weights and their steps are in this unit."""
    potential: float
    """The distance from the threshold that a surrogate gradient takes as 1."""


class Neuron(Named):
    """Subclass this with a `name`, numeric fields, `rest` and `step` to add a model."""

    family: ClassVar[str] = "neuron"
    spiking: ClassVar[bool] = True

    synaptic_decay: float = Field(0.0, ge=0, lt=1)
    """The share of the synaptic current that lasts into the next step."""

    @model_validator(mode="after")
    def _try_step(self) -> Self:
        for key, value in self.parameters().items():
            if abs(value) > MAX_MAGNITUDE:
                raise SpikewrightError(f"the neuron's {key!r} must be within ±{MAX_MAGNITUDE:g}")
        self.count_spikes(np.zeros(2), steps=1)
        return self

    def rest(self) -> tuple[float, ...]:
        """The state at the start. Its first entry is the membrane potential."""
        raise NotImplementedError

    @staticmethod
    def step(state: State, current: Any, params: Any, fire: Fire) -> tuple[State, Any]:
        """Advance one step, and return the new state and the spike."""
        raise NotImplementedError

    def parameters(self) -> dict[str, float]:
        """The numbers that `step` reads as attributes of `params`."""
        return {key: float(value) for key, value in self if isinstance(value, int | float)}

    def learned(self) -> dict[str, tuple[str, ...]]:
        """The positive fields that gradient descent adjusts, each with the parameters it sets."""
        return {}

    def spread(self) -> dict[str, tuple[float, float]]:
        """The fields that a `SpikingRNN` learns for each neuron, and where they start."""
        return {}

    def bounds(self, field: str) -> tuple[float, float]:
        """The least and the greatest float32 that a field allows, which may be infinite."""
        low, high = np.float32(-math.inf), np.float32(math.inf)
        for rule in type(self).model_fields[field].metadata:
            low, high = np.float32(getattr(rule, "ge", low)), np.float32(getattr(rule, "le", high))
            if hasattr(rule, "gt"):
                low = max(np.nextafter(np.float32(rule.gt), high), np.float32(rule.gt + 1e-30))
            if hasattr(rule, "lt"):
                high = np.nextafter(np.float32(rule.lt), low)
        return float(low), float(high)

    def may_become(self, other: "Neuron | None") -> bool:
        """Whether `other` differs in nothing but what is learned."""
        free = dict.fromkeys(self.learned())
        return type(other) is type(self) and dict(other or {}) | free == dict(self) | free

    def count_spikes(self, currents: NDArray[np.float64], steps: int) -> NDArray[np.float64]:
        """How often the neuron fires, from rest, under each of these constant currents."""
        return self._driven(currents, steps)[1]

    def response(self) -> list[float]:
        """What some currents do to it. This tells other equations from the same ones rewritten."""
        state, spikes = self._driven(np.outer([1.3, -1.3], 4.0 ** np.arange(-3, 6)).ravel(), 8)
        return list(map(float, np.nan_to_num(np.broadcast_arrays(spikes, *state)).flat))

    def _driven(
        self, currents: NDArray[np.float64], steps: int
    ) -> tuple[State, NDArray[np.float64]]:
        params, step = SimpleNamespace(**self.parameters()), lifted(self.step)
        state: State = tuple(np.full_like(currents, value) for value in self.rest())
        spikes = np.zeros_like(currents)
        try:
            with np.errstate(all="ignore"):
                for _ in range(steps):
                    state, spike = step(state, currents, params, lambda v, at: (v >= at) * 1.0)
                    spikes += abs(spike)
        except Exception as error:
            raise unfit_step(error) from error
        if not isinstance(state, tuple) or len(state) != len(self.rest()):
            raise SpikewrightError(
                "the neuron's step must return a state tuple as long as rest()'s"
            )
        return state, spikes

    @property
    def scale(self) -> Scale:
        """Measured from `step`, so it follows the parameters."""
        return _measure_scale(self)

    @property
    def units(self) -> Units:
        """This model's sizes beside the default `lif`'s. They never enter its equations."""
        gaps = []

        def note(potential: float, threshold: float) -> float:
            gaps.append(abs(threshold - potential))
            return 0.0

        lifted(self.step)(self.rest(), 0.0, SimpleNamespace(**self.parameters()), note)
        return Units(self.scale.weight / LIF().scale.weight, min(gaps, default=0.0) or 1.0)


class _Leaky(Neuron):
    """The parameters that the leaky integrate-and-fire neurons share."""

    beta: float = Field(0.9, ge=0, le=1)
    """The share of the potential that lasts into the next step."""
    threshold: float = Field(1.0, gt=0)
    v_reset: float = 0.0
    v_start: float = 0.0
    learn_threshold: bool = False
    """Whether Q-learning adjusts `threshold`, one for each layer."""
    reset: Reset = "value"
    """After a spike, go to `v_reset`, or subtract the threshold and so lose no charge."""

    def rest(self) -> tuple[float, ...]:
        return (self.v_start,)

    def parameters(self) -> dict[str, float]:
        return super().parameters() | {"subtracts": float(self.reset == "subtract")}

    def learned(self) -> dict[str, tuple[str, ...]]:
        return {"threshold": ("threshold",)} if self.learn_threshold else {}

    @property
    def units(self) -> Units:
        return Units(1.0, 1.0)


class LIF(_Leaky):
    """Leaky integrate-and-fire with binary spikes.

    m = v + x;  s = [m >= threshold];  v = beta·m·(1 - s) + v_reset·s

    With reset="subtract", v = beta·(m - threshold·s).
    """

    name: ClassVar[str] = "lif"

    @staticmethod
    def step(state: State, current: Any, params: Any, fire: Fire) -> tuple[State, Any]:
        m = state[0] + current
        spike = fire(m, params.threshold)
        if params.subtracts:
            return (params.beta * (m - params.threshold * spike),), spike
        return (params.beta * (m - m * spike) + params.v_reset * spike,), spike


class DelayedLIF(_Leaky):
    """Leaky integrate-and-fire whose reset comes in the step after a spike, as in snnTorch.

    m = v + x;  s = [m >= threshold];  v = beta·m - threshold·s

    With reset="value", the step after a spike ends at v_reset whatever its input:
    v = v_reset if v >= threshold, and otherwise beta·v + x;  s = [v >= threshold]
    """

    name: ClassVar[str] = "delayed-lif"

    reset: Reset = "subtract"

    @staticmethod
    def step(state: State, current: Any, params: Any, fire: Fire) -> tuple[State, Any]:
        if params.subtracts:
            m = state[0] + current
            spike = fire(m, params.threshold)
            return (params.beta * m - params.threshold * spike,), spike
        fired = fire(state[0], params.threshold)
        v = params.beta * state[0] + current
        v = v - v * fired + params.v_reset * fired
        return (v,), fire(v, params.threshold)


class Adaptive(_Leaky):
    """Leaky integrate-and-fire with an adaptation current w, which lets it tire and resonate.

    m = v + x - w;  s = [m >= threshold];  v = beta·m·(1 - s) + v_reset·s;
    w = adaptation_decay·w + coupling·v + jump·s, from the new v

    Time is in steps: a decay d is a time constant of -1 / ln(d). Below the threshold it is stable
    for all allowed values, and rings with a period of about 2π / √coupling steps.
    With reset="subtract", v = beta·(m - threshold·s).
    """

    name: ClassVar[str] = "adaptive"

    adaptation_decay: float = Field(0.95, ge=0, le=1)
    """The share of the adaptation current that lasts into the next step."""
    coupling: float = Field(0.01, ge=0, le=1)
    """The share of the potential that each step adds to the adaptation current."""
    jump: float = Field(0.05, ge=0)
    """What each spike adds to the adaptation current."""

    def rest(self) -> tuple[float, ...]:
        return (self.v_start, 0.0)

    def spread(self) -> dict[str, tuple[float, float]]:
        ranges = {
            "beta": (0.6, 0.96),
            "adaptation_decay": (0.9, 0.99),
            "coupling": (0.002, 0.1),
            "jump": (0.02, 0.2),
        }
        # A value that the user chose is where all neurons start.
        own, fields = dict(self), type(self).model_fields
        return {
            name: span if own[name] == fields[name].default else (own[name], own[name])
            for name, span in ranges.items()
        }

    @staticmethod
    def step(state: State, current: Any, params: Any, fire: Fire) -> tuple[State, Any]:
        v, w = state
        m = v + current - w
        spike = fire(m, params.threshold)
        if params.subtracts:
            v = params.beta * (m - params.threshold * spike)
        else:
            v = params.beta * (m - m * spike) + params.v_reset * spike
        return (v, params.adaptation_decay * w + params.coupling * v + params.jump * spike), spike


class Ternary(_Leaky):
    """Leaky integrate-and-fire with spikes of +1 and -1, at thresholds of equal size.

    m = v + x;  s = [m >= threshold] - [m <= -threshold];  v = beta·m·(1 - |s|) + v_reset·|s|

    With reset="subtract", v = beta·(m - the threshold that was reached).
    """

    name: ClassVar[str] = "ternary"

    printed_reset: bool = False
    """Reset with s in place of |s|, as the Q-learning paper's Algorithm 1 is printed."""

    def parameters(self) -> dict[str, float]:
        return {"negative_threshold": self.threshold, **super().parameters()}

    def learned(self) -> dict[str, tuple[str, ...]]:
        return {"threshold": ("threshold", "negative_threshold")} if self.learn_threshold else {}

    @staticmethod
    def step(state: State, current: Any, params: Any, fire: Fire) -> tuple[State, Any]:
        m = state[0] + current
        up, down = fire(m, params.threshold), fire(-m, params.negative_threshold)
        if params.subtracts:
            left = m - params.threshold * up + params.negative_threshold * down
            return (params.beta * left,), up - down
        fired = up + down * (1 - 2 * params.printed_reset)
        return (params.beta * (m - m * fired) + params.v_reset * fired,), up - down


class Asymmetric(Ternary):
    """A ternary neuron whose negative threshold has a size of its own."""

    name: ClassVar[str] = "asymmetric"

    negative_threshold: float = Field(2.0, gt=0)
    """A spike of -1 is sent at or below minus this."""
    learn_negative_threshold: bool = True
    """Whether Q-learning adjusts `negative_threshold`, one for each layer."""

    def learned(self) -> dict[str, tuple[str, ...]]:
        switches = {
            "threshold": self.learn_threshold,
            "negative_threshold": self.learn_negative_threshold,
        }
        return {name: (name,) for name, on in switches.items() if on}


class CubaLIF(Neuron):
    """Current-based leaky integrate-and-fire, in mV and steps of 1 ms.

    v += (v_rest - v + I) / tau;  at v >= threshold, fire and set v = v_reset
    """

    name: ClassVar[str] = "cuba-lif"

    synaptic_decay: float = Field(0.9, ge=0, lt=1)
    tau: float = Field(50.0, ge=1)
    """The membrane's time constant, in steps."""
    threshold: float = -40.0
    v_rest: float = -65.0
    v_reset: float = -65.0
    v_start: float = -65.0
    reset: Reset = "value"
    """After a spike, go to `v_reset`, or fall by the way from `threshold` to `v_reset`."""

    def rest(self) -> tuple[float, ...]:
        return (self.v_start,)

    def parameters(self) -> dict[str, float]:
        return super().parameters() | {"subtracts": float(self.reset == "subtract")}

    @staticmethod
    def step(state: State, current: Any, params: Any, fire: Fire) -> tuple[State, Any]:
        v = state[0]
        v = v + (params.v_rest - v + current) * (1 / params.tau)
        spike = fire(v, params.threshold)
        if params.subtracts:
            return (v - (params.threshold - params.v_reset) * spike,), spike
        return (v - v * spike + params.v_reset * spike,), spike


# From Izhikevich (2003), "Simple model of spiking neurons".
_REGIMES = {
    "regular": {"a": 0.02, "b": 0.2, "c": -65.0, "d": 8.0},
    "fast": {"a": 0.1, "b": 0.2, "c": -65.0, "d": 2.0},
    "bursting": {"a": 0.02, "b": 0.2, "c": -55.0, "d": 4.0},
    "chattering": {"a": 0.02, "b": 0.2, "c": -50.0, "d": 2.0},
}


class Izhikevich(Neuron):
    """Izhikevich's model, in mV and forward Euler steps of 1 ms.

    v += 0.04·v² + 5·v + 140 - u + I;  u += a·(b·v - u), both from the old v and u;
    at v >= threshold, fire, set v = c and add d to u
    """

    name: ClassVar[str] = "izhikevich"

    synaptic_decay: float = Field(0.9, ge=0, lt=1)
    regime: Literal["regular", "fast", "bursting", "chattering"] = "regular"
    """Supplies whichever of a, b, c and d are not given."""
    adaptation: bool = True
    """When off, u stays at `u_start`."""
    a: float = Field(_REGIMES["regular"]["a"], ge=0, le=1)
    b: float = _REGIMES["regular"]["b"]
    c: float = _REGIMES["regular"]["c"]
    d: float = _REGIMES["regular"]["d"]
    threshold: float = 30.0
    v_start: float = -65.0
    u_start: float = -14.0

    @model_validator(mode="before")
    @classmethod
    def _fill_from_regime(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {**_REGIMES.get(str(values.get("regime")), {}), **values}

    def describe(self) -> dict[str, Any]:
        # What the regime supplies is left out, so that changing it in a file takes effect.
        supplied = _REGIMES[self.regime]
        return {
            key: value for key, value in super().describe().items() if supplied.get(key) != value
        }

    def rest(self) -> tuple[float, ...]:
        return (self.v_start, self.u_start)

    def parameters(self) -> dict[str, float]:
        return super().parameters() | ({} if self.adaptation else {"a": 0.0, "d": 0.0})

    @staticmethod
    def step(state: State, current: Any, params: Any, fire: Fire) -> tuple[State, Any]:
        v, u = state
        v, u = (0.04 * v + 6) * v + (140 - u + current), u + params.a * (params.b * v - u)
        spike = fire(v, params.threshold)
        return (v - v * spike + params.c * spike, u + params.d * spike), spike


class ReLU(Neuron):
    """The non-spiking twin, for comparisons under Q-learning: max(x, 0), with no memory."""

    name: ClassVar[str] = "relu"
    spiking: ClassVar[bool] = False

    def rest(self) -> tuple[float, ...]:
        return (0.0,)

    @property
    def units(self) -> Units:
        return Units(1.0, 1.0)

    @staticmethod
    def step(state: State, current: Any, params: Any, fire: Fire) -> tuple[State, Any]:
        return state, current * (1 - fire(-current, 0.0))


class Integrator(Neuron):
    """A leaky readout's, which sends its potential: v = decay·v + (1 - decay)·x."""

    spiking: ClassVar[bool] = False

    decay: float = Field(0.9, ge=0, le=1)

    def rest(self) -> tuple[float, ...]:
        return (0.0,)

    @property
    def units(self) -> Units:
        return Units(1.0, 1.0)

    @staticmethod
    def step(state: State, current: Any, params: Any, fire: Fire) -> tuple[State, Any]:
        v = params.decay * state[0] + (1 - params.decay) * current
        return (v,), v


def unfit_step(error: Exception) -> SpikewrightError:
    lines = [frame.line for frame in extract_tb(error.__traceback__) if frame.name == "step"]
    where = f" at `{lines[-1]:.100}`" if lines and lines[-1] else ""
    return SpikewrightError(
        f"cannot run the neuron's step{where}; it must be branch-free arithmetic (+, -, *, /, abs, "
        "fire, sw.exp, sw.tanh, sw.min, sw.max, sw.where) on its own parameters, and return "
        "(state, spike)"
    )


@lru_cache(maxsize=256)
def _measure_scale(neuron: Neuron) -> Scale:
    steps = 50
    # Powers of two in 64 equal parts: exact in binary, so every machine finds the same scale.
    currents = np.ldexp(1 + np.arange(64) / 64, np.arange(-40, 40)[:, None]).ravel()
    spikes = neuron.count_spikes(currents, steps)
    driven = spikes >= NOMINAL_RATE * steps
    if driven[0] or not driven.any():
        fault = "fires fast with no input" if driven[0] else "hardly fires at any current"
        raise SpikewrightError(f"the neuron {neuron.name!r} {fault}; check its threshold and reset")
    onset, current = float(currents[np.argmax(spikes > 0)]), float(currents[np.argmax(driven)])
    return Scale(onset, current, current * (1 - neuron.synaptic_decay) / NOMINAL_RATE)
