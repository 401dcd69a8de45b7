"""Imitation's settings, joined to its trainer, which is imported only to train."""

from typing import TYPE_CHECKING, Any, ClassVar

from spikewright.core.errors import import_extra
from spikewright.model.design import Design
from spikewright.training.methods.base import Trainer
from spikewright.training.methods.imitation.settings import ImitationSettings
from spikewright.training.methods.imitation.sizing import student_for
from spikewright.training.methods.imitation.teacher import Teacher

if TYPE_CHECKING:
    from spikewright.tasks.task import Task

# Without a leak, a neuron that is driven past its highest rate winds up, as an integrator does.
_STREAMING_NEURON = {"name": "ternary", "reset": "subtract", "beta": 0.5}
_WINDOWED = {"window": 4, "batch_size": 256, "recurrent": False}
_IMAGES = {"batch_size": 64, "updates": 50, "learning_rate": 1e-3, "replay": 10_000}
_REPLAYED_NUMBERS = 2**26  # A quarter of a gigabyte, which every checkpoint holds.


class Imitation(ImitationSettings):
    """Learn to act as a controller that you already have, by DAgger."""

    name: ClassVar[str] = "imitation"

    @classmethod
    def defaults_for(cls, task: "Task", chosen: dict[str, Any]) -> dict[str, Any]:
        if task.observations.picture:
            return _IMAGES
        is_sized = chosen.keys() >= {"hidden", "layers"}
        layers = {} if is_sized else student_for(task, chosen.get("teacher"))
        fitting = _REPLAYED_NUMBERS // task.observations.size
        layers |= {"replay": min(cls.model_fields["replay"].default, fitting)}
        if chosen.get("carry_state", True):
            return {"neuron": _STREAMING_NEURON} | layers
        return layers | _WINDOWED

    def start(self, design: Design, task: "Task", seed: int) -> Trainer:
        teacher = Teacher(self.teacher, task)
        import_extra("torch", "torch")
        from spikewright.training.methods.imitation.trainer import DAgger

        return DAgger(self, design, task, seed, teacher)
