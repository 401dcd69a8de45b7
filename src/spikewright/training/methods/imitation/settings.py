"""Imitation's settings. The fields' defaults suit a linear teacher, and others replace some."""

import os
from typing import Any

from pydantic import Field, field_validator

from spikewright.model.design import MAX_WINDOW
from spikewright.model.layers import MAX_LAYERS
from spikewright.training.methods.gradient.actor_settings import ActorSettings
from spikewright.training.methods.gradient.settings import Band

_RANGES = {
    "learning_rate": (2e-3, 5e-2, "log"),
    "hidden": [8, 16, 32, 64],
    "truncation": [16, 32, 64],
}


class ImitationSettings(ActorSettings):
    teacher: Any = None
    """A function, an object with `predict`, or an agent. As text, module:name or a file."""

    window: int = Field(1, ge=1, le=MAX_WINDOW)
    carry_state: bool = True
    validate_every: int = Field(5, ge=1)
    firing_band: Band = (0.01, 0.8)
    hidden: int = Field(8, ge=1, le=16_384)
    layers: int = Field(1, ge=1, le=MAX_LAYERS)
    steps: int = Field(100_000, ge=1, le=10**12)

    updates: int = Field(100, ge=1, le=10**7)
    """For each `rollout` of decisions."""
    batch_size: int = Field(32, ge=1, le=65_536)
    """Stretches behind an update or, without `carry_state`, decisions."""
    truncation: int = Field(32, ge=1, le=10**5)
    """Under `carry_state`, the decisions in a stretch."""
    learning_rate: float = Field(2e-2, gt=0, le=1e3)
    """The highest. It rises to this at first, and then falls to 0 along a cosine."""
    replay: int = Field(40_000, ge=1, le=10**9)
    """How many of the latest decisions it learns from."""
    guidance: float = Field(0.2, ge=0, le=1)
    """The share of the steps over which the teacher hands the controls to the student."""

    @field_validator("teacher")
    @classmethod
    def _name_files(cls, teacher: Any) -> Any:
        return os.fspath(teacher) if isinstance(teacher, os.PathLike) else teacher

    def describe(self) -> dict[str, Any]:
        """A file holds only the name of a Python object, in angle brackets."""
        described = super().describe()
        if not isinstance(self.teacher, str | None):
            name = getattr(self.teacher, "__name__", type(self.teacher).__name__)
            described["teacher"] = f"<{str(name).strip('<>')}>"
        return described

    def ranges(self) -> dict[str, Any]:
        return _RANGES
