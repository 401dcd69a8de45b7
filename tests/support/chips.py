"""Exports built under the strictest flags. As a script, it measures agents on every chip."""

import argparse
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import spikewright as sw
from spikewright.agents.export import verification
from spikewright.agents.export.chips import CHIPS, chip_named

STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
SANITIZED = ["-O1", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
HAS_TOOLS = not any(chip.missing_tools for chip in CHIPS)


def run(*line, given=None):
    done = subprocess.run(
        list(map(str, line)), input=given, capture_output=True, text=True, timeout=200
    )
    assert done.returncode == 0, (done.returncode, done.stderr[-3000:])
    return done.stdout


def on_host(folder, example, flags=SANITIZED, prefix="agent"):
    sources = Path(folder, f"{prefix}.c"), Path(folder, "examples", f"{prefix}_{example}.c")
    run("gcc", *STRICT, *flags, *sources, "-o", Path(folder, example))
    return Path(folder, example).absolute()


def on_chip(folder, name, prefix="agent"):
    """The figures of `--verify`, for a folder. It fails on any action that is not the host's."""
    chip = chip_named(name)
    return verification.measure(Path(folder), prefix, replace(chip, flags=(*chip.flags, *STRICT)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agents", nargs="+")
    for agent in parser.parse_args().agents:
        for chip in CHIPS:
            with tempfile.TemporaryDirectory() as folder:
                try:
                    integer = chip.name != "cortex-m4f"
                    figures = sw.export(agent, folder, integer=integer, verify=chip.name).summary()
                    del figures["files"]
                except sw.SpikewrightError as error:
                    figures = error
                print(agent, sw.load(agent).network.synapses, figures, flush=True)


if __name__ == "__main__":
    main()
