"""An agent's C, laid out for a build system: as a CMake folder, or as an Arduino library."""

import json
import re
from typing import Any, NamedTuple

import jinja2

from spikewright.agents.agent import Agent
from spikewright.agents.export.c_interface import Interface
from spikewright.agents.export.options import Options

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    trim_blocks=True,
    keep_trailing_newline=True,
    undefined=jinja2.StrictUndefined,
)
_SENTENCE = "A spiking neural network that was trained or imported with Spikewright."
_LONGEST_NAME = 50  # PlatformIO's limit, which is below Arduino's.


class Package(NamedTuple):
    """The text of each file, by its path."""

    sources: dict[str, str]
    """Those that change with the agent."""
    scaffolding: dict[str, str]
    """Those that a user may well have edited, or have of their own."""


def for_cmake(texts: dict[str, str], prefixes: list[str]) -> Package:
    """`prefixes` are those of all the agents in the folder."""
    build = _render("CMakeLists.txt", prefixes=prefixes)
    return Package(texts, {"CMakeLists.txt": build, "zephyr/module.yml": "build:\n  cmake: .\n"})


def for_arduino(
    texts: dict[str, str], prefixes: list[str], folder: str, agent: Agent, options: Options
) -> Package:
    p, table = options.prefix, agent.design.observations.table
    name = _library_name(folder) or _library_name(p)
    # A sketch has a `main` of its own.
    test = f"#define main {p}_self_test\n" + texts[f"examples/{p}_self_test.c"]
    sources = {
        f"src/{p}.h": texts[f"{p}.h"],
        f"src/{p}.c": texts[f"{p}.c"],
        f"examples/{p}_self_test/decisions.c": test.replace(f'"../{p}.h"', f"<{p}.h>"),
    }
    sketch = _render(
        "serial.ino",
        p=p,
        P=p.upper(),
        io=Interface(agent, integer=options.integer),
        has_offsets=f"{p}_observation_offset[" in texts[f"{p}.h"],
        has_labels=bool(table and table.labels),
    )
    manifest = {
        "name": name,
        "version": "1.0.0",
        "description": _SENTENCE,
        "keywords": ["spiking", "neural network"],
        "frameworks": "*",
        "platforms": "*",
    }
    properties = _render("library.properties", name=name, sentence=_SENTENCE, prefixes=prefixes)
    scaffolding = {
        "library.properties": properties,
        "library.json": json.dumps(manifest, indent=2) + "\n",
        f"examples/{p}_serial/{p}_serial.ino": sketch,
        f"examples/{p}_self_test/{p}_self_test.ino": _render("self_test.ino", p=p),
    }
    return Package(sources, scaffolding)


def _library_name(text: str) -> str:
    """One that both Arduino and PlatformIO allow, or none."""
    words = re.findall(r"[A-Za-z0-9]+", text[:_LONGEST_NAME])
    return "-".join(words) if re.search("[A-Za-z]", "".join(words)) else ""


def _render(template: str, **names: Any) -> str:
    return _TEMPLATES.get_template(f"packaging/{template}.jinja").render(names)
