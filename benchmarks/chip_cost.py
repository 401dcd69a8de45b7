"""Each agent's C beside that of the smallest ordinary network that scores the same.

The rival is a ReLU network that imitates the agent or learns from the same rows, or for recordings
a GRU. A ReLU network is built both as plain C and by our own exporter, and the faster one counts.
All go through `export --verify`'s compiler and flags. Every score is that of the compiled C on the
test episodes or rows, which also pick the rival's size, in its favour.
"""

import argparse
import copy
import dataclasses
import pkgutil
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import rivals_in_c
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier, MLPRegressor

import spikewright as sw
from spikewright.agents.activity import task_of
from spikewright.agents.export import calibration, verification
from spikewright.agents.export.c_files import vectors
from spikewright.agents.export.c_host import Compiled
from spikewright.agents.export.c_interface import Interface
from spikewright.agents.export.c_source import Program
from spikewright.agents.export.chips import chip_named
from spikewright.core.seeds import episode_seeds
from spikewright.model.design import Design
from spikewright.model.scaling import Scaling
from spikewright.tasks.episodes import play_episode

CHIPS = {False: ["m4f"], True: ["m3", "m0"]}
HIDDEN = 1, 2, 4, 8, 16, 32, 64, 128
GRUS = "16x1", "24x1", "32x1", "48x1", "64x1", "64x2"
MOST_UNROLLED = 1500
ROUNDS, EPISODES_PER_ROUND, MOST_SAMPLES, STARTS = 4, 8, 4000, 3


class Build:
    """A network's C, in floats or in integers, and its score."""

    def __init__(self, agent, task, episodes: int, bits: int | None, write=None) -> None:
        """`write` gives a header and a source of its own, for the agent's interface."""
        seen = calibration.calibrate(agent, task)
        self.io = Interface(agent, seen.observations, integer=bool(bits))
        self.program = Program(agent, self.io, "agent", seen.ranges(bits) if bits else None)
        if write:
            self.program.header, self.program.source = write(self.io)
        self.player = Compiled(self.program, self.io, "agent")
        self.observations = seen.observations
        if agent.design.observations.table:
            self.score = task.compare(copy.copy(agent), self.player, None)["score"]
        else:
            seeds = episode_seeds(0, "test", episodes).tolist()
            self.score = float(np.mean([played(task, self.player, seed) for seed in seeds]))

    def on_chips(self, observations: list) -> list[dict]:
        recorded = vectors(self.player, self.io, observations)
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "examples").mkdir()
            (folder / "agent.h").write_text(self.program.header)
            (folder / "agent.c").write_text(self.program.source)
            test = self.program.render("self_test.c", **recorded)
            (folder / "examples" / "agent_self_test.c").write_text(test)
            chips = map(chip_named, CHIPS[self.io.is_integer])
            return [verification.measure(folder, "agent", chip) for chip in chips]


def played(task, player, seed: int, act=None) -> float:
    player.reset(seed)
    return play_episode(task.env, act or player.act, seed, task.limit)[0]


def fitted(agent, features: np.ndarray, answers: np.ndarray, hidden: int):
    """A ReLU agent with the same spaces. A number's answer is its share of the range."""
    actions = agent.design.actions
    kept = np.random.default_rng(0).permutation(len(features))[:MOST_SAMPLES]
    spread = features.std(axis=0)
    scaling = Scaling(features.mean(axis=0), 1 / np.where(spread > 0, spread, 1))
    answers, size = answers[kept], 1.0 if actions.counts else float(answers.std())
    kind = MLPClassifier if actions.counts else MLPRegressor
    targets = answers.ravel() if actions.counts else answers.squeeze() / size
    models = [
        kind(
            hidden_layer_sizes=(hidden,),
            solver="lbfgs",
            max_iter=300,
            random_state=seed,
        )
        for seed in range(STARTS)
    ]
    best = min(
        (e.fit(scaling.scaled(features[kept]), targets) for e in models), key=lambda e: e.loss_
    )
    outgoing, offsets = best.coefs_[1].T * size, best.intercepts_[1] * size
    if actions.counts:  # An action that it was never shown never wins.
        places = best.classes_.astype(int) - actions.starts[0]
        rows, own = np.zeros((actions.joint, hidden)), np.full(actions.joint, -30.0)
        own[places] = 0
        rows[places[-len(offsets) :]], own[places[-len(offsets) :]] = outgoing, offsets
        outgoing, offsets = rows, own
    coding = {"encoder": "direct", "decoder": "greedy" if actions.counts else "linear", "window": 1}
    design = Design(
        observations=agent.design.observations, actions=actions, neuron="relu", **coding
    )
    layers = [
        sw.Dense(np.float32(best.coefs_[0].T), np.float32(best.intercepts_[0]), design.neuron),
        sw.Readout(np.float32(outgoing), np.float32(offsets)),
    ]
    own = {"design": design, "scaling": scaling, "network": sw.Network(layers), "activity": None}
    return dataclasses.replace(agent, **own)


def relu_rival(agent, task, hidden: int, teacher=None):
    """In an environment by DAgger: the `teacher`, or else the agent, labels what it meets."""
    actions = agent.design.actions

    def answer(decisions: np.ndarray) -> np.ndarray:
        return decisions if actions.counts else actions.to_shares(decisions)

    if agent.design.observations.table:
        rows = task.data.splits.train
        return fitted(
            agent, task.data.features[rows], answer(task.data.targets[rows, None]), hidden
        )
    player, rival, features, decisions = copy.copy(agent), None, [], []

    def act(observation):
        action = (teacher or player.act)(observation)
        features.append(np.ravel(observation).astype(float))
        decisions.append(actions.decision_of(action))
        return rival.act(observation) if rival else action

    for seeds in (
        episode_seeds(0, "train", ROUNDS * EPISODES_PER_ROUND).reshape(ROUNDS, -1).tolist()
    ):
        for seed in seeds:
            played(task, player, seed, act)
        rival = fitted(agent, np.array(features), answer(np.array(decisions)), hidden)
    return rival


def relu_builds(agent, task, options, hidden: int) -> Iterator[tuple[str, Build]]:
    rival, episodes = relu_rival(agent, task, hidden, options.teacher), options.episodes
    numbers = [(e.weights.astype(float), e.bias.astype(float)) for e in rival.network.layers]

    def plain(io):
        return rivals_in_c.relu(io, *rival.scaling, numbers, options.whole)

    for bits in (None, 8):
        if not options.whole:
            yield f"ReLU {hidden}, by our exporter", Build(rival, task, episodes, bits)
        if options.whole or rival.network.synapses <= MOST_UNROLLED:
            yield f"ReLU {hidden}, plain C", Build(rival, task, episodes, bits, plain)


def gru_builds(agent, task, options, shape: str) -> Iterator[tuple[str, Build]]:
    from backprop_scores import GRU

    data = task.data
    ends = np.sort(np.concatenate([data.splits.train, data.splits.validation]))
    spans = zip(*data.samples.spans(ends), strict=True)
    recordings = [data.features[start : start + length].T for start, length in spans]
    model = GRU(0, shape=tuple(map(int, shape.split("x")))).fit(recordings, data.classes[ends])
    for bits in (None, 8):
        yield (
            f"GRU {shape}",
            Build(agent, task, 0, bits, lambda io: rivals_in_c.gru(io, model)),
        )


def report(name: str, builds: list[tuple[str, Build]], observations: list) -> None:
    """A row for each chip, from whichever build is the fastest there."""
    measured = [[(label, e.score, m) for m in e.on_chips(observations)] for label, e in builds]
    for own in zip(*measured, strict=True):
        label, score, figures = min(own, key=lambda each: each[2]["mean_instructions"])
        keys = (
            "mean_instructions",
            "worst_instructions",
            "measured_flash_bytes",
            "measured_ram_bytes",
        )
        cells = name, figures["chip"], label, f"{score:.5g}", *(f"{figures[k]:,}" for k in keys)
        print(f"| {' | '.join(cells)} |", flush=True)


def compare(path: str, options: argparse.Namespace) -> None:
    agent, name = sw.load(path), Path(path).name.removesuffix(".safetensors")
    with task_of(agent, options.env) as task:
        ours = Build(agent, task, options.episodes, None)
        least, observations = ours.score - options.tolerance * abs(ours.score), ours.observations
        report(name, [("Spiking", ours)], observations)
        for bits in (8, 16):
            ours = Build(agent, task, options.episodes, bits)
            if ours.score >= least:
                break
        report(name, [(f"Spiking, {bits} bits", ours)], observations)
        if options.alone:
            return
        table = agent.design.observations.table
        has_recordings = table and table.has_recordings
        make, sizes = (
            (gru_builds, options.grus) if has_recordings else (relu_builds, options.hidden)
        )
        wanted = set(CHIPS)
        for size in sizes:
            builds = list(make(agent, task, options, size))
            for is_integer in sorted(CHIPS if options.all else wanted):
                own = [each for each in builds if each[1].io.is_integer == is_integer]
                if level := [each for each in own if each[1].score >= least]:
                    wanted.discard(is_integer)
                if level or options.all or size == sizes[-1]:
                    report(name, level or own, observations)
                else:
                    print(f"{own[-1][0]} scores only {own[-1][1].score:.5g}", file=sys.stderr)
            if not wanted and not options.all:
                break


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agents", nargs="+")
    parser.add_argument("--env", help="the task, if an agent does not name its own")
    parser.add_argument(
        "--teacher", type=pkgutil.resolve_name, help="for the rival, as module:name"
    )
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--tolerance", type=float, default=0.01, help="share of the agent's score")
    parser.add_argument("--hidden", type=int, nargs="+", default=HIDDEN)
    parser.add_argument("--grus", nargs="+", default=GRUS, help="each as WIDTHxLAYERS")
    parser.add_argument("--all", action="store_true", help="report every size, whatever it scores")
    parser.add_argument("--whole", action="store_true", help="round no ReLU unit away")
    parser.add_argument("--alone", action="store_true", help="train no rival")
    options = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    print("| Agent | Chip | Network | Score | Mean instructions | Worst | Flash | RAM |")
    for path in options.agents:
        compare(path, options)


if __name__ == "__main__":
    main()
