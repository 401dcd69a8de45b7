"""Flash, RAM and instructions per decision of exported agents, on an emulated Cortex-M.

The tests build their exports with it. The chips need arm-none-eabi-gcc and qemu-system-arm.
"""

import argparse
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import spikewright as sw

FIRMWARE = Path(__file__).parents[2] / "examples" / "firmware"
STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
SANITIZED = ["-O1", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
BOARDS = {
    "cortex-m0": ("microbit", []),
    "cortex-m3": ("mps2-an385", []),
    "cortex-m4": ("mps2-an386", ["-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"]),
}
HAS_TOOLS = all(map(shutil.which, ("arm-none-eabi-gcc", "qemu-system-arm")))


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


def cross_compile(core, *arguments):
    target = f"-mcpu={core}", "-mthumb", *BOARDS[core][1], "-Os", "-ffreestanding", "-nostdlib"
    sections = "-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections"
    run(
        "arm-none-eabi-gcc",
        *STRICT,
        *target,
        *sections,
        "-T",
        FIRMWARE / "link.ld",
        *arguments,
        "-lgcc",
    )


def on_chip(folder, core, *options):
    """Run the self-test, which fails on any action that is not the host's."""
    image, test = Path(folder, f"{core}.elf"), Path(folder, "examples", "agent_self_test.c")
    cross_compile(core, FIRMWARE / "startup.c", Path(folder, "agent.c"), test, "-o", image)
    run(*emulator(core, image), *options)


def emulator(core, image):
    quiet = "-display", "none", "-serial", "none", "-monitor", "none", "-nic", "none"
    return ["qemu-system-arm", "-M", BOARDS[core][0], *quiet, "-semihosting", "-kernel", image]


def size(folder, core):
    """Bytes of flash with the compiler's helpers, of state, and of stack."""
    bare = Path(folder, "bare.elf")
    cross_compile(core, Path(folder, "agent.c"), "-Wl,--entry=agent_act,-u,agent_reset", "-o", bare)
    flash, initialised, zeroed = map(int, run("arm-none-eabi-size", bare).split()[6:9])
    stack, symbols = (
        _stack(folder, core),
        run("arm-none-eabi-nm", "-S", Path(folder, "painted.elf")),
    )
    state = int(re.search(r" (\w+) b state$", symbols, re.MULTILINE)[1], 16)
    return {"flash": flash + initialised, "state": state + initialised + zeroed, "stack": stack}


def instructions(folder, core, decisions=10):
    """The mean over the self-test's first decisions, from a trace of every instruction."""
    test, trace = Path(folder, "examples", "agent_self_test.c"), Path(folder, "trace")
    test.write_text(re.sub(r"DECISIONS \d+", f"DECISIONS {decisions}", test.read_text()))
    on_chip(folder, core, "-singlestep", "-d", "exec,nochain", "-D", trace)
    with trace.open() as lines:
        return sum(line.split()[-1] not in ("main", "reset") for line in lines) // decisions


def _stack(folder, core):
    """The deepest that a decision goes below its caller, from a stack that was painted first."""
    test = Path(folder, "examples", "agent_self_test.c").read_text()
    painted = test.replace("int main(void)\n{", _PAINT).replace("return failures;", _LOOK)
    Path(folder, "examples", "painted.c").write_text(painted)
    sources = FIRMWARE / "startup.c", Path(folder, "agent.c"), Path(folder, "examples", "painted.c")
    cross_compile(core, *sources, "-o", Path(folder, "painted.elf"))
    return 4 * subprocess.run(emulator(core, Path(folder, "painted.elf")), timeout=200).returncode


_PAINT = """int main(void)
{
    volatile uint32_t *top;
    __asm__ volatile("mov %0, sp" : "=r"(top));
    for (int word = 1; word < 255; word++)
        top[-word] = 0xDEADBEEF;
"""
_LOOK = """int words = 254;
    while (top[-words] == 0xDEADBEEF)
        words--;
    return failures ? 255 : words;"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agents", nargs="+")
    for agent in parser.parse_args().agents:
        for core in BOARDS:
            with tempfile.TemporaryDirectory() as folder:
                scores = sw.export(agent, folder, integer=core != "cortex-m4").summary()
                del scores["files"]
                costs = size(folder, core) | {"instructions": instructions(folder, core)}
                print(agent, sw.load(agent).network.synapses, core, costs, scores, flush=True)


if __name__ == "__main__":
    main()
