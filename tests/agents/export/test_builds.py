"""Exports in real build systems, and on emulated chips."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import chips
from support.agents import plain_agent

import spikewright as sw
from spikewright.agents.export.chips import CHIPS, chip_named

needs_chips = pytest.mark.skipif(not chips.HAS_TOOLS, reason="needs the tools in .ci/run")


def needs(tool):
    return pytest.mark.skipif(not shutil.which(tool), reason=f"needs {tool}")


@pytest.fixture(scope="module")
def agent():
    rng = np.random.default_rng(0)
    weights = [np.float32(rng.integers(-8, 9, shape) / 8) for shape in ((12, 3), (3, 12))]
    hidden = sw.Dense(weights[0], np.zeros(12, np.float32), sw.LIF(beta=0.5))
    return plain_agent([hidden, sw.Readout(weights[1], np.zeros(3, np.float32))], window=3)


def counted_by_hand(body, misses=0):
    """An export whose decisions are these instructions and a return."""
    Path("c/examples").mkdir(parents=True)
    Path("c/agent.h").write_text("typedef char agent_state[40];\n")
    Path("c/agent.c").write_text(
        f'void agent_reset(void) {{}}\nvoid agent_act(void) {{ __asm__ volatile("{body}"); }}\n'
    )
    Path("c/examples/agent_self_test.c").write_text(
        f"void agent_act(void);\nint main(void) {{ agent_act(); agent_act(); return {misses}; }}\n"
    )


@needs_chips
@pytest.mark.parametrize("chip", ["cortex-m0", "cortex-m3", "cortex-m4f"])
@pytest.mark.parametrize("shift", [0, 19])  # The longer takes the timer round several times.
def test_instructions_and_stack_are_those_counted_on_paper(chip, shift):
    loop = rf"movs r0, #7\n lsls r0, r0, #{shift}\n 1: subs r0, #1\n bne 1b"
    counted_by_hand(rf".syntax unified\n push {{r4, r5, r6}}\n {loop}\n pop {{r4, r5, r6}}")
    figures = chips.on_chip("c", chip)
    assert figures["mean_instructions"] == pytest.approx(5 + 2 * (7 << shift), rel=1e-5)
    assert figures["worst_instructions"] == figures["mean_instructions"]
    assert (figures["measured_stack_bytes"], figures["measured_ram_bytes"]) == (12, 52)
    assert figures["verified_decisions"] == 2


@needs_chips
@pytest.mark.parametrize("turns", [10, 60_000])
def test_an_unos_cycles_are_those_of_the_data_sheet(turns):
    loop = rf"ldi r24, lo8({turns})\n ldi r25, hi8({turns})\n 1: sbiw r24, 1\n brne 1b"
    counted_by_hand(rf"push r1\n {loop}\n pop r1")
    figures = chips.on_chip("c", "uno")
    assert figures["mean_cycles"] == pytest.approx(2 + 2 + 4 * turns - 1 + 2 + 4, rel=1e-3)
    assert figures["measured_stack_bytes"] == 3


@needs_chips
@pytest.mark.parametrize(
    ("chip", "body", "misses", "cause"),
    [
        ("m0", "nop", 2, "missed 2 of 2"),
        ("uno", "nop", 1, "missed 1 of 2"),
        ("m3", "udf #0", 0, "crashed"),
        ("uno", ".skip 33000", 0, "has 32,256 bytes of flash"),
    ],
)
def test_a_failure_on_the_chip_is_told(chip, body, misses, cause):
    counted_by_hand(body, misses)
    with pytest.raises(sw.SpikewrightError, match=cause):
        chips.on_chip("c", chip)


@needs_chips
@pytest.mark.parametrize("chip", CHIPS, ids=lambda chip: chip.name)
def test_an_export_is_verified(agent, chip):
    integer = chip.name != "cortex-m4f"
    figures = sw.export(agent, "c", integer=integer, episodes=2, verify=chip.name).summary()
    assert 50 < figures[f"mean_{chip.unit}"] <= figures[f"worst_{chip.unit}"]
    assert 36 * 2 < figures["measured_flash_bytes"] < 8000
    assert figures["measured_stack_bytes"] < figures["measured_ram_bytes"] < 1000


@needs_chips
def test_cart_pole_and_its_self_test_fit_an_uno(pole_run, cli):
    line = "--integer", "--episodes=2", "--verify=uno", "--json", "-o", "c"
    status, printed, _ = cli("export", Path(pole_run), *line)
    figures = json.loads(printed)
    assert (status, figures["chip"], figures["verified_decisions"]) == (0, "atmega328p", 100)
    assert figures["measured_ram_bytes"] < 512


def test_chips_have_their_usual_spellings():
    for name, spellings in {
        "cortex-m0": ["Cortex-M0+", "m0plus", "cortex-m0plus", "ARM Cortex-M0"],
        "cortex-m4f": ["cortex-m4", "M4F", "cortex_m4f"],
        "atmega328p": ["ATmega328P", "uno", "Arduino Uno", "avr"],
    }.items():
        assert {chip_named(each).name for each in spellings} == {name}


@pytest.mark.parametrize(
    ("options", "cure"),
    [
        ({"verify": "uno"}, "apt-get install gcc-avr avr-libc simavr"),
        ({"verify": "m0"}, "apt-get install gcc-arm-none-eabi qemu-system-arm"),
        ({"verify": "z80"}, "choose from cortex-m0, cortex-m3"),
        ({"verify": "m0", "to": "nir"}, "use --to c"),
    ],
)
def test_what_cannot_be_verified_writes_nothing(agent, monkeypatch, options, cure):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(sw.SpikewrightError, match=cure):
        sw.export(agent, "c", **options)
    assert not Path("c").exists()


@needs("cmake")
def test_cmake_links_two_agents_of_one_folder_and_tests_them(agent):
    for prefix in ("left", "test"):
        sw.export(agent, "my agents", prefix=prefix)
    Path("main.c").write_text(
        '#include "left.h"\n#include "test.h"\nleft_state a; test_state b;\n'
        "int main(void) { left_reset(&a); test_reset(&b); return 0; }\n"
    )
    Path("CMakeLists.txt").write_text(
        'cmake_minimum_required(VERSION 3.16)\nproject(left C)\nadd_subdirectory("my agents")\n'
        "add_executable(left main.c)\n"
        "target_link_libraries(left PRIVATE spikewright::left spikewright::test)\n"
    )
    for source, build in ((".", "user"), ("my agents", "alone")):
        chips.run("cmake", "-S", source, "-B", build)
        chips.run("cmake", "--build", build)
    chips.run("user/left")
    assert "0 tests failed out of 2" in chips.run("ctest", "--test-dir", "alone")


@needs("cmake")
@pytest.mark.parametrize(
    ("setting", "calls"),
    [
        ("", {"idf_component_register": "SRCS agent.c INCLUDE_DIRS ."}),
        (
            "set(ZEPHYR_CURRENT_MODULE_DIR /module)",
            {
                "zephyr_include_directories": ".",
                "zephyr_library_named": "spikewright_agent",
                "zephyr_library_sources": "agent.c",
            },
        ),
    ],
)
def test_other_systems_get_only_their_own_commands(agent, setting, calls):
    """In script mode, as ESP-IDF first reads a component, `project` would be an error."""
    sw.export(agent, "c")
    stubs = [f'function({name})\nmessage(STATUS "${{ARGV}}")\nendfunction()' for name in calls]
    Path("script.cmake").write_text("\n".join([setting, *stubs, "include(c/CMakeLists.txt)"]))
    printed = chips.run("cmake", "-P", "script.cmake").replace(";", " ").splitlines()
    assert printed == [f"-- {arguments}" for arguments in calls.values()]
    assert Path("c/zephyr/module.yml").read_text().endswith("\nbuild:\n  cmake: .\n")


def test_a_users_own_build_files_are_kept(agent):
    Path("project").mkdir()
    Path("project/CMakeLists.txt").write_text("project(mine)")
    with pytest.warns(UserWarning, match="kept your own CMakeLists.txt"):
        sw.export(agent, "project")
    assert Path("project/CMakeLists.txt").read_text() == "project(mine)"
    assert not Path("project/zephyr").exists()

    files = list(map(Path, sw.export(agent, "Pole", "arduino").summary()["files"]))
    assert len(sw.export(agent, "Pole", "arduino").summary()["files"]) == len(files)
    edited = {file: file.read_text() + "\n" for file in files if file.suffix not in (".c", ".h")}
    for file, text in edited.items():
        file.write_text(text)
    with pytest.warns(UserWarning, match="kept your own library.properties and library.json"):
        sw.export(agent, "Pole", "arduino", integer=True, episodes=2)
    assert {file: file.read_text() for file in edited} == edited
    assert "AGENT_MISSING" in Path("Pole/src/agent.h").read_text()


@pytest.mark.parametrize(
    ("folder", "name"), [("Pole", "Pole"), ('a "b"\nurl=c', "a-b-url-c"), ("振り子", "agent")]
)
def test_a_librarys_name_is_one_that_the_tools_allow(agent, folder, name):
    sw.export(agent, folder, "arduino")
    lines = Path(folder, "library.properties").read_text().splitlines()[1:]
    properties = dict(line.split("=") for line in lines)
    assert (
        properties["name"] == json.loads(Path(folder, "library.json").read_text())["name"] == name
    )
    required = "name version author maintainer sentence paragraph category url architectures"
    assert list(properties) == [*required.split(), "includes"]


def built_for_uno(sketch):
    Path("build").mkdir(exist_ok=True)
    folders = "-hardware", "/usr/share/arduino/hardware", "-tools", "/usr/bin"
    own = "-libraries", Path("libraries").absolute(), "-build-path", Path("build").absolute()
    recipes = "-hardware", "/usr/share/arduino-builder"
    # Debian's core needs this of Debian's compiler, which lacks it in C++.
    digits = "-prefs", "compiler.cpp.extra_flags=-DDECIMAL_DIG=9"
    line = "arduino-builder", *folders, *recipes, *own, *digits, "-fqbn", "arduino:avr:uno"
    chips.run(*line, sketch.absolute())
    return f"build/{sketch.name}.elf"


@needs("arduino-builder")
@needs_chips
def test_the_arduino_tools_build_both_sketches_and_the_self_test_passes(agent):
    sw.export(agent, "libraries/Pole", "arduino", integer=True, episodes=2, prefix="pole")
    examples = Path("libraries/Pole/examples")
    built_for_uno(examples / "pole_serial/pole_serial.ino")
    image = built_for_uno(examples / "pole_self_test/pole_self_test.ino")
    line = [*chip_named("uno").emulator, image]
    with subprocess.Popen(["timeout", "60", *line], stderr=subprocess.PIPE, text=True) as uno:
        verdict = next(filter(re.compile("passed|failed").search, uno.stderr), "")
        uno.terminate()  # A sketch never ends.
    assert "passed" in verdict
