"""The replay against a plain list of whole episodes."""

import subprocess
import sys
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from spikewright.core import journal
from spikewright.core.errors import SpikewrightError
from spikewright.training.methods.dqn import claims, memory
from spikewright.training.methods.dqn.replay import Replay


def play(replay, rng, steps, environments=3, after_step=lambda: None):
    """Each frame holds its own number. Returns for each frame its episode and its place there."""
    places = {}

    def arrive(episode, *facts):
        places[replay.end] = episode, len(episode)
        episode.append((replay.end, *facts))
        replay.add([replay.end], *([episode[-2][0], *facts] if facts else []))
        return episode

    episodes = [arrive([]) for _ in range(environments)]
    for step in range(steps):
        terminal, over = rng.random(2) < 0.1
        arrive(episodes[step % environments], rng.integers(9), rng.integers(-5, 5), terminal)
        if over:
            episodes[step % environments] = arrive([])
        after_step()
    return places


@pytest.mark.parametrize("seed", range(12))
def test_samples_are_what_was_played(seed):
    rng = np.random.default_rng(seed)
    capacity, stack, n_step = rng.choice([60, 1000]), rng.choice([1, 4]), rng.choice([1, 3, 20])
    replay = Replay(capacity, (1,), "f4", stack)
    places, batch = play(replay, rng, 300), replay.sample(4000, n_step, 0.9, 0.5, rng)
    states, laters = replay.frames[batch.slots][..., 0].astype(int).tolist()

    def frames(episode, place):
        return [episode[max(0, place - back)][0] for back in reversed(range(stack))]

    for state, later, action, total, discount in zip(states, laters, *batch[1:], strict=True):
        episode, place = places[state[-1]]
        ahead = episode[place + 1 : place + 1 + n_step]
        ahead = next((ahead[: n + 1] for n, entry in enumerate(ahead) if entry[3]), ahead)
        assert (state, later) == (frames(episode, place), frames(episode, place + len(ahead)))
        assert action == ahead[0][1]
        expected = sum(0.5 * 0.9**n * entry[2] for n, entry in enumerate(ahead))
        assert total == pytest.approx(expected, abs=1e-5)
        assert discount == pytest.approx(0 if ahead[-1][3] else 0.9 ** len(ahead))
    whole = {
        number
        for number, (episode, place) in places.items()
        if place + 1 < len(episode) and frames(episode, place)[0] >= replay.first
    }
    assert {state[-1] for state in states} == whole


def test_the_journal_writes_each_entry_once_and_brings_all_back(tmp_path):
    replay, rng, spans, written = Replay(70, (1,), "f4", 4), np.random.default_rng(0), (), set()

    def save():
        nonlocal spans
        if rng.random() < 0.05:
            spans = journal.extend(tmp_path / "replay", spans, replay)
            journal.prune(tmp_path / "replay", spans)
            written.update(spans)
            twin = Replay(70, (1,), "f4", 4)
            journal.replay(tmp_path / "replay", spans, twin)
            batches = (
                each.sample(200, 3, 0.9, 1.0, np.random.default_rng(1)) for each in (replay, twin)
            )
            np.testing.assert_equal(*map(tuple, batches))
            assert np.array_equal(twin.frames, replay.frames)
            assert len(list((tmp_path / "replay").iterdir())) == len(spans)

    play(replay, rng, 600, after_step=save)
    numbers = [number for span in written for number in range(*span)]
    assert len(numbers) == len(set(numbers)) > 500
    assert len(spans) < len(written) / 3


def test_a_million_atari_steps_take_under_seven_and_a_half_gigabytes():
    tracemalloc.start()
    replay = Replay(10_000, (1, 84, 84), "u1", 4)
    size, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert replay.frames.nbytes <= size < 7.5e9 / 100


def test_a_replay_that_cannot_fit_is_refused():
    with pytest.raises(SpikewrightError, match=r"needs 7,079\.0 GB .* set replay to"):
        Replay(10**9, (1, 84, 84), "u1", 4)


@pytest.fixture
def small_host(monkeypatch, tmp_path):
    """It has 250 MB free, and no other runs."""
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(memory, "_GROUPS", tmp_path / "groups")
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=250e6))


def hundred_megabytes():
    return Replay(100, (10**6,), "u1", 1)


@pytest.mark.usefixtures("small_host")
def test_replays_that_are_not_yet_touched_count():
    replays = [hundred_megabytes(), hundred_megabytes()]
    with pytest.raises(SpikewrightError, match="or make fewer runs at once"):
        hundred_megabytes()
    replays.pop()
    replays.append(hundred_megabytes())
    replays[0].end = 60  # The system counts what has been written.
    replays[0].shrink_claim()
    hundred_megabytes()


@pytest.mark.usefixtures("small_host")
def test_workers_that_start_together_share_the_memory_until_they_die():
    script = """
import psutil, types
psutil.virtual_memory = lambda: types.SimpleNamespace(available=250e6)
from spikewright.training.methods.dqn.memory import reserve
print(flush=True), input()
claim = reserve("a replay", 10**8, str)
print("accepted", flush=True), input()
"""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    workers = [
        subprocess.Popen([sys.executable, "-c", script], text=True, **pipes) for _ in range(3)
    ]
    try:
        for worker in workers:
            worker.stdout.readline()
        for worker in workers:
            print(file=worker.stdin, flush=True)
        assert sorted(each.stdout.readline() for each in workers) == ["", *["accepted\n"] * 2]
        with pytest.raises(SpikewrightError, match="fewer runs"):
            hundred_megabytes()
    finally:
        for worker in workers:
            worker.kill()
            worker.communicate()
    assert claims.uses() == []


@pytest.mark.usefixtures("small_host")
def test_a_batch_jobs_limit_is_shared_by_its_processes_alone(monkeypatch):
    monkeypatch.setattr(memory, "_MEMBERSHIP", Path("membership"))
    Path("membership").write_text("0::/job/step\n")
    (job := memory._GROUPS / "job").mkdir(parents=True)
    (job / "memory.max").write_text("1000\n")
    (job / "memory.stat").write_text("anon 300\nfile 600\nshmem 50\n")
    claimed = [claims.Use(100, str(job / "sibling")), claims.Use(400, str(job.parent / "other"))]
    assert memory.free_memory(claimed) == 1000 - 350 - 100


def test_a_run_needs_no_folder_for_its_claims(monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", "missing")
    hundred_megabytes().shrink_claim()
