"""Decoders: how the output neurons' spikes become an action."""

from typing import Any, ClassVar, Literal

from pydantic import Field

from spikewright.core.errors import SpikewrightError
from spikewright.core.settings import Named
from spikewright.model.actions import ActionKind
from spikewright.model.calibration import Calibration
from spikewright.model.neurons import NOMINAL_RATE


class Decoder(Named):
    """The rules are compiled, so a subclass of one can change only its name and its defaults."""

    family: ClassVar[str] = "decoder"
    actions: ClassVar[tuple[ActionKind, ...]]
    """The kinds that it can give."""
    reads_spikes: ClassVar[bool] = True
    """Otherwise it reads a readout."""

    calibration: Calibration | None = None
    """Only a trained agent's decoder has one."""

    def model_post_init(self, _: Any, /) -> None:
        rules = Voting, FirstSpike, Rate, Greedy, Linear
        if not any(isinstance(self, rule) and self.actions == rule.actions for rule in rules):
            raise SpikewrightError(
                f"the engine has no rule for the decoder {type(self).__name__}; subclass "
                f"{' or '.join(rule.__name__ for rule in rules)}, and keep its `actions`"
            )

    @property
    def calibrated(self) -> Calibration:
        return self.calibration or Calibration()

    @property
    def is_random(self) -> bool:
        return False


class SpikeDecoder(Decoder):
    """A decoder that reads output neurons."""

    group: int | None = Field(None, ge=1, le=256)
    """Output neurons per choice. By default 10 with the intervals encoder, and otherwise 1."""


class Contest(SpikeDecoder):
    """A decoder under which the choices compete."""

    actions: ClassVar[tuple[ActionKind, ...]] = ("discrete",)

    ties: Literal["potential", "random"] = "potential"
    """A tie goes to the highest membrane potential at the window's end, or is drawn at random."""

    @property
    def is_random(self) -> bool:
        return self.ties == "random"


class Voting(Contest):
    """The choice with the most spikes wins. A negative spike counts against it."""

    name: ClassVar[str] = "voting"


class FirstSpike(Contest):
    """The choice with the earliest positive spike wins."""

    name: ClassVar[str] = "first-spike"


class Rate(SpikeDecoder):
    """A number from the difference in rate between an "up" and a "down" group.

    Any choices beside the numbers go as under `Voting`.
    """

    name: ClassVar[str] = "rate"
    actions: ClassVar[tuple[ActionKind, ...]] = ("continuous", "mixed")

    full_rate: float = Field(NOMINAL_RATE, ge=1e-6, le=2)
    """The difference, in spikes per neuron and step, at which a number is at its bound, or is 1."""


class ReadoutDecoder(Decoder):
    """A decoder that reads a readout."""

    reads_spikes: ClassVar[bool] = False


class Greedy(ReadoutDecoder):
    """The action with the highest Q-value: a linear layer on the spikes, summed over the window."""

    name: ClassVar[str] = "greedy"
    actions: ClassVar[tuple[ActionKind, ...]] = ("discrete",)

    epsilon: float = Field(0.0, ge=0, le=1)
    """The chance of a random action instead, which frees an agent that waits for ever."""

    @property
    def is_random(self) -> bool:
        return self.epsilon > 0


class Linear(ReadoutDecoder):
    """Any action, from an output for each choice and then one for each number.

    Each entry takes its highest choice. For a number, -1 and 1 are the bounds, if it has them.
    """

    name: ClassVar[str] = "linear"
    actions: ClassVar[tuple[ActionKind, ...]] = ("discrete", "continuous", "mixed")
