"""An export's self-test on an emulated chip, and what a decision costs there."""

import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from spikewright.agents.export.chips import BOARDS, Chip
from spikewright.core.errors import SpikewrightError

_FLAGS = "-std=c99", "-Os", "-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections"
_SECONDS = 600
_SPARE_STACK = 128  # For the self-test's own frames, and the compiler's helpers.


class Size(NamedTuple):
    flash: int
    ram: int
    """Of its static variables."""


def verify(texts: Mapping[str, str], prefix: str, chip: Chip) -> dict[str, Any]:
    """Build a plain export's files, refuse them if the self-test fails, and give the figures."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        folder = Path(name)
        for path, text in texts.items():
            (folder / path).parent.mkdir(exist_ok=True)
            (folder / path).write_text(text, encoding="utf-8")
        return measure(folder, prefix, chip)


def measure(folder: Path, prefix: str, chip: Chip) -> dict[str, Any]:
    """The same for the files in a folder, which also gets those that are built."""
    _build(folder, chip, "-c", "-fstack-usage", f"{prefix}.c")
    entries = f"-Wl,--entry={prefix}_act,-u,{prefix}_reset"
    alone = _link(folder, chip, "alone.elf", f"{prefix}.o", "-nostartfiles", entries)
    _link_self_test(folder, prefix, chip, alone)

    seen = defaultdict[str, list[int]](list)
    printed = _run(folder, *chip.emulator, "self_test.elf")
    for name, digits in re.findall(r"([a-z_]+)=([0-9a-f]{16})", _without_colours(printed)):
        seen[name].append(int(digits, 16))
    if "misses" not in seen:
        raise SpikewrightError(f"the self-test crashed on {chip.name}; export a smaller agent")
    decisions = seen.pop("decision")
    own = {name: value for name, (value,) in seen.items()}
    if own["misses"]:
        raise SpikewrightError(
            f"on {chip.name} the self-test missed {own['misses']} of {len(decisions)} recorded "
            "actions; try --integer, whose arithmetic is the same on every chip"
        )
    tick = 1e6 / own["ticks_per_million"]
    costs = [round((each - own["empty_call"]) * tick) + own["return"] for each in decisions]
    return {
        "chip": chip.name,
        "verified_decisions": len(costs),
        "measured_flash_bytes": alone.flash,
        "measured_ram_bytes": alone.ram + own["state"] + own["stack"],
        "measured_stack_bytes": own["stack"],
        f"mean_{chip.unit}": round(fmean(costs)),
        f"worst_{chip.unit}": max(costs),
    }


def _link_self_test(folder: Path, prefix: str, chip: Chip, alone: Size) -> None:
    names = f"-DREAL_ACT=__real_{prefix}_act", f"-DWRAPPED_ACT=__wrap_{prefix}_act"
    state = "-include", f"./{prefix}.h", f"-DSTATE={prefix}_state"
    _build(folder, chip, "-c", *names, *state, str(BOARDS / "measure.c"), "-o", "_measure.o")
    parts = f"{prefix}.o", "_measure.o", f"examples/{prefix}_self_test.c"
    whole = _link(folder, chip, "self_test.elf", *parts, f"-Wl,--wrap=main,--wrap={prefix}_act")
    # A stack that ran into the variables would crash the emulated chip, or give wrong actions.
    frames = re.findall(r"\t(\d+)\t", (folder / f"{prefix}.su").read_text())
    ram = whole.ram + max(map(int, frames)) + _SPARE_STACK
    if whole.flash > chip.flash:
        raise _too_large(
            chip, f"{whole.flash:,} bytes of flash, of which {alone.flash:,} are its own"
        )
    if ram > chip.ram:
        raise _too_large(chip, f"about {ram:,} bytes of RAM")


def _link(folder: Path, chip: Chip, image: str, *arguments: str) -> Size:
    _build(folder, chip, *arguments, *chip.libraries, "-o", image)
    row = _run(folder, f"{chip.toolchain}size", image).splitlines()[-1]
    code, initialised, zeroed = map(int, row.split()[:3])
    return Size(code + initialised, initialised + zeroed)


def _build(folder: Path, chip: Chip, *arguments: str) -> None:
    try:
        _run(folder, f"{chip.toolchain}gcc", *_FLAGS, *chip.flags, *arguments)
    except _ToolError as error:
        if re.search(r"will not fit|not within region|too large|overflowed", error.printed):
            raise _too_large(chip, "more memory") from None
        raise SpikewrightError(f"{error}; check that {chip.packages} are installed") from None


class _ToolError(SpikewrightError):
    printed = ""


def _run(folder: Path, *command: str) -> str:
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise SpikewrightError(
            f"{command[0]} did not finish within {_SECONDS} s; verify a smaller agent"
        ) from None
    if done.returncode:
        error = _ToolError(f"{command[0]} failed ({done.stdout[-300:]})")
        error.printed = done.stdout
        raise error
    return done.stdout


def _without_colours(printed: str) -> str:
    return re.sub(r"\x1b\[\d+m", "", printed)


def _too_large(chip: Chip, need: str) -> SpikewrightError:
    return SpikewrightError(
        f"with its self-test the agent needs {need}, and {chip.name} has {chip.flash:,} bytes of "
        f"flash and {chip.ram:,} of RAM; prune it, add --integer, or choose a larger chip"
    )
