"""The GPU path. Without a GPU, its kernels run in Triton's interpreter and compile for an H100."""

# ruff: noqa: E402

import copy
import os
import subprocess
import sys
from types import SimpleNamespace
from typing import ClassVar

import numpy as np
import pytest

torch = pytest.importorskip("torch")
HAS_GPU = torch.cuda.is_available()
if not HAS_GPU:
    os.environ.setdefault("TRITON_INTERPRET", "1")  # Triton reads this as it is imported.
triton = pytest.importorskip("triton")

from support.h100 import compile_launches
from support.neurons import Decaying
from toys import Side, brief

import spikewright as sw
from spikewright.model.dynamics import SLOPES, Dynamics
from spikewright.nn import SpikingQNetwork, cpu, gpu, gpu_kernels, plain
from spikewright.training.methods.dqn import devices, placement
from spikewright.training.methods.dqn.learner import Learner
from spikewright.training.methods.dqn.replay import NOTHING, Replay
from spikewright.training.methods.gradient.mode import training_mode

DEVICE = torch.device("cuda" if HAS_GPU else "cpu")
SHAPE = (2, 9, 9)
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a CUDA GPU")
pytestmark = pytest.mark.filterwarnings("ignore:invalid value")  # In a block's spare lanes.


class Adaptive(sw.Neuron):
    """A user's own, with graded spikes, and a division that is 0 / 0 in a block's spare lanes."""

    name: ClassVar[str] = "adaptive-on-gpu"
    threshold: float = 0.8

    def rest(self):
        return 0.0, 1.0

    def learned(self):
        return {"threshold": ("threshold",)}

    @staticmethod
    def step(state, current, params, fire):
        v = 0.7 * state[0] + current / state[1]
        spike = fire(v, params.threshold)
        return (v - v * spike, state[1] + 0.1 * abs(v)), spike * 0.3


NEURONS = {
    "lif": sw.LIF(learn_threshold=True, v_reset=0.1),
    "ternary": sw.Ternary(learn_threshold=True),
    "asymmetric": sw.Asymmetric(learn_threshold=True, synaptic_decay=0.5),
    "cuba-lif": sw.CubaLIF(),
    "izhikevich": sw.Izhikevich(),
    "relu": sw.ReLU(),
    "own": Adaptive(),
    "math": Decaying(),
}


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(DEVICE)


def assert_close(actual, expected, tolerance):
    assert actual.shape == expected.shape
    assert (actual - expected).float().norm() <= tolerance * expected.float().norm() + 1e-12


def compare(dynamics, drive, window, tolerance=1e-4):
    """Check the kernels against autograd of the shared step, and return their spikes."""
    results = []
    for fire in (gpu.fire, plain.fire):
        given = drive.detach().requires_grad_()
        gains = [torch.tensor(0.9, device=DEVICE, requires_grad=True) for _ in dynamics.fields]
        spikes = fire(dynamics, given, dynamics.tuned(gains), window)
        errors = noise(*spikes.shape, seed=1).bfloat16().to(spikes.dtype)  # Exact in any type.
        results.append((spikes, *torch.autograd.grad(spikes, [given, *gains], errors)))
    (spikes, *gradients), (expected, *references) = results
    assert torch.equal(spikes, expected)
    for gradient, reference in zip(gradients, references, strict=True):
        assert gradient.dtype == reference.dtype
        assert_close(gradient, reference, tolerance)
    return spikes.detach()


@pytest.mark.parametrize("detach_reset", [False, True])
@pytest.mark.parametrize("surrogate", SLOPES)
@pytest.mark.parametrize("name", NEURONS)
def test_kernels_match_autograd(name, surrogate, detach_reset):
    rng = np.random.default_rng([*f"{name}{surrogate}".encode(), detach_reset])
    window, shape = int(rng.integers(4, 8)), rng.integers(3, 9, rng.integers(2, 4))
    steps = 1 if rng.random() < 0.3 else window
    drive = 1 + 3 * noise(steps, *shape, seed=int(rng.integers(2**31)))
    drive *= NEURONS[name].units.current
    spikes = compare(Dynamics(NEURONS[name], surrogate, detach_reset), drive, window, 1e-3)
    assert 0 < (spikes != 0).float().mean() < 1


@pytest.mark.parametrize("name", NEURONS)
@pytest.mark.parametrize(("level", "rate"), [(0.0, 0), (200.0, 1)])
def test_constant_drives_with_no_spikes_and_all_spikes(name, level, rate):
    level *= NEURONS[name].units.current
    spikes = compare(Dynamics(NEURONS[name]), torch.full((1, 2, 3), level, device=DEVICE), 3, 1e-3)
    assert (spikes != 0).float().mean() == rate


@pytest.mark.parametrize("shape", [(1, 1), (3, 1), (3, 2 * gpu_kernels.BLOCK + 5)])
def test_one_step_one_neuron_and_several_blocks(shape):
    compare(Dynamics(NEURONS["asymmetric"]), 2 * noise(*shape), shape[0])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", ["asymmetric", "own"])
def test_half_precision_drives_keep_float32_state(name, dtype):
    spikes = compare(Dynamics(NEURONS[name]), noise(6, 40).to(dtype), 6, 1e-2)
    assert spikes.dtype == dtype


def test_layouts():
    dynamics, channels_last = Dynamics(NEURONS["ternary"]), noise(3, 2, 4, 5, 6).movedim(-1, 2)
    assert compare(dynamics, channels_last, 3).stride() == channels_last.stride()
    compare(dynamics, noise(3, 4, 10)[..., ::2], 3)
    compare(dynamics, noise(4, 3, 5).transpose(0, 1), 3)
    compare(dynamics, noise(1, 4, 5).expand(3, 4, 5), 3)


@pytest.mark.parametrize(
    "drive", [noise(4, 3).double(), noise(4, 0), noise(2, 3)], ids=["double", "empty", "repeated"]
)
def test_what_the_kernels_do_not_cover_is_plain(drive, monkeypatch):
    monkeypatch.setattr(gpu, "_Neurons", None)
    dynamics = Dynamics(sw.LIF())
    assert torch.equal(gpu.fire(dynamics, drive, [], 4), plain.fire(dynamics, drive, [], 4))


def test_triton_is_optional(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    assert not gpu._has_triton.__wrapped__(DEVICE)


def test_drawn_spikes_follow_their_chances():
    chances = torch.tensor([-1, 0, float("nan"), 0.3, 1, 2], device=DEVICE).view(1, 3, 2, 1)
    spikes = plain.draw(chances, 4000, torch.bfloat16, torch.Generator(DEVICE).manual_seed(0))
    assert spikes.flatten(0, 1).is_contiguous(memory_format=torch.channels_last)
    rates = spikes.float().mean(dim=0).flatten().tolist()
    assert rates == [0, 0, 0, pytest.approx(0.3, abs=0.03), 1, 1]


@pytest.fixture
def as_on_gpu(monkeypatch):
    """Send CPU tensors the way that CUDA tensors go."""
    if not HAS_GPU:
        monkeypatch.setattr(gpu, "serves", lambda tensor: True)
    monkeypatch.setattr(cpu, "covers", lambda *_: False)


def small_network(encoder="direct"):
    torch.manual_seed(0)
    network = SpikingQNetwork(
        SHAPE, 3, window=3, encoder=encoder, convolutions=[(4, 3, 2), (4, 2, 1)], hidden=[8]
    )
    with torch.no_grad():
        for layer in network.layers:
            for tensor in (layer.weight, layer.bias):
                tensor.copy_((tensor * 64).round() / 16)  # Sums are then exact in any order.
    return network


@pytest.mark.usefixtures("as_on_gpu")
@pytest.mark.parametrize("autocast", [False, True])
def test_network_matches_plain(autocast, monkeypatch):
    network, frames = small_network().to(DEVICE), (noise(3, *SHAPE) > 0).byte() * 255
    drives, fire = [], gpu.fire
    monkeypatch.setattr(gpu, "fire", lambda *given: drives.append(given[1]) or fire(*given))

    def run():
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=autocast):
            values = network(frames)
        gradients = torch.autograd.grad(values.square().sum(), list(network.parameters()))
        return values, torch.cat([each.ravel() for each in gradients])

    values, gradient = run()
    assert [len(drive) for drive in drives] == [1, 3, 3]  # A constant input is convolved once.
    assert all(drive.movedim(2, -1).is_contiguous() for drive in drives)
    assert {drive.dtype for drive in drives} == {torch.bfloat16 if autocast else torch.float32}
    assert values.dtype == torch.float32
    assert min(network.firing_rates(frames)) > 0
    drives.clear()
    for unfused in ([network], network.layers):
        for module in unfused:
            module.fused = False
        expected, reference = run()
        assert_close(values, expected, 1e-5)
        assert_close(gradient, reference, 3e-2 if autocast else 5e-3)
        copy.deepcopy(network).calibrate(frames)
        assert not drives
        network.fused = True


def fill(replay, count, rng):
    for _ in range(count):
        frame = rng.integers(256, size=replay.frames.shape[1:], dtype=np.uint8)
        replay.add(frame, replay.end - 1 if replay.end % 7 else NOTHING, rng.integers(3), 1.0)


def test_device_replay_follows_the_replay_around_its_ring():
    replay, rng = Replay(10, (3,), "u1", 1), np.random.default_rng(0)
    on_device = devices.DeviceReplay(replay, DEVICE)
    for count in (1, 0, 6, 3, 4, 9, 10, 27, 1):
        fill(replay, count, rng)
        slots = np.arange(replay.first, replay.end)[:, None] % 10
        assert np.array_equal(on_device.take(slots).cpu(), replay.frames[slots])
    before = replay.frames.copy()
    replay.frames[:] = 0  # Entries never change, so none is sent twice.
    assert np.array_equal(on_device.take(slots).cpu(), before[slots])


def test_device_replay_is_made_only_where_it_fits(monkeypatch):
    replay = Replay(10, (100,), "u1", 1)
    assert devices.DeviceReplay.where_it_fits(replay, torch.device("cpu")) is None
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (1500, 10**9))
    assert devices.DeviceReplay.where_it_fits(replay, torch.device("cuda")) is None


def learner_on(device, replay, captured):
    learner = Learner(sw.DQN(), small_network("bernoulli"), replay, device)
    learner.device_replay = devices.DeviceReplay(replay, device) if captured else None
    learner.graph = devices.Graph(learner.changing(), learner.generator) if captured else None
    return learner


def train(learner, blocks, size=2):
    for block in blocks:
        rng = np.random.default_rng(block)
        learner.generator.manual_seed(block)
        learner.copy_to_target()
        with training_mode():
            for update in range(2):
                fill(learner.replay, 9, rng)
                learner.update(learner.replay.sample(size, 2, 0.9, 1.0, rng), 0.01 / (1 + update))
                learner.best_actions(learner.replay.stacks(np.array([learner.replay.end - 1])))
    return {**copy.deepcopy(learner.state()), "totals": learner.take_totals()}


@pytest.mark.parametrize(
    "device",
    [
        "cpu",
        pytest.param("cuda", marks=needs_gpu),
        pytest.param(
            "cuda:1", marks=pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs 2 GPUs")
        ),
    ],
)
def test_device_replay_and_graph_change_no_result(device, monkeypatch):
    def pretend(work, generator, device):
        work()
        return work

    if device == "cpu":
        monkeypatch.setattr(devices, "capture", pretend)
        monkeypatch.setattr(cpu, "covers", lambda *_: False)
        monkeypatch.setattr(cpu, "draw", draw_plainly)
    eager, captured, resumed = (
        learner_on(torch.device(device), Replay(16, (1, 9, 9), "u1", 2), each)
        for each in (False, True, True)
    )
    state = train(eager, [0, 1])
    np.testing.assert_equal(train(captured, [0, 1]), state)
    assert state["updates"] == 4
    assert not np.array_equal(state["online"], state["target"])

    train(resumed, [5, 6])  # Other frames under the same numbers.
    replay = eager.replay
    resumed.replay.write(replay.first, replay.read(replay.first, replay.end))
    resumed.restore(state)
    np.testing.assert_equal(train(resumed, [2], size=3), train(eager, [2], size=3))


def draw_plainly(encoder, levels, window, seeds):
    return plain.draw(levels, window, levels.dtype, torch.Generator().manual_seed(int(seeds[0])))


@pytest.mark.usefixtures("as_on_gpu")
def test_an_update_reads_no_tensor_on_the_host():
    """A capture fails at anything that does."""
    learner = Learner(sw.DQN(), small_network(), Replay(16, SHAPE, "u1", 1), DEVICE)
    frames, ones = (noise(2, *SHAPE) > 0).byte() * 255, torch.ones(2, device=DEVICE)

    class Watch(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            assert torch.Tag.data_dependent_output not in operation.tags, operation
            assert torch.Tag.dynamic_output_shape not in operation.tags, operation
            return operation(*args, **(kwargs or {}))

    with Watch():
        learner.learn(frames, frames, ones.long(), ones, ones)
    assert all(0 < total < np.inf for total in learner.take_totals())


@needs_gpu
def test_kernels_and_graph_are_the_default_on_a_gpu():
    learner = Learner(sw.DQN(), small_network(), Replay(16, SHAPE, "u1", 1), DEVICE)
    assert learner.device_replay
    assert learner.graph
    assert gpu.serves(noise(1)) == (torch.cuda.get_device_capability()[0] >= 8)


def precisions():
    backends = torch.backends
    return backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul


@pytest.fixture
def lower_precision():
    before = [each.fp32_precision for each in precisions()]
    for operation, lower in zip(precisions(), ("tf32", "tf32", "bf16"), strict=True):
        operation.fp32_precision = lower
    yield
    for operation, precision in zip(precisions(), before, strict=True):
        operation.fp32_precision = precision


@pytest.mark.usefixtures("as_on_gpu", "lower_precision")
def test_training_is_in_true_float32_whatever_was_set(monkeypatch):
    seen, fire = set(), gpu.fire

    def note(dynamics, drive, *rest):
        seen.add((drive.dtype, *(each.fp32_precision for each in precisions())))
        return fire(dynamics, drive, *rest)

    monkeypatch.setattr(gpu, "fire", note)
    method = brief(steps=32, learning_starts=16, batch_size=2, window=2, convolutions=[(2, 4, 4)])
    with torch.autocast(DEVICE.type, torch.bfloat16):
        sw.train(Side, method)
    assert seen == {(torch.float32, "ieee", "ieee", "ieee")}
    assert [each.fp32_precision for each in precisions()] == ["tf32", "tf32", "bf16"]


@pytest.mark.usefixtures("lower_precision")
def test_a_convolution_on_a_gpu_is_not_rounded_outside_training_either(monkeypatch):
    seen, convolve, cudnn = [], torch.nn.functional.conv2d, torch.backends.cudnn.conv
    monkeypatch.setattr(gpu, "rounds", lambda tensor: True)
    monkeypatch.setattr(
        torch.nn.functional, "conv2d", lambda *a: seen.append(cudnn.fp32_precision) or convolve(*a)
    )
    small_network().layers[0].drive(torch.zeros(1, 1, *SHAPE))
    assert (seen, cudnn.fp32_precision) == (["ieee"], "tf32")


@pytest.fixture
def three_gpus(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)


def design_for(neuron):
    return SimpleNamespace(neuron=neuron, window=4, observations=SimpleNamespace(picture=True))


@pytest.mark.skipif(HAS_GPU, reason="needs a GPU that does not work")
@pytest.mark.usefixtures("three_gpus")
def test_a_gpu_without_kernels_leaves_the_run_to_the_cpu():
    with pytest.warns(UserWarning, match="training on the CPU, since the GPU failed"):
        assert sw.train(Side, brief(steps=50)).steps == 50
    with pytest.raises(sw.SpikewrightError, match=r"failed its check .*; set device=cpu"):
        sw.train(Side, brief(steps=50, device="cuda"))


@pytest.mark.usefixtures("as_on_gpu")
@pytest.mark.parametrize("name", ["asymmetric", "izhikevich", "cuba-lif"])
@pytest.mark.parametrize(
    ("spoil", "fault"),
    [
        (lambda spikes: spikes, None),
        (lambda spikes: spikes.roll(1, -1), "its Q-values are not the CPU's"),
        (lambda spikes: spikes.detach() + 0 * spikes, "its gradients are not the CPU's"),
        (lambda spikes: spikes * float("nan"), "its Q-values are not the CPU's"),
    ],
)
def test_the_check_tells_right_kernels_from_wrong(name, spoil, fault, monkeypatch):
    monkeypatch.setattr(gpu, "fire", lambda *given, fire=gpu.fire: spoil(fire(*given)))
    assert placement._fault(sw.DQN(), design_for(NEURONS[name]), DEVICE) == fault


@pytest.mark.usefixtures("three_gpus")
def test_runs_spread_over_the_gpus_that_work(monkeypatch):
    def place(device="auto"):
        return placement.choose_device(sw.DQN(device=device), design_for(None))

    monkeypatch.setattr(placement, "_fault", lambda *_: None)
    runs = [place(each) for each in ("cuda:1", "auto", "cuda", "auto")]
    assert [device.index for device, _ in runs] == [1, 0, 2, 0]
    del runs[2]
    assert place()[0].index == 2
    monkeypatch.setattr(placement, "_fault", lambda *given: given[2].index == 2)
    assert place()[0].index == 1
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,1,0")
    assert place()[0].index == 0


def compile_for_h100():
    """Take each launch as far as a binary, through the same steps as on a GPU."""
    binaries = compile_launches()
    for name, surrogate, dtype, shape in [
        ("asymmetric", "atan", torch.bfloat16, (20, 64)),
        ("izhikevich", "sigmoid", torch.float16, (1, 7)),
        ("cuba-lif", "straight-through", torch.float32, (20, 1)),
        ("relu", "atan", torch.bfloat16, (1, 64)),
        ("own", "atan", torch.float32, (20, 64)),
    ]:
        dynamics, drive = Dynamics(NEURONS[name], surrogate), torch.zeros(shape, dtype=dtype)
        learned, window = [torch.ones(())] * len(dynamics.learned), 1 if name == "relu" else 20
        gpu.fire(dynamics, drive.requires_grad_(), learned, window).sum().backward()
    gpu.fire(dynamics, drive.detach(), learned, window)
    assert len(binaries) == 11
    for binary in binaries:
        assert binary.asm["cubin"]
        assert ".target sm_90" in binary.asm["ptx"]
        assert "f64" not in binary.asm["ptx"]
    assert "fma." not in binaries[0].asm["ptx"]
    # Apart, since CUDA's own sine and cosine reduce a huge angle in float64.
    gpu.fire(Dynamics(NEURONS["math"]), drive, [torch.ones(())] * 2, window).sum().backward()
    assert [bool(binary.asm["cubin"]) for binary in binaries[11:]] == [True, True]


def test_kernels_compile_for_sm_90(tmp_path):
    changes = {
        "TRITON_INTERPRET": "0",
        "TRITON_CACHE_DIR": str(tmp_path),
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    script = "import test_gpu; test_gpu.compile_for_h100()"
    subprocess.run([sys.executable, "-c", script], env=os.environ | changes, check=True)
