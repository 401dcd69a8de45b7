"""Users' own models, exported to C and to NIR, against what those models give."""

from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from support import chips
from torch import nn

import spikewright as sw
from spikewright.nn import (
    LeakyReadout,
    SpikingConv2d,
    SpikingLinear,
    SpikingNeurons,
    SpikingQNetwork,
    SpikingRNN,
    SpikingSequential,
)

STEPS = 20


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Model(nn.Module):
    """Some modules, and a function that calls them."""

    def __init__(self, forward, **modules):
        super().__init__()
        self.function = forward
        for name, module in modules.items():
            self.add_module(name, module)

    def forward(self, x):
        return self.function(self, x)


def in_c(observations):
    given = "\n".join(" ".join(map(str, each.flatten().tolist())) for each in observations)
    printed = chips.run(chips.on_host("c", "main"), given=given)
    return np.array([line.split() for line in printed.splitlines()], float)


def trained_norm(kind, size):
    norm = kind(size)
    norm.running_mean.uniform_(-0.2, 0.2)
    norm.running_var.uniform_(0.05, 0.2)
    norm.weight.data.uniform_(0.5, 1.5)
    norm.bias.data.uniform_(0, 0.3)
    return norm


def test_a_sequential_of_different_neurons_goes_to_c_and_keeps_its_mode():
    model = SpikingSequential(
        nn.Linear(5, 12),
        nn.Dropout(0.5),
        SpikingNeurons(12, "ternary", learn=["beta"]),
        SpikingRNN(12, 16, num_layers=2),
        LeakyReadout(16, 3),
    )
    inputs = 2 * torch.randn(STEPS, 4, 5)
    sw.export(model, "c", example=inputs)
    assert all(module.training for module in model.modules())
    assert_allclose(in_c(inputs[:, 2]), model.eval()(inputs)[:, 2].detach(), atol=1e-5)
    assert sw.export(model, "c", example=inputs, integer=True).summary()["score"] > 0.98


def test_convolutions_with_batch_norm_over_a_held_image_go_to_c():
    def forward(self, images):
        currents = self.norm(self.first(images))
        spikes = self.second(self.neurons(currents.expand(STEPS, *currents.shape)))
        pooled = self.pool(spikes.flatten(0, 1)).unflatten(0, (STEPS, -1))
        return self.head(pooled.flatten(2).sum(0))

    model = Model(
        forward,
        first=nn.Conv2d(1, 4, 3, padding="same"),
        norm=trained_norm(nn.BatchNorm2d, 4),
        neurons=SpikingNeurons((4, 1, 1), per_neuron={"beta": torch.rand(4, 1, 1)}),
        second=SpikingConv2d(4, 3, 3, 2, 1, "lif"),
        pool=nn.AvgPool2d(2),
        head=nn.Linear(12, 5),
    ).eval()
    images = torch.randn(6, 1, 8, 8)
    sw.export(model, "c", example=images)
    assert_allclose(in_c(images), model(images).detach(), atol=1e-4)
    sw.export(model, "c", example=images, output="class")
    assert_array_equal(in_c(images)[:, 0], model(images).argmax(1))


def test_a_batch_first_model_that_answers_at_the_end_goes_to_c():
    def forward(self, x):
        spikes, _ = self.rnn(self.norm(x).transpose(1, 2))
        return {"logits": self.head(spikes)[:, -1]}

    model = Model(
        forward,
        norm=trained_norm(nn.BatchNorm1d, 3),
        rnn=SpikingRNN(3, 16, batch_first=True),
        head=LeakyReadout(16, 2, batch_first=True),
    ).eval()
    recordings = torch.randn(STEPS, 3, STEPS)  # Only the numbers can tell its axes apart.
    sw.export(model, "c", example=recordings)
    assert_allclose(in_c(recordings[1].T)[-1], model(recordings)["logits"][1].detach(), atol=1e-5)


def test_a_loop_over_the_steps_goes_to_nir_and_back():
    def forward(self, x):
        state, spikes = None, []
        for step in x.split(1):
            sent, state = self.neurons(self.weights(step), state)
            spikes.append(sent)
        return torch.cat(spikes)

    model = Model(forward, weights=nn.Linear(4, 6), neurons=SpikingNeurons())
    inputs = 2 * torch.randn(STEPS, 2, 4)
    sw.export(model, "graph.nir", "nir", example=inputs.numpy())
    for options in ({}, {"written_by": "nir"}):  # The agent's copy, and then the nodes.
        agent = sw.load("graph.nir", **options)
        assert_array_equal(agent.network.simulate(inputs[:, 0]), model(inputs)[:, 0].detach())


@pytest.mark.parametrize("shape", [(4,), (2, 10, 10)])
def test_a_q_network_gives_its_best_action(shape):
    model = SpikingQNetwork(shape, 4, "lif", window=6, encoder="direct", hidden=[24], dueling=True)
    given = torch.randn(30, 4) if len(shape) == 1 else torch.randint(256, (30, *shape)).byte()
    model.calibrate(given, 0.2)
    sw.export(model, "c", example=given)
    assert_array_equal(in_c(given)[:, 0], model(given).argmax(1))
    assert ("is an image" in Path("c/agent.h").read_text()) == (len(shape) == 3)


def chain(forward, **modules):
    first, second = SpikingLinear(4, 4, "lif"), SpikingLinear(4, 4, "lif")
    second.weight.data *= 4
    return Model(forward, first=first, second=second, **modules)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: chain(lambda m, x: m.first(m.act(x)), act=nn.ReLU()), r"'act' \(ReLU\)"),
        (lambda: chain(lambda m, x: m.first(x.tanh())), "on the way to 'first'"),
        (lambda: chain(lambda m, x: m.first(x.clamp(-99, 99))), "on the way to 'first'"),
        (lambda: chain(lambda m, x: m.second(m.first(x) + x)), "on the way to 'second'"),
        (lambda: chain(lambda m, x: m.first(x).mean(0).softmax(1)), "after 'first'"),
        (lambda: chain(lambda m, x: m.first(x[::2])), "before 'first'"),
        (lambda: SpikingLinear(5, 4), r"cannot run on the example of shape \[20, 3, 4\]"),
        (lambda: nn.Linear(4, 4), "no spiking layer"),
        (lambda: [SpikingLinear(4, 4)], "cannot export a list"),
    ],
)
def test_what_cannot_be_exported_is_named(build, cause):
    with pytest.raises(sw.SpikewrightError, match=cause):
        sw.export(build(), "c", example=3 * torch.randn(STEPS, 3, 4))
    assert not Path("c").exists()


def test_a_model_needs_an_example_that_makes_it_fire():
    model = SpikingLinear(4, 4, bias=False)
    with pytest.raises(sw.SpikewrightError, match="needs example="):
        sw.export(model, "c")
    with pytest.warns(UserWarning, match="never fires"):
        sw.export(model, "c", example=torch.zeros(STEPS, 1, 4))


def test_raw_counts_beside_small_inputs_reach_the_c_unclipped():
    sizes = torch.tensor([20_000.0, 3e6, 1.0])
    model = SpikingSequential(nn.Linear(3, 16), SpikingNeurons(16), LeakyReadout(16, 2))
    next(model.parameters()).data *= 3 / sizes
    inputs = sizes * torch.randn(STEPS, 4, 3)
    sw.export(model, "c", example=inputs)
    assert_allclose(in_c(inputs[:, 0]), model(inputs)[:, 0].detach(), atol=1e-5)
    assert sw.export(model, "c", example=inputs, integer=True).summary()["score"] > 0.98


def test_a_convolution_takes_raw_counts_too():
    layer = SpikingConv2d(1, 2, 3)
    layer.weight.data /= 10_000
    model = Model(lambda m, x: m.layer(x), layer=layer)
    inputs = 30_000 * torch.randn(STEPS, 1, 1, 4, 4)
    sw.export(model, "c", example=inputs)
    assert_array_equal(in_c(inputs[:, 0]), model(inputs).detach().flatten(1))
