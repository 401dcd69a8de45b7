"""The core alone, in a process that cannot import any extra."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
import pydoc, sys

for package in (
    "torch", "ale_py", "minatar", "sklearn", "pyarrow", "chardet", "optuna", "scipy", "distributed",
    "matplotlib", "PIL", "imageio_ffmpeg", "nir", "tensorboardX",
):
    sys.modules[package] = None

import spikewright as sw
from spikewright import *

assert "train" in pydoc.render_doc(sw)
run = train("CartPole-v1", NEAT(generations=1, test_episodes=1), threads=1, out="run")
export(run, "firmware")
for job in (
    lambda: train("wine"),
    lambda: train("CartPole-v1", "dqn"),
    lambda: train("ALE/Pong-v5"),
    lambda: train("MinAtar/Breakout-v1"),
    lambda: train("CartPole-v1", tensorboard=True),
    lambda: compare("CartPole-v1", out="study"),
    lambda: export(run, "agent.nir", "nir"),
    lambda: sw.report(run),
    lambda: sw.watch(run),
):
    try:
        job()
    except SpikewrightError as error:
        print(str(error).split("[")[1].split("]")[0])
"""


def test_the_main_job_needs_no_extra_and_each_other_names_its_own(command):
    named = " ".join(command.python("-c", SCRIPT).split())
    assert named == "tables dqn atari minatar tensorboard study nir report video"
    assert Path("firmware/agent.c").exists()


@pytest.mark.parametrize(
    ("missing", "task", "extra"),
    [
        ("torch", "CartPole-v1", "dqn"),
        ("ale_py", "ALE/Pong-v5", "atari"),
        ("minatar", "MinAtar/Breakout-v1", "minatar"),
    ],
)
def test_a_missing_extra_is_named(missing, task, extra):
    script = (
        f"import sys; sys.modules[{missing!r}] = None; import spikewright.cli.main as c; c.main()"
    )
    line = [sys.executable, "-c", script, "train", task, "--method", "dqn"]
    result = subprocess.run(line, capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert f'".[{extra}]"' in result.stderr
