"""NEAT's settings, joined to its trainer, which is imported only to train."""

from typing import TYPE_CHECKING, ClassVar

from spikewright.model.design import Design
from spikewright.training.methods.base import Trainer
from spikewright.training.methods.neat.settings import NEATSettings, evolves_wiring

if TYPE_CHECKING:
    from spikewright.tasks.task import Task


class NEAT(NEATSettings):
    """Evolve a network's wiring and its weights together."""

    name: ClassVar[str] = "neat"

    def start(self, design: Design, task: "Task", seed: int) -> Trainer:
        from spikewright.training.methods.neat.fixed_layers import LayerEvolution
        from spikewright.training.methods.neat.trainer import Evolution

        kind = Evolution if evolves_wiring(design) else LayerEvolution
        return kind(self, design, task, seed)
