"""What a user may ask of an export."""

import re
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from spikewright.core.errors import SpikewrightError
from spikewright.core.settings import Settings


class Options(Settings):
    to: Literal["c", "arduino", "nir", "nir-norse", "nir-snntorch"]
    integer: bool
    prefix: str
    max_loss: float = Field(ge=0)
    accept_loss: bool
    episodes: int | None = Field(None, ge=1, le=1_000_000)
    time_step: float | None = Field(None, ge=1e-9, le=1e3)
    weight_bits: Literal[8, 16] | None = None
    verify: str | None = None

    @field_validator("prefix")
    @classmethod
    def _check_prefix(cls, prefix: str) -> str:
        if not is_prefix(prefix):
            raise SpikewrightError(
                f"the prefix {prefix!r:.40} must be a C name of up to 32 letters, digits and "
                "underscores, that begins with a letter but not with std"
            )
        return prefix

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.is_nir and self.integer:
            raise SpikewrightError("NIR has no integer form; use --to c")
        if self.is_nir and self.verify is not None:
            raise SpikewrightError("only C runs on a chip; use --to c, or leave out --verify")
        if self.weight_bits and not self.integer:
            raise SpikewrightError("--weight-bits is for fixed point; add --integer")
        return self

    @property
    def is_nir(self) -> bool:
        return self.to.startswith("nir")


def is_prefix(text: str) -> bool:
    return bool(re.fullmatch(r"(?!std)[A-Za-z][A-Za-z0-9_]{0,31}", text))
