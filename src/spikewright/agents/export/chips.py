"""The chips that an export can be built for and run on, and the tools that each needs."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from spikewright.core.errors import SpikewrightError

BOARDS = Path(__file__).parent / "boards"


@dataclass(frozen=True)
class Chip:
    name: str
    spellings: tuple[str, ...]
    """Its other names, in lower case and with no punctuation."""
    toolchain: str
    """What the names of its gcc and its binutils begin with."""
    flags: tuple[str, ...]
    libraries: tuple[str, ...]
    emulator: tuple[str, ...]
    """A command that takes the image as its last word."""
    packages: str
    """Debian's, for all of those."""
    unit: str
    """What its emulator counts."""
    flash: int
    ram: int

    @property
    def missing_tools(self) -> list[str]:
        tools = f"{self.toolchain}gcc", f"{self.toolchain}size", self.emulator[0]
        return [tool for tool in tools if not shutil.which(tool)]

    def require_tools(self) -> None:
        if missing := self.missing_tools:
            raise SpikewrightError(
                f"verifying on {self.name} needs {' and '.join(missing)} on the PATH; on Debian or "
                f"Ubuntu, run `sudo apt-get install {self.packages}`"
            )


def _cortex_m(core: str, board: str, *, fpu: str = "", options: tuple[str, ...] = ()) -> Chip:
    name = core + "f" * bool(fpu)
    floats = ("-mfloat-abi=hard", f"-mfpu={fpu}") if fpu else ()
    silent = "-display", "none", "-serial", "none", "-monitor", "none", "-nic", "none"
    counting = "-icount", "shift=8,sleep=off"  # Several ticks to an instruction.
    return Chip(
        name=f"cortex-{name}",
        spellings=(name, core, f"cortex{core}"),
        toolchain="arm-none-eabi-",
        flags=(f"-mcpu=cortex-{core}", "-mthumb", *floats, "-ffreestanding"),
        libraries=("-nostdlib", "-T", str(BOARDS / "cortex_m.ld"), "-lgcc"),
        emulator=(
            *("qemu-system-arm", "-M", board, *options, *silent, *counting),
            *("-semihosting", "-kernel"),
        ),
        packages="gcc-arm-none-eabi qemu-system-arm",
        unit="instructions",
        flash=2**22,
        ram=2**22,
    )


_MORE_MEMORY = "-global", f"nrf51-soc.flash-size={2**22}", "-global", f"nrf51-soc.sram-size={2**22}"

CHIPS = (
    _cortex_m("m0", "microbit", options=_MORE_MEMORY),
    _cortex_m("m3", "mps2-an385"),
    _cortex_m("m4", "mps2-an386", fpu="fpv4-sp-d16"),
    Chip(
        name="atmega328p",
        spellings=("atmega328", "m328p", "328p", "avr", "uno", "arduinouno", "unor3"),
        toolchain="avr-",
        flags=("-mmcu=atmega328p",),
        libraries=(),
        emulator=("simavr", "-m", "atmega328p", "-f", "16000000"),
        packages="gcc-avr avr-libc simavr",
        unit="cycles",
        flash=32_256,  # An Uno's, beside its bootloader.
        ram=2048,
    ),
)


def chip_named(name: str) -> Chip:
    # An M0+ has the instructions of an M0.
    plain = re.sub(r"^arm|[-_ ]|(?<=m0)(\+|-?plus|p)$", "", name.lower())
    for chip in CHIPS:
        if plain in (chip.name.replace("-", ""), *chip.spellings):
            return chip
    names = ", ".join(chip.name for chip in CHIPS)
    raise SpikewrightError(f"unknown chip {name!r:.40}; choose from {names}")
