"""What a user may ask of an export."""

import re
from typing import Literal

from pydantic import Field, field_validator

from spikewright.core.errors import SpikewrightError
from spikewright.core.settings import Settings


class Options(Settings):
    to: Literal["c", "nir", "nir-norse", "nir-snntorch"]
    integer: bool
    prefix: str
    max_loss: float = Field(ge=0)
    accept_loss: bool
    episodes: int | None = Field(None, ge=1, le=1_000_000)
    time_step: float | None = Field(None, ge=1e-9, le=1e3)

    @field_validator("prefix")
    @classmethod
    def _check_prefix(cls, prefix: str) -> str:
        if not re.fullmatch(r"(?!std)[A-Za-z][A-Za-z0-9_]{0,31}", prefix):
            raise SpikewrightError(
                f"the prefix {prefix!r:.40} must be a C name of up to 32 letters, digits and "
                "underscores, that begins with a letter but not with std"
            )
        return prefix
