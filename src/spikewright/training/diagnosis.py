"""`diagnose`, which takes its surrogate from a run."""

from pathlib import Path

from spikewright.agents.agent import Agent, AgentLike, loaded
from spikewright.agents.diagnostics.diagnosis import Diagnosis
from spikewright.core.errors import unknown
from spikewright.model.dynamics import SLOPES, Surrogate
from spikewright.tasks.source import Factory
from spikewright.training.run.folder import Run, is_run


def diagnose(
    agent: AgentLike, *, env: str | Factory | None = None, surrogate: Surrogate | None = None
) -> Diagnosis:
    """Measure each layer of an agent on a sample of its decisions in validation episodes.

    `surrogate` is by default the run's, and otherwise `atan`.
    """
    if surrogate is None and not isinstance(agent, Agent) and is_run(Path(agent)):
        surrogate = getattr(Run(agent).experiment.method, "surrogate", None)
    if surrogate is not None and surrogate not in SLOPES:
        raise unknown("surrogate", surrogate, SLOPES)
    return Diagnosis.of(loaded(agent), env, surrogate or "atan")
