"""Imitation's settings, joined to its trainer, which is imported only to train."""

from typing import TYPE_CHECKING, ClassVar

from spikewright.core.errors import import_extra
from spikewright.model.design import Design
from spikewright.training.methods.base import Trainer
from spikewright.training.methods.imitation.settings import ImitationSettings
from spikewright.training.methods.imitation.teacher import Teacher

if TYPE_CHECKING:
    from spikewright.tasks.task import Task


class Imitation(ImitationSettings):
    """Learn to act as a controller that you already have, by DAgger."""

    name: ClassVar[str] = "imitation"

    def start(self, design: Design, task: "Task", seed: int) -> Trainer:
        teacher = Teacher(self.teacher, design)
        import_extra("torch", "torch")
        from spikewright.training.methods.imitation.trainer import DAgger

        return DAgger(self, design, task, seed, teacher)
