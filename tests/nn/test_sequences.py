"""The modules over sequences: the CPU and Triton kernels against autograd of the plain step."""

import copy
import io
import math
import os
import pickle
import subprocess
import sys
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest
from support.h100 import compile_launches

torch = pytest.importorskip("torch")
HAS_GPU = torch.cuda.is_available()
if not HAS_GPU:
    os.environ.setdefault("TRITON_INTERPRET", "1")  # Triton reads this as it is imported.

from torch.nn.utils.rnn import pack_sequence, unpack_sequence  # noqa: E402

import spikewright as sw  # noqa: E402
from spikewright.nn import (  # noqa: E402
    LeakyReadout,
    SpikingConv2d,
    SpikingLinear,
    SpikingNeurons,
    SpikingRNN,
    SpikingSequential,
    gpu,
    network_of,
    plain,
)


class Elaborate(sw.Neuron):
    """It calls every function, on the state and on parameters."""

    name: ClassVar[str] = "elaborate"
    tau: float = 5.0
    sharpness: float = 0.4
    pause: float = 2.0

    def rest(self):
        return 0.1, 0.0

    @staticmethod
    def step(state, current, params, fire):
        v, wait = state
        rise = 0.1 * sw.exp(min((v - 1) / params.sharpness, 1.0)) - 0.01 * v**2
        v = math.exp(-1 / params.tau) * v + rise + 2 * np.tanh(current)
        v = sw.where((wait > 0) | (v < -50), 0.0, sw.max(-1.5, v))
        spike = fire(v, 1.0)
        return (v - v * spike, sw.where(spike, params.pause, max(wait - 1, 0))), spike


def fast_sigmoid(distance):
    return 1 / (1 + 5 * abs(distance)) ** 2


MODULES = {
    "adaptive": lambda: SpikingRNN(5, 40, 2),
    "detached": lambda: SpikingRNN(
        5, 7, bias=False, neuron=sw.Adaptive(reset="subtract"), detach_reset=True
    ),
    "asymmetric": lambda: SpikingRNN(
        5, 33, neuron=sw.Asymmetric(synaptic_decay=0.5), learn=["synaptic_decay"]
    ),
    "izhikevich": lambda: SpikingRNN(5, 9, neuron="izhikevich", learn=["c", "a"], recurrent=False),
    "relu": lambda: SpikingRNN(5, 9, neuron="relu"),
    "own": lambda: SpikingRNN(
        5, 9, neuron=Elaborate(), learn=["tau", "sharpness"], surrogate=fast_sigmoid
    ),
    "readout": lambda: LeakyReadout(5, 3, decay=[0.1, 0.5, 0.99]),
    "linear": lambda: SpikingLinear(5, 9, "ternary", bias=False, learn=["threshold"]),
    "neurons": lambda: SpikingNeurons(5, learn=["beta"], per_neuron={"v_reset": torch.rand(5)}),
    "bare": lambda: SpikingNeurons(),
}
each_module = pytest.mark.parametrize("name", MODULES)


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def make(name):
    torch.manual_seed(0)
    return MODULES[name]()


def results(module, inputs, state, fused=True):
    """What it gives, and the gradient of all that in all that it takes."""
    module.fused = fused
    leaves = [each.clone().requires_grad_() for each in (inputs, state)]
    outputs = module(*leaves, potentials=True)
    loss = sum((e * noise(*e.shape, seed=n).to(e)).sum() for n, e in enumerate(outputs))
    return *outputs, *torch.autograd.grad(loss, [*leaves, *module.parameters()])


def assert_close(actual, expected, tolerance=2e-4):
    assert sum(not each.any() for each in expected) <= 1  # A `relu` has no potential.
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours.shape == theirs.shape
        assert (ours - theirs).norm() <= tolerance * theirs.norm()


def compare(module, inputs, monkeypatch):
    module.fused = False
    state = module(inputs.flip(0), None)[1].detach()
    expected = results(module, inputs, state, fused=False)
    monkeypatch.delattr(plain, "run")  # So that the kernels cannot be passed over.
    assert_close(results(module, inputs, state), expected, 1e-3)


@each_module
def test_cpu_kernels_match_autograd(name, monkeypatch):
    steps = 15 if name == "izhikevich" else 140  # Two pieces, where rounding allows.
    compare(make(name), noise(steps, 11, 5), monkeypatch)


@each_module
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # In a block's spare lanes.
def test_triton_kernels_match_autograd(name, monkeypatch):
    pytest.importorskip("triton")
    device = "cuda" if HAS_GPU else "cpu"
    monkeypatch.setattr(gpu, "takes", lambda _: True)
    monkeypatch.setattr(gpu, "_has_triton", lambda _: True)
    compare(make(name).to(device), 2 * noise(7, 2, 5).to(device), monkeypatch)


def compile_for_h100():
    """Take each launch as far as a binary, through the same steps as on a GPU."""
    binaries = compile_launches()
    gpu.takes = gpu._has_triton = lambda _: True
    for name, steps in [("asymmetric", 1), ("own", 9), ("readout", 9), ("bare", 9)]:
        spikes, _, potentials = make(name)(noise(steps, 2, 5).requires_grad_(), potentials=True)
        (spikes + potentials).sum().backward()
    with torch.no_grad():
        SpikingRNN(5, 256)(noise(9, 2, 5))
    layer = SpikingLinear(5, 3)
    gpu.fire(layer.dynamics, layer.drive(noise(1, 2, 5)), layer._learned(), 4).sum().backward()
    assert len(binaries) == 11
    for binary in binaries:
        assert binary.asm["cubin"]
        assert ".target sm_90" in binary.asm["ptx"]
        assert "f64" not in binary.asm["ptx"]


def test_triton_kernels_compile_for_sm_90(tmp_path):
    pytest.importorskip("triton")
    changes = {
        "TRITON_INTERPRET": "0",
        "TRITON_CACHE_DIR": str(tmp_path),
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), *sys.path]),
    }
    script = "import test_sequences; test_sequences.compile_for_h100()"
    subprocess.run([sys.executable, "-c", script], env=os.environ | changes, check=True)


@each_module
def test_two_halves_equal_the_whole(name):
    module, inputs = make(name), noise(30, 3, 5)
    whole, last = module(inputs, None)
    first, state = module(inputs[:13], None)
    second, state = module(inputs[13:], state)
    assert whole.any()
    assert torch.equal(torch.cat([first, second]), whole)
    assert torch.equal(state, last)


@pytest.mark.parametrize("learn", [(), ("beta",)])
def test_a_convolution_with_state(learn, monkeypatch):
    torch.manual_seed(0)
    layer, images = SpikingConv2d(2, 3, 3, neuron="lif", learn=learn), 2 * noise(6, 2, 2, 7, 8)
    spikes, state = layer(images, state=None)
    assert state.shape == (2, 1, 3, 5, 6)
    assert torch.equal(spikes, layer(images))
    compare(layer, images, monkeypatch)


def test_a_convolution_keeps_each_filters_values_in_the_engine():
    torch.manual_seed(0)
    layer = SpikingConv2d(2, 3, 3, neuron="lif", per_neuron={"threshold": [0.2, 1.0, 3.0]})
    images = noise(6, 1, 2, 7, 8)
    spikes = sw.Network([layer.export((2, 7, 8))]).simulate(images[:, 0].numpy())
    np.testing.assert_array_equal(spikes, layer(images)[:, 0].detach())
    assert spikes[:, 0].mean() > spikes[:, 1].mean() > spikes[:, 2].mean()


def test_an_own_surrogate_over_a_window_from_rest():
    layer = SpikingLinear(1, 1, "lif", surrogate=fast_sigmoid, bias=False)
    layer.weight.data.fill_(0.6)
    layer(torch.ones(1, 1, 1)).sum().backward()
    assert layer.weight.grad.item() == pytest.approx(1 / 9)
    with pytest.raises(sw.SpikewrightError, match="cannot run the surrogate"):
        SpikingLinear(1, 1, surrogate=lambda distance: 1.0 if distance else 0.0)


def test_it_is_called_as_a_gru_is():
    rnn, inputs = make("adaptive"), noise(20, 4, 5)
    spikes, state = rnn(inputs)
    assert (spikes.shape, state.shape) == ((20, 4, 40), (2, 4, 3, 40))
    alone, own = rnn(inputs[:, 1], state[:, 2])
    assert torch.equal(alone, rnn(inputs[:, 1:2], state[:, 2:3])[0][:, 0])
    assert own.shape == (2, 3, 40)
    rnn.batch_first = True
    assert torch.equal(rnn(inputs.transpose(0, 1))[0].transpose(0, 1), spikes)
    rnn.batch_first, rnn.dropout = False, 0.5
    assert not torch.equal(rnn(inputs)[0], spikes)
    assert torch.equal(rnn.eval()(inputs)[0], spikes)
    assert rnn(inputs[:, :0])[0].shape == (20, 0, 40)
    assert rnn.double()(inputs.double())[0].dtype == torch.float64


def test_packed_sequences_each_end_at_their_own_length():
    rnn, given = make("adaptive"), [noise(steps, 5, seed=steps) for steps in (4, 19, 1, 19, 8)]
    start = rnn(noise(9, 5, 5))[1]
    packed, state = rnn(pack_sequence(given, enforce_sorted=False), start)
    for row, spikes in enumerate(unpack_sequence(packed)):
        alone, last = rnn(given[row], start[:, row])
        assert torch.equal(spikes, alone)
        assert torch.equal(state[:, row], last)


def test_a_constant_input_equals_its_copies():
    rnn, inputs = make("adaptive"), noise(70, 5).expand(6, -1, -1)
    found = [
        torch.autograd.grad(rnn(each)[0].sum(), list(rnn.parameters()))
        for each in (inputs, inputs.contiguous())
    ]
    assert_close(*found, 1e-5)


def test_results_do_not_depend_on_threads():
    rnn, inputs, before, found = make("adaptive"), noise(200, 43, 5), torch.get_num_threads(), []
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            found.append(results(rnn, inputs, rnn(inputs)[1].detach()))
    finally:
        torch.set_num_threads(before)
    assert all(map(torch.equal, *found))


def test_what_is_kept_for_backward_grows_linearly():
    def kept(steps):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda e: sizes.append(e.numel()), id):
            SpikingRNN(5, 64)(noise(steps, 4, 5))
        return sum(sizes)

    assert 1000 * 4 * 64 < kept(1000) < min(10 * kept(100), 1.3 * 1000 * 4 * 64)


def model():
    torch.manual_seed(0)
    layers = SpikingRNN(5, 40), SpikingLinear(40, 9, sw.LIF(threshold=0.2)), LeakyReadout(9, 3)
    return SpikingSequential(*layers)


def with_gradients(run, parameters, inputs):
    outputs = run(inputs)
    return outputs, *torch.autograd.grad(outputs.square().sum(), list(parameters))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
def test_a_trace_serves_any_length():
    ours, file, inputs = model(), io.BytesIO(), noise(300, 3, 5)
    torch.jit.save(traced := torch.jit.trace(ours, noise(4, 2, 5)), file)
    expected = with_gradients(ours, ours.parameters(), inputs)
    assert_close(with_gradients(traced, ours.parameters(), inputs), expected)
    assert torch.equal(torch.jit.load(io.BytesIO(file.getvalue()))(inputs), expected[0])


def test_it_compiles_whole_and_is_not_unrolled():
    ours, sizes = model(), []

    def backend(graph, inputs):
        sizes.append(len(graph.graph.nodes))
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    compiled = torch.compile(ours, fullgraph=True, backend=backend)
    for inputs in (noise(1000, 3, 5), noise(17, 3, 5), noise(300, 3, 5)):
        found = [with_gradients(run, ours.parameters(), inputs) for run in (compiled, ours)]
        assert_close(*found)
    assert len(sizes) <= 2
    assert max(sizes) < 400


@pytest.mark.parametrize("neuron", ["adaptive", "izhikevich", "asymmetric"])
def test_the_engine_and_the_way_back_give_the_same(neuron):
    torch.manual_seed(0)
    rnn, readout, inputs = SpikingRNN(5, 40, 2, neuron=neuron), LeakyReadout(40, 3), noise(90, 2, 5)
    for parameter in (*rnn.parameters(), *readout.parameters()):
        parameter.data += 0.05 * noise(*parameter.shape)
    expected = readout(rnn(inputs)[0]).detach()
    network = sw.Network([*rnn.export(), readout.export()])
    np.testing.assert_array_equal(network.simulate(inputs[:, 1].numpy()), expected[:, 1])
    first, state = (loaded := network_of(network))(inputs[:50], None)
    assert torch.equal(torch.cat([first, loaded(inputs[50:], state)[0]]), expected)


def test_copies_give_the_same():
    rnn, other, inputs = make("adaptive"), SpikingRNN(5, 40, 2), noise(20, 2, 5)
    other.load_state_dict(rnn.state_dict())
    for twin in (other, copy.deepcopy(rnn), pickle.loads(pickle.dumps(rnn))):
        assert torch.equal(twin(inputs)[0], rnn(inputs)[0])


@pytest.mark.parametrize("shift", [-1e4, 1e4])
def test_learned_values_stay_within_their_bounds(shift):
    fields = ["beta", "threshold", "jump", "synaptic_decay"]
    layer = SpikingLinear(2, 3, sw.Adaptive(synaptic_decay=0.5), learn=fields)
    for field in fields:
        getattr(layer, f"shift_{field}").data.fill_(shift)
    for field, values in layer.export().per_neuron.items():
        assert values[0] != pytest.approx(getattr(layer.dynamics.neuron, field), abs=0.04)
        sw.Adaptive(**{field: float(values[0])})


@pytest.mark.parametrize(
    "neuron", ["adaptive", "lif", "ternary", "asymmetric", "cuba-lif", "izhikevich", "relu"]
)
def test_every_neuron_learns_with_plain_adam(neuron):
    """Which of two channels was high first can only be told from memory."""
    torch.manual_seed(0)
    labels, inputs = torch.arange(64) % 2, 0.5 * noise(30, 64, 2)
    inputs[:10, torch.arange(64), labels] += 2
    inputs[10:20, torch.arange(64), 1 - labels] += 2
    # The upswing of Izhikevich's potential amplifies gradients, and in a loop it learns by luck.
    rnn = SpikingRNN(2, 32, neuron=neuron, recurrent=neuron != "izhikevich")
    ours = SpikingSequential(rnn, LeakyReadout(32, 2, decay=0.7))
    optimizer = torch.optim.Adam(ours.parameters(), 0.01)
    for _ in range(150):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(outputs := ours(inputs)[-1], labels).backward()
        optimizer.step()
    assert (outputs.argmax(1) == labels).float().mean() > 0.95


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: SpikingRNN(5, 8, "lif"), "neuron=NAME"),
        (lambda: SpikingRNN(5, 0), "1 or more"),
        (lambda: SpikingRNN(5, 8, learn=["tau"]), "unknown neuron parameter"),
        (lambda: SpikingRNN(5, 8, learn=["synaptic_decay"]), "no synaptic current"),
        (lambda: SpikingRNN(5, 8, per_neuron={"beta": [0.5] * 7}), r"shape \[8\]"),
        (lambda: LeakyReadout(5, 8, decay=1.5), "from 0 to 1"),
        (lambda: SpikingRNN(5, 8)(noise(3, 2, 4)), r"\[step, batch, 5\]"),
        (lambda: SpikingRNN(5, 8)(noise(0, 2, 5)), "a step or more"),
        (lambda: SpikingRNN(5, 8)(noise(3, 2, 5), noise(1, 2, 8)), r"\[1, 2, 3, 8\]"),
        (lambda: SpikingLinear(5, 8)(noise(3, 2, 5), noise(3, 1, 8)), r"\[2, 1, 8\]"),
        (lambda: LeakyReadout(8, 2)(SpikingRNN(5, 8)(noise(3, 2, 5))), "only the spikes"),
        (lambda: SpikingNeurons(4)(noise(3, 2, 5)), "these neurons take"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(sw.SpikewrightError, match=message):
        mistake()


def test_a_readout_cannot_take_the_batch_for_time():
    model = SpikingSequential(SpikingRNN(3, 8, batch_first=True), LeakyReadout(8, 2))
    with pytest.raises(sw.SpikewrightError, match="differ in batch_first"):
        model(torch.zeros(4, 5, 3))
