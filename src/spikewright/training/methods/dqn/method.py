"""DQN's settings, joined to its trainer, which is imported only to train."""

from typing import TYPE_CHECKING, ClassVar

from spikewright.core.errors import SpikewrightError, import_extra
from spikewright.model.design import Design
from spikewright.training.methods.base import Trainer
from spikewright.training.methods.dqn.settings import DQNSettings

if TYPE_CHECKING:
    from spikewright.tasks.task import Task


class DQN(DQNSettings):
    """Learn each action's value with a deep network, from replayed experience."""

    name: ClassVar[str] = "dqn"

    def start(self, design: Design, task: "Task", seed: int) -> Trainer:
        if self.warm_up > self.steps - self.update_every:
            raise SpikewrightError(
                f"{self.steps:,} steps end before the first update; "
                "raise steps, or lower learning_starts"
            )
        import_extra("torch", "dqn")
        from spikewright.training.methods.dqn.trainer import QLearning

        return QLearning(self, design, task, seed)
