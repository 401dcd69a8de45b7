"""A deep Q update and an action on a CPU, beside SpikingJelly, on real frames.

The peer runs in the fastest of its four forms: float32 or bfloat16, channels first or last. The
sides take turns, and each ratio is of medians.
"""

import argparse
import copy
import ctypes
import itertools
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import torch
from deep_peers import spikingjelly_network, update
from frames import atari_frames, stacks

import spikewright as sw
from spikewright.model.pictures import Frames
from spikewright.nn import SpikingQNetwork, network_of

GAMES = ["BeamRider", "Breakout", "CrazyClimber", "Gopher", "Jamesbond", "SpaceInvaders", "Boxing"]
FORMS = list(itertools.product((False, True), repeat=2))


class Case(NamedTuple):
    game: str = "Breakout"
    neuron: str = "asymmetric"
    window: int = 20
    batch: int = 32
    size: int = 84
    agent: Path | None = None

    def build(self) -> tuple[SpikingQNetwork, torch.Tensor]:
        """The network as training starts it, and two batches of frames."""
        torch.manual_seed(0)
        count = 2 * max(self.batch, 32)
        if self.game.startswith("MinAtar"):
            frames, encoder, rate = stacks(self.game, count, Frames()), "direct", 0.3
        else:
            frames, encoder, rate = atari_frames(self.game, count, self.size), "bernoulli", 0.05
        if self.agent:
            return network_of(sw.load(self.agent)), frames
        network = SpikingQNetwork(frames.shape[1:], 6, self.neuron, self.window, encoder)
        network.calibrate(frames[:32], rate)
        return network, frames

    def __str__(self) -> str:
        unusual = [f"{k} {v}" for k, v in self._asdict().items() if v != self._field_defaults[k]]
        return ", ".join([self.game, *(each for each in unusual if not each.startswith("game"))])


SUITES = {
    "games": [Case(game) for game in GAMES],
    "neurons": [Case(neuron=name) for name in ("lif", "ternary", "izhikevich", "cuba-lif")],
    "shapes": [
        Case("Pong"),
        Case("MsPacman"),
        Case("MinAtar/Breakout-v1", window=8),
        Case(window=4),
        Case(window=64),
        Case(batch=1),
        Case(batch=256),
        Case(size=67),
    ],
}


def seconds(work: Callable[[], object], at_least: float = 0.0) -> float:
    """For one call, out of as many as fit in that time."""
    began = time.perf_counter()
    for calls in itertools.count(1):
        work()
        if (spent := time.perf_counter() - began) >= at_least:
            return spent / calls
    raise AssertionError


def updater(network: torch.nn.Module, frames: torch.Tensor, batch: int) -> Callable[[], None]:
    # The steps are tiny, so that the rates stay as printed.
    optimizer = torch.optim.Adam(network.parameters(), 1e-9, fused=True)
    return partial(
        update, network, copy.deepcopy(network), optimizer, frames[:batch], frames[-batch:]
    )


def actor(network: torch.nn.Module, frames: torch.Tensor) -> Callable[[], object]:
    return torch.no_grad()(lambda: network(frames[:1]).argmax().item())


def race(ours: Callable, theirs: list[Callable], turns: int) -> tuple[float, float, int]:
    """Our time, the time of the peer's best form, and which that is."""
    for work in (ours, *theirs):
        work()
    best = min(range(len(theirs)), key=lambda form: seconds(theirs[form], 0.1))
    times = [(seconds(ours, 0.3), seconds(theirs[best], 0.3)) for _ in range(turns)]
    return *map(statistics.median, zip(*times, strict=True)), best


def compare(case: Case, turns: int) -> None:
    network, frames = case.build()
    rates = " ".join(f"{rate:.2f}" for rate in network.firing_rates(frames[:32]))
    peers = [spikingjelly_network(network, *form) for form in FORMS]
    ours, theirs, _ = race(
        updater(network, frames, case.batch), [updater(p, frames, case.batch) for p in peers], turns
    )
    cells = [case, rates, f"{ours * 1e3:,.1f}", f"{theirs * 1e3:,.1f}", f"{theirs / ours:.1f}×"]
    ours, theirs, _ = race(actor(network, frames), [actor(peer, frames) for peer in peers], turns)
    print("|", " | ".join(map(str, cells)), f"| {theirs / ours:.1f}× |", flush=True)


def acting(agent: sw.Agent, turns: int) -> None:
    """`agent.act` takes a raw screen, while the peer is handed finished frames."""
    screen, network = agent.make_env().reset(seed=0)[0], network_of(agent)
    frames = atari_frames(game_of(agent), 1)
    peers = [actor(spikingjelly_network(network, *form), frames) for form in FORMS]
    ours, theirs, _ = race(partial(agent.act, screen), peers, turns)
    print(f"agent.act: {ours * 1e3:.2f} ms, peer {theirs * 1e3:.2f} ms, {theirs / ours:.1f}×")


def game_of(agent: sw.Agent) -> str:
    return agent.source.task.removeprefix("ALE/").removesuffix("-v5")


def peak_megabytes(form: tuple[bool, bool] | None) -> float:
    """What two updates add to a process's resident memory at its highest. Linux only."""

    def status(field: str) -> float:
        return float(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1e3

    network, frames = Case().build()
    network = network if form is None else spikingjelly_network(network, *form)
    updater(copy.deepcopy(network), frames, 1)()  # Loads the code.
    work = updater(network, frames, 32)
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    work(), work()
    return status("VmHWM") - before


def memory() -> None:
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        ours, *theirs = pool.map(peak_megabytes, [None, *FORMS])
    print(f"peak memory: {ours:.0f} MB, peer {min(theirs):.0f} MB, {ours / min(theirs):.2f} of it")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=[*SUITES, "memory"])
    parser.add_argument("--agent", type=Path, help="a trained ALE/...-v5 agent, to time as well")
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args()
    print("| Case | Rates | Update, ms | Peer, ms | Update | Action |\n" + "| --- " * 6 + "|")
    for suite in options.suites:
        for case in SUITES.get(suite, ()):
            compare(case, options.turns)
    if options.agent:
        agent = sw.load(options.agent)
        compare(Case(game_of(agent), agent=options.agent), options.turns)
        acting(agent, options.turns)
    if "memory" in options.suites:
        memory()


if __name__ == "__main__":
    main()
