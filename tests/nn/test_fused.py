"""The CPU kernels against autograd of the shared neuron step."""

import gc
import math
import os
import subprocess
import sys
import weakref
from functools import partial
from math import sqrt

import numpy as np
import pytest
import torch
from adaptive_neuron import AdaptiveLIF
from support.modules import lone_neuron, make_sums_exact
from support.neurons import Decaying, Graded

import spikewright as sw
from spikewright.engine.layers import signals
from spikewright.nn import SpikingConv2d, SpikingLinear, SpikingQNetwork


class Timed(sw.LIF):
    """It works a constant out from its parameters."""

    name = "timed"
    tau: float = 0.25

    @staticmethod
    def step(state, current, params, fire):
        v = state[0] * math.pow(0.5, params.tau * 4) + current * math.sqrt(
            params.threshold / params.tau
        )
        spike = fire(v, 1.0)
        return (v - spike,), spike


# Each is compiled, so the list is short and the shapes vary instead.
DYNAMICS = [
    ("asymmetric", "atan", True),
    ("lif", "atan", False),
    (sw.Asymmetric(learn_threshold=True, v_reset=0.25, v_start=0.5), "sigmoid", False),
    (sw.Ternary(learn_threshold=True, printed_reset=True), "straight-through", True),
    ("izhikevich", "atan", True),
    ("cuba-lif", "sigmoid", False),
    ("relu", "atan", False),
    (AdaptiveLIF(), "atan", False),
    (Timed(), "atan", False),
    (Graded(), "atan", False),
]


def results(module, inputs, fused):
    module.fused = fused
    torch.manual_seed(1)
    outputs = module(inputs)
    upstream = torch.randn(outputs.shape, generator=torch.Generator().manual_seed(2))
    leaves = [each for each in (inputs, *module.parameters()) if each.requires_grad]
    return [outputs, *torch.autograd.grad(outputs, leaves, upstream)]


def assert_paths_agree(module, inputs, tolerance=2e-4):
    for ours, plain in zip(
        results(module, inputs, True), results(module, inputs, False), strict=True
    ):
        torch.testing.assert_close(
            ours, plain, rtol=0, atol=tolerance * plain.abs().max().item() + 1e-5
        )


@pytest.mark.parametrize("seed", range(108))
def test_one_layer(seed):
    rng, (neuron, surrogate, detach) = np.random.default_rng(seed), DYNAMICS[seed % len(DYNAMICS)]
    torch.manual_seed(seed)
    options = {"neuron": neuron, "surrogate": surrogate, "detach_reset": detach}
    steps, batch, channels = (
        rng.choice([1, 2, 7, 12]),
        rng.integers(1, 5),
        int(rng.choice([1, 3, 32, 45])),
    )
    outputs = int(rng.choice([1, 7, 32, 64, 100, 128]))
    if rng.random() < 0.4:
        layer, shape = SpikingLinear(channels * 3, outputs, **options), (channels * 3,)
    else:
        kernel, (stride, padding) = rng.integers(1, 5, 2), rng.integers([1, 0], [4, 2]).tolist()
        layer = SpikingConv2d(channels, outputs, tuple(kernel.tolist()), stride, padding, **options)
        shape = (channels, *(kernel + rng.integers(6, size=2)))
    with torch.no_grad():
        layer.weight.mul_(5)
    make_sums_exact(layer)
    density, top = [0, 0.05, 0.3, 0.8, 1, 0.5][seed // len(DYNAMICS) % 6], rng.choice([2, 2, 9])
    sizes = torch.randint(1, top, (steps, batch, *shape)) / (top - 1)
    inputs = (torch.rand(sizes.shape) < density) * sizes * torch.randn(sizes.shape).sign()
    if rng.random() < 0.25:
        assert_paths_agree(layer, inputs[:1].expand_as(inputs))
    assert_paths_agree(layer, inputs.requires_grad_(bool(rng.random() < 0.7)))


@pytest.mark.parametrize("fused", [True, False])
def test_a_parameter_inside_math_gets_its_true_gradient(fused):
    def lead(tau=4.0, x=0.75):
        """Of the second step's potential over the threshold: a straight-through spike's slope."""
        gain = sqrt(x) * math.tanh(x) + math.log1p(x) * math.cos(x) + math.sin(x) ** 2 / 2**x
        return (gain * (0.5 * math.exp(-1 / tau) + 0.25) - tau**0.1) / 4**0.1

    layer = lone_neuron(Decaying(), fused, surrogate="straight-through", detach_reset=True)
    layer(torch.tensor([0.5, 0.25]).view(2, 1, 1))[1].sum().backward()
    grown = 1 + 1e-7
    expected = [(each - lead()) / 1e-7 for each in (lead(tau=4 * grown), lead(x=0.75 * grown))]
    assert [gain.grad.item() for gain in layer.log_gains()] == pytest.approx(expected, rel=1e-4)


def leak(tau):
    return math.exp(-1 / tau)


@pytest.mark.parametrize("function", [leak, math.erf, lambda tau: 1 / float(tau)])
def test_a_function_that_would_drop_a_gradient_is_refused(function):
    class Hidden(Decaying):
        name = "hidden"

        @staticmethod
        def step(state, current, params, fire):
            v = state[0] * function(params.tau) + current
            return (v,), fire(v, params.sharpness)

    with pytest.raises(sw.SpikewrightError, match="would lose its gradient"):
        SpikingLinear(1, 1, Hidden())


def test_a_learned_field_that_is_used_outside_the_step_is_refused():
    class Early(Decaying):
        name = "early"

        def parameters(self):
            return super().parameters() | {"leak": leak(self.tau)}

    with pytest.raises(sw.SpikewrightError, match="'tau' gets no gradient"):
        SpikingLinear(1, 1, Early())


def random_network(seed):
    rng, (neuron, surrogate, detach) = np.random.default_rng(seed), DYNAMICS[seed % len(DYNAMICS)]
    torch.manual_seed(seed)
    shape = (int(rng.integers(1, 6)), *rng.integers(12, 40, 2).tolist())
    first = (int(rng.choice([5, 32, 64])), int(rng.integers(2, 7)), int(rng.integers(1, 4)))
    convolutions = [first, (int(rng.choice([20, 64])), 2, 2)][: rng.integers(3)]
    network = SpikingQNetwork(
        shape,
        3,
        neuron,
        int(rng.choice([6, 16, 32, 33])),
        str(rng.choice(["bernoulli", "poisson", "direct"])),
        convolutions=convolutions,
        hidden=[40, 128][: rng.integers(not convolutions, 3)],
        dueling=bool(seed % 2),
        surrogate=surrogate,
        detach_reset=detach,
    )
    network.mixed_precision = False
    frames = torch.randint(5, (int(rng.integers(1, 6)), *shape)) / 4
    network.calibrate(frames)
    make_sums_exact(network)
    return network, frames


@pytest.mark.parametrize("seed", range(36))
def test_whole_networks(seed):
    network, frames = random_network(seed)
    assert_paths_agree(network, frames)
    assert_paths_agree(network, torch.full(frames.shape, 255 * (seed % 2), dtype=torch.uint8))


@pytest.mark.parametrize("bias", [-100.0, 0.0, 100.0])
@pytest.mark.parametrize("dynamics", DYNAMICS[:2])
def test_layers_that_never_or_always_fire(dynamics, bias):
    network = SpikingQNetwork((2, 10, 10), 3, dynamics[0], 5, detach_reset=dynamics[2])
    for layer in network.layers:
        layer.bias.data.fill_(bias)
    make_sums_exact(network)
    frames, network.mixed_precision = torch.zeros(3, 2, 10, 10), False
    assert set(network.firing_rates(frames)) <= {0.0, 1.0}
    assert_paths_agree(network, frames)


@pytest.fixture(scope="module")
def atari():
    torch.manual_seed(0)
    network = SpikingQNetwork((4, 84, 84), 4, window=8, detach_reset=True)
    frames = torch.randint(100, (7, 4, 84, 84), dtype=torch.uint8)
    network.calibrate(frames)
    make_sums_exact(network)
    return network, frames


def test_bfloat16_moves_gradients_by_under_a_hundredth(atari):
    assert_paths_agree(*atari, tolerance=0.01)


def test_neither_threads_nor_the_choice_of_kernel_change_a_bit(atari, monkeypatch, request):
    network, frames = atari
    monkeypatch.setattr(network, "threads", 1)
    expected = results(network, frames, True)
    for threads, crowded in ((2, 0.55), (5, 0.55), (3, 0.0)):
        monkeypatch.setattr(network, "threads", threads)
        monkeypatch.setattr(signals, "_CROWDED", crowded)
        assert all(map(torch.equal, results(network, frames, True), expected))
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)  # The kernels then run on PyTorch's threads.
    assert all(map(torch.equal, results(network, frames, True), expected))


def test_graphs_may_overlap_and_be_used_twice():
    network, frames = random_network(0)

    def gradients(fused):
        network.fused = fused
        torch.manual_seed(0)
        loss = (network(frames) * network(1 - frames)).sum()
        network(frames / 2)
        torch.autograd.grad(loss, list(network.parameters()), retain_graph=True)
        return torch.autograd.grad(loss, list(network.parameters()))

    torch.testing.assert_close(gradients(True), gradients(False), rtol=1e-3, atol=1e-3)


def test_weights_changed_in_any_way_take_effect():
    network, frames = random_network(1)
    results(network, frames, True)
    network.layers[0].weight.data.neg_()
    network.layers[0].bias.detach().numpy()[:] += 0.25
    assert_paths_agree(network, frames)


def test_what_the_kernels_do_not_cover_still_works():
    torch.manual_seed(0)
    network, inputs = SpikingQNetwork((6,), 3, window=8, detach_reset=True), torch.randn(5, 6)
    network.calibrate(inputs)
    expected, seen = network(inputs), []
    assert network(inputs[:0]).shape == (0, 3)
    torch.testing.assert_close(torch.vmap(network)(inputs[:, None])[:, 0], expected)
    with network.layers[1].register_forward_hook(lambda _, __, spikes: seen.append(spikes.shape)):
        torch.testing.assert_close(network(inputs), expected)
    assert seen == [(8, 5, 128)]
    with torch.autocast("cpu", torch.bfloat16):
        assert network(inputs).dtype == torch.float32
    with pytest.raises(sw.SpikewrightError, match="second derivative"):
        torch.autograd.grad(network(inputs).sum(), network.layers[0].weight, create_graph=True)
    torch.testing.assert_close(network.double()(inputs.double()).float(), expected)
    assert network.bfloat16()(inputs).dtype == torch.bfloat16


@pytest.mark.parametrize("fused", [True, False])
def test_hooks_reach_every_module(fused):
    network, seen = SpikingQNetwork((6,), 3, detach_reset=True), []
    network.fused = fused
    for module in (*network.layers, network.readout):
        module.register_forward_hook(lambda module, *_: seen.append(module))
    network(torch.randn(2, 6))
    assert seen == [*network.layers, network.readout]


def test_a_subclass_may_change_the_drive():
    class Muted(SpikingLinear):
        def drive(self, inputs):
            return super().drive(inputs) * 0

    assert not Muted(4, 4)(torch.full((9, 2, 4), 50.0)).any()


def test_a_module_that_keeps_its_output_is_still_freed():
    network = SpikingQNetwork((6,), 3, detach_reset=True)
    network.last, reference = network(torch.randn(2, 6)), weakref.ref(network)
    del network
    gc.collect()
    assert reference() is None


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="names an x86 processor")
def test_a_processor_without_avx512_gets_the_same_results():
    older = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi,+popcnt"}
    line = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "bfloat16_moves"]
    result = subprocess.run(line, env=os.environ | older, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
