"""The PyTorch modules against the paper's Algorithm 1, snnTorch, and sums worked out by hand."""

import copy
import math
import pickle

import numpy as np
import pytest
import safetensors.torch
import snntorch
import torch
from support.modules import lone_neuron, make_sums_exact
from support.neurons import Own
from torch.nn import functional

import spikewright as sw
from spikewright.nn import SpikingConv2d, SpikingLinear, SpikingQNetwork, network_of

both_paths = pytest.mark.parametrize("fused", [True, False])
NEURONS = ["lif", "ternary", "asymmetric", "izhikevich", "cuba-lif"]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def algorithm_1(network, inputs, negative_threshold, printed):
    v, q = [0] * len(network.layers), 0
    for s in inputs:
        for k, layer in enumerate(network.layers):
            if layer.weight.ndim == 4:
                m = v[k] + functional.conv2d(s, layer.weight, layer.bias, layer.stride)
            else:
                m = v[k] + s.flatten(1) @ layer.weight.T + layer.bias
            s = (m >= 1).float() - (m <= -negative_threshold).float()
            v[k] = 0.9 * m * (1 - (s if printed else s.abs()))
        q = q + s @ network.readout.weight.T + network.readout.bias
    return q


@both_paths
@pytest.mark.parametrize(
    ("neuron", "negative_threshold"),
    [("lif", math.inf), ("ternary", 1), ("asymmetric", 2), (sw.Ternary(printed_reset=True), 1)],
)
def test_q_values_are_those_of_algorithm_1(neuron, negative_threshold, fused):
    network = SpikingQNetwork((4, 84, 84), actions=4, neuron=neuron, window=20, encoder="bernoulli")
    frames, network.fused = torch.randint(256, (2, 4, 84, 84), dtype=torch.uint8), fused
    network.calibrate(frames)
    make_sums_exact(network)
    inputs = network.encode(frames, torch.Generator().manual_seed(1))
    expected = algorithm_1(network, inputs, negative_threshold, isinstance(neuron, sw.Ternary))
    torch.testing.assert_close(network(frames, torch.Generator().manual_seed(1)), expected)
    assert [tuple(layer.weight.shape) for layer in network.layers] == [
        (32, 4, 8, 8),
        (64, 32, 4, 4),
        (64, 64, 3, 3),
        (512, 3136),
    ]


@both_paths
@pytest.mark.parametrize(
    ("surrogate", "theirs"),
    [
        ("atan", snntorch.surrogate.atan(alpha=2)),
        ("sigmoid", snntorch.surrogate.sigmoid(slope=25)),
        ("straight-through", snntorch.surrogate.straight_through_estimator()),
    ],
)
def test_binary_spikes_and_gradients_equal_snntorchs(surrogate, theirs, fused):
    layer = SpikingLinear(20, 40, "lif", surrogate=surrogate, detach_reset=True)
    inputs, layer.fused = (torch.rand(12, 5, 20) < 0.3).float().requires_grad_(), fused
    layer.calibrate(inputs, 0.2)
    leaky = snntorch.Leaky(0.9, spike_grad=theirs, reset_mechanism="zero")
    # In float32, its sigmoid overflows.
    potential, spikes = torch.zeros(5, 40, dtype=torch.float64), []
    for current in functional.linear(inputs, layer.weight, layer.bias).double():
        spike, potential = leaky(current, potential)
        spikes.append(spike)
    expected, ours, upstream = torch.stack(spikes).float(), layer(inputs), torch.randn(12, 5, 40)
    assert torch.equal(ours, expected)
    leaves = [inputs, layer.weight, layer.bias]
    torch.testing.assert_close(
        torch.autograd.grad(ours, leaves, upstream),
        torch.autograd.grad(expected, leaves, upstream),
        atol=1e-4,
        rtol=1e-4,
    )


@both_paths
@pytest.mark.parametrize(
    ("neuron", "period"),
    # Under a current of 1/4, v = n/4, or with a leak 1/4, 15/32, 169/256, 1695/2048, 0.974, 1.10.
    [(Own(), 4), (Own(threshold=3), 12), (Own(beta=7 / 8), 6)],
)
def test_a_layer_runs_the_equations_as_written(neuron, period, fused):
    assert lone_neuron(neuron, fused)(torch.full((60, 1, 1), 0.25)).sum() == 60 / period


def test_first_weights_suit_the_neuron():
    def rate(neuron):
        torch.manual_seed(0)
        return SpikingLinear(8, 64, neuron)(torch.randn(20, 16, 8)).mean()

    assert rate(Own(threshold=64)) == rate(Own()) > 0.02


def test_a_state_dict_from_layers_that_scaled_their_currents_is_converted():
    layer = SpikingLinear(3, 2, "cuba-lif")
    weights = layer.weight.detach().clone()
    state = safetensors.torch.load(safetensors.torch.save(layer.state_dict()))
    layer.load_state_dict(state)
    assert torch.equal(layer.weight, weights)
    old = {key: state[key] for key in ("weight", "bias")}
    for _ in range(2):  # Loading leaves the dict as it was.
        layer.load_state_dict(old)
        assert torch.equal(layer.weight, weights * layer.weight_scale)
    assert list(SpikingLinear(3, 2, "lif").state_dict()) == ["weight", "bias"]


def test_network_of_says_how_to_open_a_run():
    with pytest.raises(sw.SpikewrightError, match=r"sw\.load"):
        network_of("runs/pole")


def atan_slope(distance):
    return 1 / (1 + (math.pi * distance) ** 2)


@both_paths
@pytest.mark.parametrize(
    ("neuron", "expected"),
    [
        # s = H(m - p) - H(-m - n) at m = -1.5, and d/d log t = t d/dt.
        ("lif", {}),
        ("ternary", {}),
        (sw.LIF(learn_threshold=True), {"threshold": -atan_slope(2.5)}),
        (sw.Ternary(learn_threshold=True), {"threshold": atan_slope(0.5) - atan_slope(2.5)}),
        ("asymmetric", {"negative_threshold": 2 * atan_slope(0.5)}),
        (
            sw.Asymmetric(learn_threshold=True),
            {"threshold": -atan_slope(2.5), "negative_threshold": 2 * atan_slope(0.5)},
        ),
        (sw.Asymmetric(learn_negative_threshold=False), {}),
    ],
)
def test_each_ablation_learns_its_thresholds(neuron, expected, fused):
    layer = lone_neuron(neuron, fused)
    layer(torch.full((1, 1, 1), -1.5)).sum().backward()
    gradients = {
        name.removeprefix("log_gain_"): value.grad.item()
        for name, value in layer.named_parameters()
        if value.ndim == 0
    }
    assert gradients == pytest.approx(expected, rel=1e-5)


@both_paths
@pytest.mark.parametrize("detach_reset", [True, False])
def test_a_threshold_also_acts_through_the_reset(detach_reset, fused):
    # m1 = -2.5 fires and resets, so m2 = -1. Then dv1/dn = -0.9 m1 d|s1|/dn = 0.9 m1 slope(0.5).
    layer = lone_neuron("asymmetric", fused, detach_reset=detach_reset)
    spikes = layer(torch.tensor([-2.5, -1.0]).view(2, 1, 1))
    spikes[1].sum().backward()
    through_reset = (atan_slope(2) + atan_slope(1)) * 0.9 * -2.5 * atan_slope(0.5)
    expected = 2 * (atan_slope(1) + through_reset * (not detach_reset))
    assert spikes.flatten().tolist() == [-1, 0]
    assert layer.log_gain_negative_threshold.grad.item() == pytest.approx(expected, rel=1e-5)


def test_a_learned_threshold_stays_positive():
    layer = SpikingLinear(1, 1)
    optimizer = torch.optim.SGD(layer.parameters(), 5.0)
    layer.thresholds()["negative_threshold"].backward()
    optimizer.step()
    assert 0 < layer.thresholds()["negative_threshold"] < 0.001


@pytest.mark.parametrize(
    ("encoder", "chance"), [("bernoulli", lambda p: p), ("poisson", lambda p: 1 - np.exp(-p))]
)
def test_input_spikes_have_their_rate_and_are_independent(encoder, chance):
    pixels = np.array([0, 3, 64, 128, 255])
    network = SpikingQNetwork((1, 5, 40), 2, window=50, encoder=encoder)
    frames = torch.tensor(pixels, dtype=torch.uint8).view(1, 1, 5, 1).expand(100, 1, 5, 40)
    spikes = network.encode(frames)[:, :, 0].numpy()
    expected = chance(pixels / 255)
    error = np.sqrt(expected * (1 - expected) / 200_000)
    assert (abs(spikes.mean(axis=(0, 1, 3), dtype=float) - expected) <= 4 * error).all()
    middle = spikes[:, :, 3]
    for axis in range(3):
        assert abs(np.corrcoef(middle.ravel(), np.roll(middle, 1, axis).ravel())[0, 1]) < 0.01


@pytest.mark.parametrize("neuron", NEURONS)
def test_calibration_brings_every_layer_to_its_rate(neuron):
    network = SpikingQNetwork((4, 44, 44), 3, neuron, window=12)
    frames = torch.randint(40, (16, 4, 44, 44), dtype=torch.uint8)
    assert min(network.firing_rates(frames)) < 0.001
    network.calibrate(frames, 0.1)
    assert network.firing_rates(frames) == pytest.approx([0.1] * 4, abs=0.02)


def test_relu_is_an_ordinary_network():
    network, frames = (
        SpikingQNetwork((3, 10, 10), 4, "relu", 20, "bernoulli"),
        torch.rand(6, 3, 10, 10),
    )
    (first, second), network.mixed_precision = network.layers, False
    hidden = functional.conv2d(frames, first.weight, first.bias).relu().flatten(1)
    expected = network.readout(functional.linear(hidden, second.weight, second.bias).relu())
    parameters, ours = list(network.parameters()), network(frames)
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(q.sum(), parameters) for q in (ours, expected))
    )


def test_modules_hold_no_state_and_copy_like_any_other():
    network, inputs = SpikingQNetwork((5,), 3, dueling=True), torch.randn(7, 5)
    network.calibrate(inputs)
    first = network(inputs)
    network(torch.randn(7, 5))
    fresh = SpikingQNetwork((5,), 3, dueling=True)
    fresh.load_state_dict(network.state_dict())
    for each in (network, fresh, copy.deepcopy(network), pickle.loads(pickle.dumps(network))):
        assert torch.equal(each(inputs), first)


def test_layers_learn_inside_a_users_model():
    model = torch.nn.Sequential(
        SpikingConv2d(1, 6, 3, stride=2, padding=1, neuron="ternary"),
        torch.nn.Flatten(2),
        SpikingLinear(6 * 4 * 4, 2, "lif"),
    )
    images = torch.randn(64, 1, 8, 8)
    labels = (images[:, 0, :4].sum(dim=(1, 2)) > 0).long()
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(80):
        counts = model(images.expand(6, *images.shape)).sum(dim=0)
        optimizer.zero_grad()
        functional.cross_entropy(counts, labels).backward()
        optimizer.step()
    assert (counts.argmax(dim=1) == labels).float().mean() > 0.95


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: SpikingLinear(4, 2)(torch.zeros(3, 4)), r"\[step, batch, 4\]"),
        (lambda: SpikingConv2d(1, 2, 5)(torch.zeros(2, 1, 1, 3, 3)), "do not fit"),
        (lambda: SpikingLinear(4, 2, surrogate="arctan"), "did you mean 'atan'"),
        (lambda: SpikingQNetwork((4, 84, 84), 2)(torch.zeros(1, 84, 84, 4)), "4, 84, 84"),
        (lambda: SpikingQNetwork((84, 84), 2), "channels, height, width"),
        (lambda: SpikingQNetwork((4,), 2, "lif").calibrate(torch.randn(9, 4), 0.99), "lower rate"),
        (lambda: SpikingLinear(1, 9, sw.LIF(v_start=2)).calibrate(torch.ones(4, 1, 1)), "higher"),
    ],
)
def test_mistakes_are_named(attempt, message):
    with pytest.raises(sw.SpikewrightError, match=message):
        attempt()


def test_whitening_lets_a_faint_ball_be_seen_beside_a_bright_wall():
    images = torch.zeros(1, 32, 1, 24, 24)
    images[..., :12, :] = 1
    for number, image in enumerate(images[0]):
        image[0, 12 + number % 12, number * 5 % 24] = 0.2
    torch.manual_seed(0)
    layer, seen = SpikingConv2d(1, 32, 6, 6), []
    layer.bias.data.zero_()
    for prepare in (len, layer.whiten):
        prepare(images)
        layer.calibrate(images.expand(4, -1, -1, -1, -1), 0.03)
        seen.append(layer(images.expand(4, -1, -1, -1, -1))[..., 2:, :].abs().sum((0, 2, 3, 4)))
    assert (seen[0].max(), seen[1].min() > 0) == (0, True)
