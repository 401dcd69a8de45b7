"""Backprop's settings, joined to its trainer, which is imported only to train."""

from typing import TYPE_CHECKING, ClassVar

from spikewright.core.errors import import_extra
from spikewright.model.design import Design
from spikewright.training.methods.backprop.settings import BackpropSettings
from spikewright.training.methods.base import Trainer

if TYPE_CHECKING:
    from spikewright.tasks.task import Task


class Backprop(BackpropSettings):
    """Learn the targets of rows or recordings, by backpropagation through time."""

    name: ClassVar[str] = "backprop"

    def start(self, design: Design, task: "Task", seed: int) -> Trainer:
        import_extra("torch", "torch")
        from spikewright.training.methods.backprop.trainer import Supervised

        return Supervised(self, design, task, seed)
