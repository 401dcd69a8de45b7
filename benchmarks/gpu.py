"""Check the GPU path against plain PyTorch, then time an update of the Atari network.

An update is the target pass, the online pass, backward and Adam. Ours also gathers its batch from
the replay and clips its gradient. SpikingJelly and ale-py are used if they are installed.
`--smoke` runs a tiny case on the CPU, in Triton's interpreter, only to show that this script works.
"""

import argparse
import copy
import itertools
import math
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
import torch
from deep_peers import spikingjelly_network, update

import spikewright as sw
from spikewright.model.dynamics import SLOPES, Dynamics
from spikewright.nn import SpikingQNetwork, cpu, gpu, plain
from spikewright.training.methods.dqn.devices import DeviceReplay
from spikewright.training.methods.dqn.learner import Learner
from spikewright.training.methods.dqn.replay import Replay
from spikewright.training.methods.gradient.mode import training_mode

NEURONS = ["lif", "ternary", "asymmetric", "cuba-lif", "izhikevich", "relu"]
OURS = "ours"
Work = Callable[[], object]
Check = tuple[str, float, float]
"""What was compared, the relative difference, and the most that is allowed."""


class Case(NamedTuple):
    device: torch.device
    network: SpikingQNetwork
    frames: torch.Tensor
    batch: int
    neurons: int
    """For the checks of the kernels alone."""

    def learner(self, network: SpikingQNetwork, captured: bool = True) -> Learner:
        replay = Replay(len(self.frames), network.shape, "u1", stack=1)
        for number, frame in enumerate(self.frames.cpu().numpy()):
            replay.add(frame, number - 1, number % 4, 1.0)
        learner = Learner(sw.DQN(double=False), copy.deepcopy(network), replay, self.device)
        if not captured:
            learner.graph = learner.device_replay = None
        elif self.device.type == "cpu":
            learner.device_replay = DeviceReplay(replay, self.device)
        return learner

    def updates(self, learner: Learner, rate: float) -> Work:
        rng = np.random.default_rng(0)
        return lambda: learner.update(learner.replay.sample(self.batch, 1, 0.99, 1.0, rng), rate)


def difference(actual: torch.Tensor, expected: torch.Tensor) -> float:
    most = torch.finfo(actual.dtype).max  # A rare gradient overflows float16 on both sides.
    actual, expected = (each.double().clamp(-most, most) for each in (actual, expected))
    gap, size = (actual - expected).norm(), expected.norm()
    return (gap / size.clamp(min=1e-30)).nan_to_num(math.inf).item()


def check_kernels(case: Case) -> Iterator[Check]:
    window, surrogates = case.network.window, itertools.cycle(SLOPES)
    forms = [(torch.float32, window), (torch.bfloat16, window), (torch.float16, 1)]
    for name in NEURONS:
        neuron = sw.Neuron.resolve(name)
        if "learn_threshold" in type(neuron).model_fields:
            neuron = neuron.model_copy(update={"learn_threshold": True})
        next(surrogates)  # So that each type meets each surrogate.
        for dtype, steps in forms:
            # Through the reset, the other surrogates' gradients explode.
            surrogate = next(surrogates)
            dynamics = Dynamics(neuron, surrogate, detach_reset=surrogate != "atan")
            drive = 1 + 2 * torch.randn(steps, case.neurons, device=case.device)
            drive = (drive * neuron.units.current).to(dtype)
            gains = [torch.ones((), device=case.device) for _ in dynamics.fields]
            leaves = [each.requires_grad_() for each in (drive, *gains)]
            outputs = [
                f(dynamics, drive, dynamics.tuned(gains), window) for f in (gpu.fire, plain.fire)
            ]
            # A last digit may move a spike, and that neuron's gradient with it.
            alike = (outputs[0] == outputs[1]).all(dim=0)
            errors = torch.rand_like(outputs[1]).to(dtype) * alike
            gradients = [torch.autograd.grad(s, leaves, errors.to(s.dtype)) for s in outputs]
            label = f"{name}, {surrogate}, {dtype}"
            yield f"{label}: neurons with other spikes", (~alike).float().mean().item(), 1e-3
            limit = 1e-3 if dtype == torch.float32 else 1e-2
            yield f"{label}: gradients", max(map(difference, *gradients)), limit


def check_network(case: Case) -> Iterator[Check]:
    network = copy.deepcopy(case.network)
    with torch.no_grad():
        for layer in network.layers:
            for tensor in (layer.weight, layer.bias):
                tensor.copy_((tensor * 256).round() / 256)  # Sums are then exact in any order.
    for autocast in (False, True):
        results = []
        for network.fused in (True, False):
            with torch.autocast(case.device.type, torch.bfloat16, autocast):
                generator = torch.Generator(case.device).manual_seed(0)
                values = network(case.frames[: case.batch], generator)
            gradients = torch.autograd.grad(values.square().sum(), list(network.parameters()))
            results.append((values, torch.cat([each.ravel() for each in gradients])))
        for name, ours, theirs in zip(("Q-values", "gradient"), *results, strict=True):
            yield f"network, autocast {autocast}: {name}", difference(ours, theirs), 5e-2


def check_graph(case: Case) -> Iterator[Check]:
    moves = []
    for captured in (True, False):
        learner = case.learner(case.network, captured)
        work, before = case.updates(learner, 1e-4), torch.tensor(learner.state()["online"])
        for seed in range(2):  # As training reseeds for each block.
            learner.generator.manual_seed(seed)
            work()
            work()
        moves.append(torch.tensor(learner.state()["online"]) - before)
    yield "graph and device replay: change of the weights in 4 updates", difference(*moves), 1e-6


def our_updates(case: Case) -> dict[str, Work]:
    # The steps are tiny, so that the rates stay as printed.
    def updates(captured: bool, fused: bool) -> Work:
        learner = case.learner(case.network, captured)
        learner.online.fused = learner.target.fused = fused
        return case.updates(learner, 1e-9)

    return {
        OURS: updates(True, True),
        "ours, no graph or device replay": updates(False, True),
        "plain PyTorch": updates(False, False),
    }


def peer_updates(case: Case) -> dict[str, Work]:
    works, batches = {}, (case.frames[: case.batch], case.frames[-case.batch :])
    for last, autocast in itertools.product((False, True), repeat=2):
        peer = spikingjelly_network(case.network, last, autocast)
        optimizer = torch.optim.Adam(peer.parameters(), 1e-9, fused=True)
        name = f"SpikingJelly, {'bfloat16' if autocast else 'float32'}{', channels last' * last}"
        works[name] = partial(update, peer, copy.deepcopy(peer), optimizer, *batches)
    return works


def seconds(name: str, work: Work, calls: int, device: torch.device) -> float:
    """For one call. Ours runs as in training, and the peer with cuDNN's fastest algorithms."""
    is_peer = name.startswith("SpikingJelly")
    torch.backends.cudnn.benchmark = is_peer
    with torch.enable_grad() if is_peer else training_mode():
        wait = torch.cuda.synchronize if device.type == "cuda" else lambda: None
        wait()
        began = time.perf_counter()
        for _ in range(calls):
            work()
        wait()
    return (time.perf_counter() - began) / calls


def race(case: Case, turns: int, calls: int) -> None:
    works, rival = our_updates(case), "plain PyTorch"
    if find_spec("spikingjelly"):
        works, rival = works | peer_updates(case), "SpikingJelly"
        if case.device.type == "cuda":
            from spikingjelly.activation_based.functional import neuron_implementation

            print(f"SpikingJelly's neurons: {neuron_implementation('lif', case.device)}")
    else:
        print("SpikingJelly is not installed, so the peer was not run.")
    # The sides take turns, and the first turn only warms them up.
    laps = [
        [seconds(name, work, calls, case.device) for name, work in works.items()]
        for _ in range(turns + 1)
    ]
    times = dict(zip(works, map(statistics.median, zip(*laps[1:], strict=True)), strict=True))
    print("\n| One update | ms | Against ours |\n| --- | --- | --- |")
    for name, spent in times.items():
        print(f"| {name} | {spent * 1e3:,.2f} | {spent / times[OURS]:.2f}× |")
    best = min(spent for name, spent in times.items() if name.startswith(rival))
    print(f"\nOurs runs at {best / times[OURS]:.2f}× the speed of {rival} at its best.")


def frames_of(game: str, count: int, size: int) -> torch.Tensor:
    if find_spec("ale_py"):
        from frames import atari_frames

        print(f"Frames: {game}, under random play.")
        return atari_frames(game, count, size)
    print("Frames: synthetic, as ale-py is not installed.")
    shape = (count, 4, size, size)
    return torch.randint(256, shape, dtype=torch.uint8) * (torch.rand(shape) < 0.3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--game", default="Breakout")
    parser.add_argument("--neuron", default="asymmetric", choices=NEURONS[:-1])
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument("--smoke", action="store_true")
    options = parser.parse_args()

    if options.smoke:
        os.environ["TRITON_INTERPRET"] = "1"
        gpu.serves, cpu.covers = lambda tensor: True, lambda *_: False
        device, batch, window, size = torch.device("cpu"), 2, 3, 12
        layers = {"convolutions": [(4, 4, 4)], "hidden": [8]}
        print("A smoke test on the CPU, with no CUDA graph: its times mean nothing.")
    else:
        device, batch, window, size, layers = torch.device(options.device), 32, 20, 84, {}
        if not (torch.cuda.is_available() and gpu.serves(torch.empty(0, device=device))):
            sys.exit("This needs Triton and an NVIDIA GPU from Ampere on; without, try --smoke.")
        torch.cuda.set_device(device)
        print(f"{torch.cuda.get_device_name(device)}, PyTorch {torch.__version__}")

    torch.manual_seed(0)
    frames = frames_of(options.game, 2 * batch, size).to(device)
    network = SpikingQNetwork(frames.shape[1:], 6, options.neuron, window, **layers).to(device)
    network.calibrate(frames[:batch])
    print("Firing rates:", *(f"{rate:.2f}" for rate in network.firing_rates(frames[:batch])))
    case, failures = Case(device, network, frames, batch, 50 if options.smoke else 100_003), 0
    with training_mode():
        for check in (check_kernels, check_network, check_graph):
            for label, gap, limit in check(case):
                failures += gap > limit
                print(f"{'FAILED' if gap > limit else 'ok':6} {gap:8.1e}  {label}", flush=True)
    race(case, *((1, 1) if options.smoke else (options.turns, 50)))
    if failures:
        sys.exit(f"{failures} checks failed, so the times do not count.")


if __name__ == "__main__":
    main()
