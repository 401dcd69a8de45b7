"""The search: always try the cut that would save most, and halve one that goes too far."""

import math

from spikewright.agents.agent import Agent
from spikewright.agents.layer_inputs import layer_inputs
from spikewright.agents.pruning import dense, sparse
from spikewright.agents.pruning.cost import instructions
from spikewright.agents.pruning.cut import Cut
from spikewright.agents.pruning.judge import Judge
from spikewright.agents.pruning.outputs import Outputs
from spikewright.agents.pruning.window import Window
from spikewright.tasks.task import Task, Watched

_CUTS: tuple[type[Cut], ...] = (
    Window,
    dense.Neurons,
    dense.Weights,
    sparse.Hidden,
    sparse.Features,
    sparse.Feedback,
    sparse.Synapses,
)
_FINEST = 32  # No try takes less than one in so many of a cut's parts.
_DECISIONS_PER_NEURON, _FEWEST_DECISIONS, _MOST_DECISIONS = 8, 256, 2048
_PER_EPISODE = 250
_FEWEST_EPISODES, _MOST_EPISODES = 4, 64


class Attempts:
    """How one cut has fared, and the agents that it offers next."""

    def __init__(self, cut: Cut) -> None:
        self._count = 0
        """How many parts go in the next try."""
        self._needed = 0
        """So many of the first parts, as they did not go."""
        self._failures = 0
        self.go_on_with(cut)

    def go_on_with(self, cut: Cut) -> None:
        """The same cut, of an agent that has become cheaper."""
        self.cut = cut
        most = math.ceil(cut.parts * cut.first_share)
        self._count = min(self._count or most, most)
        self._offer()

    def fail(self) -> None:
        if self._count > self._least:
            self._count = max(self._count // 2, self._least)
        else:
            self._needed += self._count
            self._failures += 1
        self._offer()

    @property
    def _least(self) -> int:
        return math.ceil(self.cut.parts / _FINEST)

    def _offer(self) -> None:
        self.offers: list[Agent] = []
        left = self.cut.parts - self._needed
        if left > 0 and self._failures < self.cut.patience:
            self._count = min(self._count, left)
            self.offers = self.cut.without(slice(self._needed, self._needed + self._count))
            self.cost = instructions(self.offers[0])


def cheapest(original: Agent, task: Task, judge: Judge) -> Agent:
    """Of the agents that pass the judge, before it runs out of steps. It may be the original."""
    if not judge.can_judge:
        return original
    watched = _watched(original, task)
    judge.steps_left -= sum(len(observations) for _, observations in watched)
    outputs = Outputs(original, watched)

    def cuts_of(agent: Agent) -> list[Cut]:
        inputs = layer_inputs(agent, watched)
        return [kind(agent, inputs, number) for kind in _CUTS for number in range(len(inputs))]

    agent, every = original, list(map(Attempts, cuts_of(original)))
    while judge.can_judge and (open_ones := [each for each in every if each.offers]):
        best = min(open_ones, key=lambda each: each.cost)
        tried = (outputs.restored(each, agent) for each in best.offers if judge.can_judge)
        passed = next(filter(judge.passes, tried), None)
        if passed is None:
            best.fail()
            continue
        agent = passed
        for attempts, cut in zip(every, cuts_of(agent), strict=True):
            attempts.go_on_with(cut)
    return agent


def _watched(agent: Agent, task: Task) -> Watched:
    """Enough decisions to fit weights to."""
    widest = max(len(layer.bias) for layer in agent.network.layers)
    wanted = min(max(_DECISIONS_PER_NEURON * widest, _FEWEST_DECISIONS), _MOST_DECISIONS)
    if table := agent.design.observations.table:
        if table.has_recordings:
            return task.watch(agent.population, rare=True)
        return [(0, task.examples(wanted, seed=0))]
    watched = task.watch(agent.population, _FEWEST_EPISODES, _PER_EPISODE)
    decisions = sum(len(observations) for _, observations in watched)
    if 2 * decisions >= wanted or agent.design.picture:
        return watched
    episodes = min(_FEWEST_EPISODES * wanted // decisions, _MOST_EPISODES)
    return task.watch(agent.population, episodes, _PER_EPISODE)
