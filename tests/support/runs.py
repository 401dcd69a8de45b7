"""Watching and comparing runs."""

import time

import spikewright as sw


def outcome(folder):
    """Everything about a run that must not depend on how it was run."""
    run = sw.Run(folder)
    metrics = [{**record, "seconds": 0} for record in run.metrics]
    assert len((run.path / "metrics.jsonl").read_text().splitlines()) == len(metrics)
    return (run.path / "agent.safetensors").read_bytes(), metrics, run.score


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, process.communicate()
        time.sleep(0.002)
