"""Damaged files and faults. By hand, `fuzz` and `faults` do the same at length."""

import json
import os
import shutil
import struct
from pathlib import Path

import pytest
from support import faults, fuzz

import spikewright as sw
from spikewright.core import storage
from spikewright.training.run.folder import FORMAT_VERSION


def test_a_damaged_file_works_or_is_refused(command):
    outcomes = json.loads(command.python(fuzz.__file__, "--files", 500))
    assert outcomes["refused"] > 300 > outcomes["worked"] > 30


def test_faults_lose_nothing(command):
    lines = command.python(faults.__file__, "--kills", 3).splitlines()
    assert [json.loads(line)["kills"] for line in lines] == [3] * 5


def test_an_oversized_file_is_refused_unread():
    size = 2**34
    header = json.dumps({"a": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}}).encode()
    Path("agent").write_bytes(struct.pack("<Q", len(header)) + header)
    os.truncate("agent", 8 + len(header) + size)  # Sparse, so it takes no room.
    with pytest.raises(sw.SpikewrightError, match="larger than the limit"):
        sw.load("agent")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("env" + ".a" * 500_000 + " = 1", "nested"),
        ("env" + '. "a"' * 100_000 + " = 1", "nested"),
        ("env.a = " + "[" * 40 + "]" * 40, "nested"),
        ("env.a = " + "[" * 100_000, "recursion"),
        ("#" * 3_000_000, "larger"),
    ],
    ids=range(5),
)
def test_an_outsized_experiment_is_refused(text, cause):
    Path("big.toml").write_text(f'task = "CartPole-v1"\n{text}')
    with pytest.raises(sw.SpikewrightError, match=cause):
        sw.train("big.toml")


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        (
            "neat",
            lambda a: a.update({"trainer.scaling.gain": a["trainer.scaling.gain"][1:]}),
            "shape",
        ),
        ("neat", lambda a: a["trainer.genes.post"].put(-1, 10**6), "genes"),
        ("neat", lambda a: a["trainer.genomes.present"][:, 0].fill(False), "lack genes"),
        ("neat", lambda a: a["trainer.species.log_spreads"].fill(200), "species"),
        ("neat", lambda a: a["trainer.membership"].put(0, -1), "species"),
        (
            "dqn",
            lambda a: a.update({"trainer.scaling.gain": a["trainer.scaling.gain"][1:]}),
            "shape",
        ),
        ("dqn", lambda a: a["trainer.actors.latest"].put(0, 10**6), "replay"),
        ("dqn", lambda a: a["trainer.updates"].put(0, -(10**12)), "counts"),
    ],
)
def test_a_checkpoint_is_checked_before_a_kernel_sees_it(name, change, cause):
    file = (
        shutil.copytree(fuzz.STORED / f"{name}-unfinished", Path("run")) / "checkpoint.safetensors"
    )
    with storage.unpack(file, "checkpoint", 1) as (header, arrays):
        change(arrays)
    file.write_bytes(storage.pack("checkpoint", 1, header, arrays))
    with pytest.raises(sw.SpikewrightError, match=f"checkpoint.* is damaged.*{cause}"):
        sw.resume("run")
    file.write_bytes(storage.pack("checkpoint", FORMAT_VERSION + 1, header, arrays))
    with pytest.raises(sw.SpikewrightError, match="upgrade"):
        sw.resume("run")


def test_a_run_from_a_later_release_asks_for_an_upgrade():
    folder = shutil.copytree(fuzz.STORED / "neat-unfinished", Path("run"))
    (folder / "versions.json").write_text(json.dumps({"format": FORMAT_VERSION + 1}))
    (folder / "experiment.toml").write_text('task = "CartPole-v1"\nnovelty = 1')
    with pytest.raises(sw.SpikewrightError, match="upgrade"):
        sw.resume("run")


def test_metrics_that_were_cut_short_lose_only_that_round():
    file = shutil.copytree(fuzz.STORED / "neat-unfinished", Path("run")) / "metrics.jsonl"
    os.truncate(file, file.stat().st_size - 20)
    with pytest.warns(UserWarning, match="cut short"):
        run = sw.resume("run")
    assert len(run.metrics) == run.progress.rounds - 1
