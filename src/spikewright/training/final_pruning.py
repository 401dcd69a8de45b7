"""Pruning a run's champion, for a share of the steps that its training took."""

from spikewright.agents.agent import Agent
from spikewright.agents.pruning.judge import Judge
from spikewright.agents.pruning.search import cheapest
from spikewright.tasks.task import Task
from spikewright.training.run.folder import Progress

_TRIES = 10  # That the steps should allow, if each plays all its episodes.
_FEWEST_EPISODES, _MOST_EPISODES = 256, 2000  # Fewer would let a fragile agent pass.


def pruned(champion: Agent, share: float, task: Task, seed: int, spent: Progress) -> Agent | None:
    """A cheaper agent that validates no worse, if the steps suffice to find one."""
    episodes = min(int(share * spent.episodes / _TRIES), _MOST_EPISODES)
    if episodes < _FEWEST_EPISODES:
        return None
    judge = Judge(champion, task, seed, 0.0, episodes, share * spent.steps)
    found = cheapest(champion, task, judge)
    return None if found is champion else found
