"""Fixtures for every folder. Builders and data are in `support`, and environments in `toys`.

The folders are not packages, so each test file needs a name of its own.
"""

import os
import signal
import subprocess
import sys

import pytest
from support.paths import TESTS

import spikewright as sw
from spikewright.cli.main import main

# Idle threads that spin would take the cores from the tests that run beside them.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("OMP_NUM_THREADS", "1")
# A shell's background jobs ignore Ctrl-C, which some tests press.
signal.signal(signal.SIGINT, signal.default_int_handler)


class Command:
    """The real command line, in a process of its own that can import `toys`."""

    def __init__(self, folder):
        self.options = {
            "cwd": folder,
            "env": {
                **os.environ,
                "PYTHONPATH": os.pathsep.join(map(str, (TESTS, TESTS.parent / "src"))),
            },
            "text": True,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
        }

    def __call__(self, *arguments):
        return subprocess.run(self.line(arguments), timeout=300, **self.options)

    def python(self, *arguments):
        """Its output, from a script that must succeed."""
        result = subprocess.run([sys.executable, *map(str, arguments)], timeout=600, **self.options)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def start(self, *arguments):
        return subprocess.Popen(self.line(arguments), start_new_session=True, **self.options)

    def line(self, arguments):
        return [sys.executable, "-m", "spikewright", *map(str, arguments)]


@pytest.fixture
def command(tmp_path):
    return Command(tmp_path)


@pytest.fixture
def cli(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["spikewright", *map(str, arguments)])
        monkeypatch.setattr(sys, "path", list(sys.path))
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def pole_run(tmp_path_factory):
    """A finished run with the default settings. Tests must not change it."""
    return sw.train("CartPole-v1", out=tmp_path_factory.mktemp("pole"))
