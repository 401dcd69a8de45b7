"""Time `SpikingRNN`, forward and backward, beside snnTorch, Norse, SpikingJelly and `nn.GRU`.

The sides take turns, and each ratio is the median over the turns. Every peer runs a recurrent
layer of its cheapest neuron, with its input weighed for all steps at once where its API allows.
With --compile each is also tried under `torch.compile`, ten steps to a graph, and the faster form
counts. A peer that is not installed is left out. It prints Markdown.
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn

from spikewright.nn import SpikingRNN

FEATURES, UNROLLED = 20, 10
Layer = Callable[[Tensor], Tensor]


def stepped(step: Callable, start: Callable, weigh: Callable, compiled: bool) -> Layer:
    """A loop over `step(input, state) -> (spikes, state)`, as each peer's tutorial has it."""

    def stretch(inputs: Tensor, state: tuple) -> tuple[Tensor, tuple]:
        spikes = []
        for each in inputs.unbind():
            spike, state = step(each, state)
            spikes.append(spike)
        return torch.stack(spikes), state

    if not compiled:
        return lambda inputs: stretch(weigh(inputs), start(inputs.shape[1]))[0]
    fast = torch.compile(stretch, dynamic=False)

    def run(inputs: Tensor) -> Tensor:
        state, parts = start(inputs.shape[1]), []
        for part in weigh(inputs).split(UNROLLED):
            spikes, state = fast(part, state)
            parts.append(spikes)
        return torch.cat(parts)

    return run


def snntorch(neurons: int, compiled: bool) -> Layer:
    import snntorch

    cell = snntorch.RLeaky(beta=0.9, linear_features=neurons)

    def step(current: Tensor, state: tuple) -> tuple[Tensor, tuple]:
        state = cell(current, *state)
        return state[0], state

    def start(batch: int) -> tuple:
        return torch.zeros(batch, neurons), torch.zeros(batch, neurons)

    return stepped(step, start, nn.Linear(FEATURES, neurons), compiled)


def norse(neurons: int, compiled: bool) -> Layer:
    from norse.torch import LIFBoxCell, LIFBoxFeedForwardState

    cell, recurrent = LIFBoxCell(), nn.Linear(neurons, neurons, bias=False)

    def step(current: Tensor, state: tuple) -> tuple[Tensor, tuple]:
        spike, own = cell(current + recurrent(state[0]), LIFBoxFeedForwardState(state[1]))
        return spike, (spike, own.v)

    def start(batch: int) -> tuple:
        return torch.zeros(batch, neurons), torch.zeros(batch, neurons)

    return stepped(step, start, nn.Linear(FEATURES, neurons), compiled)


def spikingjelly(neurons: int, compiled: bool) -> Layer:
    from spikingjelly.activation_based import neuron, surrogate

    cell = neuron.LIFNode(10.0, False, surrogate_function=surrogate.ATan(), detach_reset=True)
    recurrent = nn.Linear(neurons, neurons, bias=False)

    def step(current: Tensor, state: tuple) -> tuple[Tensor, tuple]:
        cell.v = state[1]
        spike = cell(current + recurrent(state[0]))
        return spike, (spike, cell.v)

    def start(batch: int) -> tuple:
        return torch.zeros(batch, neurons), torch.zeros(batch, neurons)

    return stepped(step, start, nn.Linear(FEATURES, neurons), compiled)


def whole(module: nn.Module) -> Layer:
    return lambda inputs: module(inputs)[0]


def sides(neurons: int, options: argparse.Namespace) -> dict[tuple[str, bool], Layer]:
    made = {
        ("ours", False): whole(SpikingRNN(FEATURES, neurons, neuron=options.neuron)),
        ("nn.GRU", False): whole(nn.GRU(FEATURES, neurons)),
    }
    for name, make in {"snnTorch": snntorch, "Norse": norse, "SpikingJelly": spikingjelly}.items():
        for compiled in (False, True)[: 1 + options.compile]:
            try:
                layer = make(neurons, compiled)
                layer(torch.randn(3 * UNROLLED, options.batch, FEATURES)).sum().backward()
                made[name, compiled] = layer
            except Exception as error:
                form = "compiled " * compiled + name
                print(f"{form} is left out: {error!r:.150}", file=sys.stderr)
    return made


def race(layers: dict, neurons: int, steps: int, options: argparse.Namespace) -> dict[str, str]:
    inputs, errors = (torch.randn(steps, options.batch, size) for size in (FEATURES, neurons))
    clock = time.process_time if options.cpu_time else time.perf_counter
    times: dict[tuple[str, bool], list[float]] = {side: [] for side in layers}
    for _ in range(1 + options.turns):
        for side, layer in layers.items():
            start = clock()
            layer(inputs).backward(errors)
            times[side].append(clock() - start)
    ours, ratios = times.pop(("ours", False))[1:], dict[str, float]()
    for (name, _), own in times.items():
        ratio = statistics.median(a / b for a, b in zip(own[1:], ours, strict=True))
        ratios[name] = min(ratio, ratios.get(name, ratio))
    rate = layers["ours", False](inputs).abs().mean().item()
    row = {"Neurons": f"{neurons}", "Steps": f"{steps:,}", "Firing rate": f"{rate:.2f}"}
    row["SpikingRNN"] = f"{statistics.median(ours) * 1e3:.1f} ms"
    return row | {name: f"{ratio:.1f}×" for name, ratio in ratios.items()}


def peak_megabytes(steps: int, options: argparse.Namespace) -> float:
    """What one pass of 256 neurons adds to a fresh process's peak, on Linux."""
    script = f"""
import torch
from spikewright.nn import SpikingRNN
def read(key): return int(open("/proc/self/status").read().split(key)[1].split()[0]) / 1024
rnn, inputs = SpikingRNN({FEATURES}, 256, neuron={options.neuron!r}), torch.randn({steps}, {options.batch}, {FEATURES})
rnn(inputs[:2])[0].sum().backward()
open("/proc/self/clear_refs", "w").write("5")
before = read("VmRSS:")
rnn(inputs)[0].sum().backward()
print(read("VmHWM:") - before)
"""  # noqa: E501
    return float(subprocess.check_output([sys.executable, "-c", script]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--neurons", type=int, nargs="+", default=[64, 128, 256])
    parser.add_argument("--steps", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--neuron", default="adaptive")
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--cpu-time", action="store_true", help="for one thread of a busy machine")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)
    rows = []
    for neurons in options.neurons:
        torch.compiler.reset()
        with torch._dynamo.config.patch(recompile_limit=64):
            layers = sides(neurons, options)
            rows += [race(layers, neurons, steps, options) for steps in options.steps]
    print(
        f"Batch {options.batch}, {options.threads} threads. Each ratio is their time over ours.\n"
    )
    for cells in (rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)):
        print("|", " | ".join(cells), "|")
    if sys.platform == "linux":
        short, long = (peak_megabytes(steps, options) for steps in (1000, 10_000))
        print(f"\nMemory: {short:.0f} MB for 1,000 steps, and {long / short:.2f}× that for 10,000")


if __name__ == "__main__":
    main()
