"""PPO's settings, joined to its trainer, which is imported only to train."""

from typing import TYPE_CHECKING, ClassVar

from spikewright.core.errors import import_extra
from spikewright.model.design import Design
from spikewright.training.methods.base import Trainer
from spikewright.training.methods.ppo.settings import PPOSettings

if TYPE_CHECKING:
    from spikewright.tasks.task import Task


class PPO(PPOSettings):
    """Learn to act from rewards, by proximal policy optimisation, in any action space."""

    name: ClassVar[str] = "ppo"

    def start(self, design: Design, task: "Task", seed: int) -> Trainer:
        import_extra("torch", "torch")
        from spikewright.training.methods.ppo.trainer import PolicyOptimisation

        return PolicyOptimisation(self, design, task, seed)
