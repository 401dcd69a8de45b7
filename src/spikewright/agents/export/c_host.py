"""The exported C, compiled for this machine, so that what is scored is what is shipped."""

import ctypes
import os
import shlex
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from spikewright.agents.export.c_interface import Interface
from spikewright.agents.export.c_source import Program
from spikewright.core.errors import SpikewrightError


class Compiled:
    """Acts as an `Agent` does."""

    def __init__(self, program: Program, interface: Interface, prefix: str) -> None:
        self._interface = interface
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            Path(folder, f"{prefix}.h").write_text(program.header)
            Path(folder, "host.c").write_text(program.source + program.render("host.c"))
            compiler = shlex.split(os.environ.get("CC", "cc"))
            line = [*compiler, "-std=c99", "-O2", "-shared", "-fPIC", "host.c", "-o", "host.so"]
            try:
                subprocess.run(line, cwd=folder, check=True, capture_output=True, text=True)
                self._library = ctypes.CDLL(str(Path(folder, "host.so")))
            except (OSError, subprocess.CalledProcessError) as error:
                raise SpikewrightError(
                    f"scoring the integer agent needs a C compiler for this machine, and "
                    f"{compiler[0]} failed ({getattr(error, 'stderr', error)!s:.200}); "
                    "install gcc or clang, or name one in CC"
                ) from None
        is_float = interface.action_kind == "float"
        self.raw_action = np.zeros(interface.actions.size, np.float32 if is_float else np.int32)
        self._action_address = ctypes.c_void_p(self.raw_action.ctypes.data)
        self._decision = np.zeros(interface.actions.size)
        self._read = interface.actions.reader(self._decision)
        self._unit = 2.0**-interface.action_bits if interface.action_kind == "int32_t" else 1
        self.reset()

    def reset(self, seed: int = 0) -> None:
        self._library._host_reset(ctypes.c_uint32(seed))

    def act(self, observation: Any, mask: Any = True) -> Any:
        entries = self._interface.entries(observation, mask)
        self._library._host_act(entries.tobytes(), self._action_address)
        self._decision[:] = self.raw_action * self._unit
        return self._read()
