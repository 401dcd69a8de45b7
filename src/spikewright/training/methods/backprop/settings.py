"""Backprop's settings. The fields' defaults suit plain rows, and recordings replace some."""

import math
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import Field

from spikewright.core.errors import SpikewrightError
from spikewright.model.decoders import Decoder
from spikewright.model.design import Design
from spikewright.model.encoders import Direct, Encoder
from spikewright.model.neurons import Neuron
from spikewright.model.spaces import Actions, Observations
from spikewright.training.methods.gradient.settings import LayeredSettings

if TYPE_CHECKING:
    from spikewright.tasks.task import Task

_RECORDINGS = {
    "window": 1,
    "carry_state": True,
    "recurrent": True,
    "hidden": 64,
    "learning_rate": 0.02,
    "label_smoothing": 0.1,
    "dropout": 0.1,
    "noise": 0.1,
}
_RANGES = {
    "learning_rate": (1e-3, 3e-2, "log"),
    "weight_decay": (1e-3, 0.3, "log"),
    "dropout": (0.0, 0.4),
    "noise": (0.0, 0.5),
    "hidden": [32, 64, 128, 256],
}
_USUAL_EPOCHS, _UPDATES = 50, (3000, 10_000)
_FEWEST_EPOCHS, _MOST_ROW_EPOCHS, _MOST_STREAM_EPOCHS = 10, 100, 200


class BackpropSettings(LayeredSettings):
    unit: ClassVar[str] = "epoch"
    measure: ClassVar[str] = "training_score"
    counted_by: ClassVar[str] = "epochs"
    learns_from_rows: ClassVar[bool] = True

    validate_every: int = Field(1, ge=1)

    epochs: int = Field(100, ge=1, le=10**7)
    """Passes over the training split. By default they follow from its size, as do the next."""
    batch_size: int = Field(64, ge=1, le=65_536)
    """Rows or recordings behind an update."""
    hidden: int = Field(128, ge=1, le=16_384)
    learning_rate: float = Field(1e-2, gt=0, le=1e3)
    """The highest. It rises to this at first, and then falls to 0 along a cosine."""
    weight_decay: float = Field(0.05, ge=0, le=1e3)
    """The share of each weight that an update takes off, for each unit of learning rate."""
    dropout: float = Field(0.0, ge=0, lt=1)
    """The share of neurons that the next layer does not hear, anew for each row or recording."""
    noise: float = Field(0.0, ge=0, le=1e3)
    """The deviation of the noise that training adds to standardised features."""
    label_smoothing: float = Field(0.0, ge=0, lt=1)
    """The share of a label that the loss spreads over all classes."""
    truncation: int = Field(500, ge=1, le=10**9)
    """The most samples that a gradient goes back through. State is carried further."""
    operation_cost: float = Field(0.0, ge=0)
    """What each synaptic operation in a decision adds to the loss, and takes off validation."""

    @classmethod
    def defaults(cls, observations: Observations, actions: Actions) -> dict[str, Any]:
        streams = bool(observations.table and observations.table.has_recordings)
        return {
            "neuron": "adaptive" if streams else {"name": "ternary", "reset": "subtract"},
            "encoder": "direct",
            "decoder": "greedy" if actions.kind == "discrete" else "linear",
            "method": {"name": cls.name, **(_RECORDINGS if streams else {})},
        }

    @classmethod
    def defaults_for(cls, task: "Task", chosen: dict[str, Any]) -> dict[str, Any]:
        """Small data gets small batches and many epochs, so that each gets enough updates."""
        lengths = task.cases().lengths
        streams, count = lengths.max() > 1, len(lengths)
        usual = min(32, math.ceil(count / 4)) if streams else min(max(count // 64, 16), 128)
        sizes = cls(
            **{"batch_size": usual}
            | {k: chosen[k] for k in ("batch_size", "truncation", "epochs") if k in chosen}
        )
        updates = math.ceil(count / sizes.batch_size) * math.ceil(lengths.mean() / sizes.truncation)
        wanted = min(max(_USUAL_EPOCHS * updates, _UPDATES[0]), _UPDATES[1])
        most = _MOST_STREAM_EPOCHS if streams else _MOST_ROW_EPOCHS
        epochs = min(max(math.ceil(wanted / updates), _FEWEST_EPOCHS), most)
        epochs = sizes.epochs if "epochs" in chosen else epochs
        return {"batch_size": usual, "epochs": epochs, "validate_every": math.ceil(epochs / 30)}

    def design(
        self,
        observations: Observations,
        actions: Actions,
        neuron: Neuron,
        encoder: Encoder,
        decoder: Decoder,
    ) -> Design:
        if observations.table is None:
            raise SpikewrightError(
                "backprop learns from a table's targets; use --method ppo, imitation or neat"
            )
        if not isinstance(encoder, Direct) or decoder.reads_spikes:
            raise SpikewrightError(
                "backprop takes the encoder direct, and the decoder greedy or linear; "
                "leave them out, or for the classes of rows use --method neat"
            )
        streams = observations.table.has_recordings
        if streams and (self.window, self.carry_state) != (1, True):
            raise SpikewrightError(
                "a recording takes one step for each sample; leave out window and carry_state"
            )
        return Design(
            observations=observations,
            actions=actions,
            neuron=neuron,
            encoder=encoder,
            decoder=decoder,
            window=self.window if neuron.spiking else 1,
            carry_state=self.carry_state,
        )

    def tie_margin(self, cases: int) -> float:
        """Later epochs tend to be better, so an earlier one must lead by more than luck gives."""
        return 1 / cases + 0.3 / math.sqrt(cases)

    def ranges(self) -> dict[str, Any]:
        return _RANGES

    @property
    def rounds(self) -> int:
        return self.epochs
