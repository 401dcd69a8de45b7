"""Q-learning from end to end."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from adaptive_neuron import AdaptiveLIF
from gymnasium import spaces
from support.neurons import Decaying, Graded, Own
from support.runs import outcome, wait_for
from toys import Quiz, Side, Sign, brief

import spikewright as sw
from spikewright.agents.costs import Activity
from spikewright.agents.file import pack
from spikewright.core import storage
from spikewright.nn import SpikingQNetwork, network_of
from spikewright.training import loop
from spikewright.training.experiment import assign
from spikewright.training.methods.dqn import claims
from spikewright.training.methods.dqn.learner import Learner
from spikewright.training.methods.dqn.replay import Replay
from spikewright.training.methods.dqn.trainer import QLearning
from spikewright.training.methods.gradient.rates import first_rate
from spikewright.training.resolving import Resolver


@pytest.fixture
def trainers(monkeypatch):
    """Each trainer that a run makes."""
    made, start = [], QLearning.__init__
    monkeypatch.setattr(
        QLearning, "__init__", lambda self, *a: made.append(self) or start(self, *a)
    )
    return made


@pytest.fixture
def frequent_checkpoints(monkeypatch):
    monkeypatch.setattr(loop, "_CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop, "_CHECKPOINT_PATIENCE", 0)


class Treadmill(gym.Env):
    """One state. Action 1 earns 1 and action 0 nothing, for four steps."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def __init__(self, ending):
        self.ending = ending

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.ones(1, "f4"), {"lives": 9}

    def step(self, action):
        self.steps += 1
        terminated, lives = self.ending == "terminated", 9 - self.steps
        return np.ones(1, "f4"), 8.0 * action, terminated, self.steps == 4, {"lives": lives}


@pytest.mark.parametrize(
    ("ending", "changes", "expected"),
    [
        # With gamma = 1/2, Q(1) = 8 + Q(1) / 2 and Q(0) = Q(1) / 2.
        ("truncated", {}, [8, 16]),
        ("truncated", {"double": False, "dueling": False}, [8, 16]),
        ("truncated", {"clip_rewards": True}, [1, 2]),
        ("truncated", {"life_loss_ends": True}, [0, 8]),
        ("terminated", {}, [0, 8]),
        ("truncated", {"double": True}, [8, 16]),
        # The network learns Q(0) = Q(1) / 2 - (Q(1) - Q(0)) / 2 = 0, and the agent undoes that.
        ("truncated", {"advantage_learning": 0.5}, [8, 16]),
        ("truncated", {"advantage_learning": 0.8, "averaging": 20}, [8, 16]),
    ],
)
def test_values_reach_those_worked_out_on_paper(ending, changes, expected):
    plain = {
        "gamma": 0.5,
        "n_step": 1,
        "advantage_learning": 0,
        "averaging": 1,
        "block_steps": 1200,
    }
    method = brief(update_every=2, target_every=40, learning_rate=0.01, **plain | changes)
    run = sw.train(lambda: Treadmill(ending), method, neuron="relu")
    assert sw.load(run).q_values([1.0]) == pytest.approx(expected, abs=0.1)
    assert run.score == (8 if ending == "terminated" else 32)


def test_an_early_agent_knows_the_strength_that_it_was_trained_with(trainers):
    seen, method = [], brief(advantage_learning=0.8, averaging=1, learning_starts=0, environments=4)
    sw.train(Sign, method, callback=lambda _: seen.append(trainers[0].agent().design.decoder))
    strengths = [decoder.calibration.advantage_learning for decoder in seen]
    assert strengths == pytest.approx([0.4, 0.8, 0.8, 0.8], abs=0.01)


@pytest.mark.parametrize(("double", "later"), [(False, 7), (True, 3)])
def test_double_q_learning_lets_the_online_network_choose(double, later):
    network = SpikingQNetwork((1,), 3, "relu", hidden=[1])
    settings, replay = sw.DQN(double=double, advantage_learning=0), Replay(4, (1,), "f4", 1)
    learner = Learner(settings, network, replay, torch.device("cpu"))
    # With an observation of x, each network's values are x times these.
    for each, values in ((learner.online, [1, 4, 2]), (learner.target, [5, 3, 7])):
        state = {"layers.0.weight": [[1]], "layers.0.bias": [0], "readout.bias": [0, 0, 0]}
        state["readout.weight"] = [[value] for value in values]
        each.load_state_dict({name: torch.tensor(value) for name, value in state.items()})
    one = torch.ones(1)
    learner.learn(-one[None], one[None], torch.tensor([2]), 10 * one, one / 2)
    # The estimate is 0, and beyond 1 the Huber loss is the error less a half.
    assert learner.take_totals()[0] == 10 + later / 2 - 0.5


@pytest.mark.parametrize(("double", "later"), [(False, 5), (True, 3)])
def test_no_target_counts_on_an_illegal_action(double, later):
    network, replay = SpikingQNetwork((1,), 3, "relu", hidden=[1]), Replay(4, (1,), "f4", 1, 3)
    learner = Learner(sw.DQN(double=double), network, replay, torch.device("cpu"))
    for each, values in ((learner.online, [1, 4, 6]), (learner.target, [5, 3, 7])):
        state = {"layers.0.weight": [[1]], "layers.0.bias": [0], "readout.bias": [0, 0, 0]}
        state["readout.weight"] = [[value] for value in values]
        each.load_state_dict({name: torch.tensor(value) for name, value in state.items()})
    replay.add(np.ones(1), legal=np.array([True, True, False]))
    replay.add(np.ones(1), 0, action=0, reward=10, legal=np.array([True, True, False]))
    learner.update(replay.sample(1, 1, 0.5, 1.0, np.random.default_rng(0)), 0.0, advantage=0.5)
    # The estimate is 1, which falls 3 short of the best legal one. Huber's loss takes off a half.
    assert learner.take_totals()[0] == 10 + later / 2 - 3 / 2 - 1 - 0.5


def test_a_neuron_that_needs_larger_weights_learns_just_the_same():
    small, large = (
        sw.train(Sign, brief(max_gradient_norm=0.01), neuron=Own(threshold=size))
        for size in (1, 64)
    )
    assert [each.get("loss") for each in small.metrics] == [
        each.get("loss") for each in large.metrics
    ]
    assert np.array_equal(
        *(run.agent.network.layers[0].weights / size for run, size in ((small, 1), (large, 64)))
    )


def test_a_parameter_inside_math_is_learned_and_saved():
    run = sw.train(Sign, brief(gamma=0), neuron=Decaying())
    trained = sw.load(run).network.layers[0].neuron
    assert trained.tau != 4
    assert trained.sharpness != 0.75


@pytest.mark.parametrize(
    ("neuron", "encoder"),
    [
        *(
            (name, None)
            for name in ("lif", "ternary", "asymmetric", "izhikevich", "cuba-lif", "relu")
        ),
        (AdaptiveLIF(), None),
        ("asymmetric", "bernoulli"),
        ("asymmetric", "poisson"),
    ],
)
def test_every_neuron_and_encoder_learns(neuron, encoder):
    window = 32 if encoder else 8  # A few random spikes cannot tell one number precisely.
    method = brief(steps=3000, gamma=0, learning_rate=0.003, window=window)
    run = sw.train(Sign, method, neuron=neuron, encoder=encoder)
    assert run.score >= 0.75
    assert sw.evaluate(run.path, 8, env=Sign).score == run.score


@pytest.mark.parametrize(
    ("image", "shape"),
    [
        ({"shape": (12, 12)}, (1, 12, 12)),
        ({"shape": (10, 10, 4), "dtype": bool, "peak": 1}, (4, 10, 10)),
        ({"shape": (2, 9, 14), "dtype": np.float32, "peak": 1, "axis": 2}, (2, 9, 14)),
        ({"shape": (40, 100, 3)}, (4, 40, 44)),
        ({"shape": (4, 40, 40), "axis": 2}, (4, 40, 40)),
    ],
)
def test_images_are_learned_by_default_with_dqn(image, shape):
    settings = {"steps": 1000, "window": 4, "gamma": 0, "frame_size": 44, "learning_rate": 1e-3}
    run = sw.train(lambda: Side(**image), settings | {"validation_episodes": 2, "test_episodes": 8})
    assert (run.experiment.method.name, run.agent.design.input_shape) == ("dqn", shape)
    assert run.score >= 0.9


def test_structured_observations_and_actions():
    observations = spaces.Dict(
        {"cue": spaces.Discrete(3, start=5), "far": spaces.Box(1e6, 1e6 + 9)}
    )
    actions = spaces.MultiDiscrete([3, 2], start=[-1, 7])

    def mark(shown, action):
        return 1e5 * (action[0] == shown["cue"] - 6 and action[1] == 8)

    run = sw.train(lambda: Quiz(observations, actions, mark), brief(steps=3000, gamma=0))
    assert run.score == pytest.approx(1e5)


@pytest.mark.parametrize(
    "neuron", [sw.Asymmetric(learn_threshold=True), "izhikevich", "relu", Graded(), Decaying()]
)
def test_the_agent_has_the_q_values_of_the_trained_network(trainers, neuron):
    method = brief(block_steps=1200, dueling=True, frame_stack=2, averaging=1, hidden=(40, 24))
    run, env = sw.train("CartPole-v1", method, neuron=neuron), gym.make("CartPole-v1")
    agent, seen = sw.load(run), [env.reset(seed=0)[0], *(env.step(n % 2)[0] for n in range(15))]
    scaled = (np.array(seen) - agent.scaling.center) * agent.scaling.gain
    stacks = torch.tensor(np.hstack([scaled[[0, *range(15)]], scaled]), dtype=torch.float32)
    ours, (trainer,) = np.array([agent.q_values(each) for each in seen]), trainers
    trainer.learner.online.fused = False
    expected = trainer.learner.online(stacks).detach() / trainer.reward_scale
    best = expected.amax(dim=1, keepdim=True)
    expected = best - (best - expected) * (1 - method.advantage_learning)
    np.testing.assert_allclose(ours, expected, rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(ours, network_of(agent)(stacks).detach(), rtol=1e-4, atol=1e-4)
    agent.reset(np.int64(3))
    assert [agent.act(each) for each in seen] == ours.argmax(axis=1).tolist()


def test_an_agent_acts_without_pytorch():
    run = sw.train("CartPole-v1", brief(), out="run")
    script = (
        "import sys; sys.modules['torch'] = None; import spikewright as sw;"
        "print(sw.evaluate('run', 8).score, sw.inspect('run').synapses)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.split() == [str(run.score), str(4 * 32 + 32 * 2)], result.stderr


def test_activity_counts_each_spike_and_each_synapse_that_it_crosses():
    method = brief(steps=100, convolutions=[(3, 4, 3)], hidden=(5,), window=6)
    agent = sw.train(lambda: Side(peak=1, dtype=bool), method, encoder="bernoulli").agent
    network, image = network_of(agent), Side().reset(seed=0)[0] > 0
    inputs = network.encode(torch.tensor(image)[None, None])
    first = network.layers[0](inputs)
    second = network.layers[1](first.flatten(2))
    reached = torch.nn.functional.conv2d(inputs[:, 0], torch.ones(3, 1, 4, 4), stride=3).sum()
    counts = [each.count_nonzero() for each in (inputs, first, second)]
    activity = Activity.of(agent.design, agent.network, [agent.record([image])])
    assert activity.spikes == sum(counts)
    assert activity.synaptic_operations == reached + 5 * counts[1] + 2 * counts[2]


def test_metrics_follow_every_layer():
    run = sw.train("CartPole-v1", brief(hidden=(32, 32), learning_starts=400))
    waiting, *_, last = run.metrics
    assert (waiting["epsilon"], waiting["updates"], waiting["champion_score"]) == (1, 0, None)
    assert (last["block"], last["steps"], run.steps) == (4, 1200, 1200)
    assert last["updates"] == 800 // run.experiment.method.update_every
    assert min(last["return"], last["loss"], last["gradient_norm"]) > 0
    for layer in last["layers"]:
        assert 0 < layer["negative_rate"] < 1 - layer["positive_rate"] < 1
        assert layer["threshold"] == 1
        assert layer["negative_threshold"] != 2
    assert sorted(file.name for file in run.path.glob("[!.]*")) == [
        "agent.safetensors",
        "checkpoint.safetensors",
        "experiment.toml",
        "metrics.jsonl",
        "versions.json",
    ]


@pytest.mark.parametrize(
    ("neuron", "fault"),
    [(sw.LIF(threshold=1e4), "fallen silent"), (sw.Ternary(threshold=1e-4), "saturated")],
)
def test_a_dead_layer_is_reported_once(neuron, fault):
    with pytest.warns(UserWarning, match=f"layer 1 has {fault}") as caught:
        sw.train(Sign, brief(calibrate=False), neuron=neuron)
    assert len(caught) == 1


@pytest.mark.usefixtures("frequent_checkpoints")
def test_a_failure_at_any_write_is_resumed_to_the_same_end(monkeypatch):
    method, writes, failing = brief(replay=500, frame_stack=2, block_steps=250), [], None

    def write(path, content, real=storage.write_atomically):
        writes.append(path)
        if len(writes) == failing:
            raise OSError("no space left")
        real(path, content)

    monkeypatch.setattr(storage, "write_atomically", write)
    unbroken = outcome(sw.train("CartPole-v1", method, encoder="bernoulli"))
    for failing in range(2, len(writes) + 1):
        writes.clear()
        with pytest.raises(OSError, match="no space"):
            sw.train("CartPole-v1", method, encoder="bernoulli", out=f"run{failing}")
        assert outcome(sw.resume(f"run{failing}")) == unbroken


def test_an_atari_run_that_was_killed_ends_as_an_unbroken_one(command):
    settings = "steps=600 block_steps=200 learning_starts=40 window=3 batch_size=8 update_every=8"
    settings += " environments=2 validation_episodes=1 test_episodes=1 env.max_episode_steps=150"
    train = ["train", "ALE/Breakout-v5", *(f"--set={each}" for each in settings.split())]
    assert command(*train, "--threads", 2, "--out", "unbroken").returncode == 0
    process = command.start(*train, "--threads", 1, "--out", "broken")
    wait_for(Path("broken/checkpoint.safetensors").exists, process)
    process.kill()
    process.communicate()
    result = json.loads(command("resume", "broken", "--json").stdout)
    assert 200 <= result["resumed_from"] < result["steps"]
    assert outcome("broken") == outcome("unbroken")


def interrupt_at(block):
    def callback(record):
        if record["block"] == block:
            raise KeyboardInterrupt

    return callback


@pytest.mark.usefixtures("frequent_checkpoints")
def test_a_damaged_or_missing_replay_is_named():
    with pytest.raises(KeyboardInterrupt):
        sw.train("CartPole-v1", brief(), out="run", callback=interrupt_at(3))
    file = min(Path("run/replay").iterdir())
    file.write_bytes(file.read_bytes()[:-1] + b"?")
    with pytest.raises(sw.SpikewrightError, match=f"{file.name} is damaged"):
        sw.resume("run")
    shutil.rmtree("run/replay")
    with pytest.raises(sw.SpikewrightError, match=f"cannot load .*{file.name}"):
        sw.resume("run")


@pytest.mark.usefixtures("frequent_checkpoints")
def test_an_environment_that_does_not_repeat_still_resumes():
    class Unseeded(Sign):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=int(np.random.default_rng().integers(2**31)))

    with pytest.warns(UserWarning, match="does not repeat"), pytest.raises(KeyboardInterrupt):
        sw.train(Unseeded, brief(), out="run", callback=interrupt_at(3))
    with pytest.warns(UserWarning, match="does not repeat"):
        assert sw.resume("run", env=Unseeded).steps == 1200


def test_a_run_claims_memory_only_until_it_ends_or_the_next_begins(monkeypatch, tmp_path):
    def claimed():
        return sum(use.memory for use in claims.uses())

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(KeyboardInterrupt) as _kept:
        sw.train(Sign, brief(), callback=interrupt_at(1))
    seen = [claimed()]
    sw.train(Sign, brief(), callback=lambda _: seen.append(claimed()))
    assert seen[0] == seen[1] > seen[2] > seen[3] > 0 == claimed()


def test_training_leaves_pytorch_as_it_was():
    before = torch.get_rng_state(), torch.get_num_threads()
    with torch.no_grad():
        sw.train(Sign, brief())
    assert torch.equal(torch.get_rng_state(), before[0])
    assert torch.get_num_threads() == before[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("Pendulum-v1 --method dqn", "are continuous; use --method ppo"),
        ("CartPole-v1 --method dqn --decoder linear", "use greedy"),
        ("CartPole-v1 --method dqn --set device=cuda:99", "no GPU 'cuda:99'"),
        ("CartPole-v1 --method dqn --set device=gpu", "auto, cpu or cuda"),
        ("CartPole-v1 --method dqn --encoder intervals", "use direct or bernoulli or poisson"),
        ("CartPole-v1 --method dqn --decoder voting", "use greedy"),
        ("CartPole-v1 --method dqn --set carry_state=true", "frame_stack"),
        ("CartPole-v1 --method dqn --set learning_starts=999999", "before the first update"),
        ("CartPole-v1 --method dqn --set replay=10", "set replay to"),
        ("CartPole-v1 --method dqn --set hidden=[]", "needs a convolution or a hidden layer"),
        ("CartPole-v1 --method dqn --set population=5", "add --method neat"),
        ("CartPole-v1 --set n_step=3", "add --method dqn"),
        ("CartPole-v1 --neuron relu", "only for --method dqn"),
        ("CartPole-v1 --encoder bernoulli", "use signed-pair or intervals"),
        ("CartPole-v1 --method neat --preset ternary-dqn", "is for the method dqn"),
        ("ALE/Breakot-v5", "did you mean 'ALE/Breakout-v5'"),
        ("ALE/Breakout-v5 --method neat", "use --method dqn"),
        ("ALE/Breakout-v5 --set steps=1e9 --set replay=1e9", "GB are free"),
        ("ALE/Breakout-v5 --set convolutions=[[8,90,1]]", "do not fit"),
        ("ALE/Breakout-v5 --set batch_size=60000 --set window=999", "an update needs"),
        ("ALE/Breakout-ram-v5", "env.obs_type=ram"),
        ("CartPole-v1 --method dqn --set convolutions=[[8,1,1]]", "need an image"),
        ("CarRacing-v3 --method dqn", "DiscretizeAction"),
        ("table.csv --method dqn", "is a table"),
        ("iris --method dqn", "is a table"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_no_folder(cli, arguments, message):
    status, _, errors = cli("train", *arguments.split(), "--out", "run")
    assert (status, errors.count("\n"), Path("run").exists()) == (2, 1, False)
    assert message in errors


@pytest.mark.usefixtures("frequent_checkpoints")
@pytest.mark.parametrize("neuron", ["asymmetric", "lif", "relu"])
@pytest.mark.parametrize("rate", [1e4, 1e30])
def test_a_diverging_loss_stops_the_run_and_keeps_the_checkpoint(neuron, rate):
    with pytest.raises(sw.SpikewrightError, match="diverged"):
        sw.train(
            "CartPole-v1", brief(learning_rate=rate, learning_starts=400), neuron=neuron, out="run"
        )
    assert sw.Run("run").steps == 300


@pytest.mark.parametrize(
    ("fault", "message"),
    [("raise", "jammed"), ("observation", "is NaN"), ("reward", "reward that is NaN")],
)
def test_a_faulty_environment_is_blamed(fault, message):
    made = []

    def make():  # The first one, on which the run is set up, is sound.
        made.append(Sign(fault if made else None))
        return made[-1]

    with pytest.raises(sw.SpikewrightError, match=message):
        sw.train(make, brief())


def test_a_runaway_threshold_counts_as_divergence():
    with pytest.raises(sw.SpikewrightError, match="diverged"):
        sw.train("CartPole-v1", sw.DQN(steps=400, learning_rate=30))


def test_a_block_gives_every_environment_a_step():
    run = sw.train(Sign, brief(steps=200, block_steps=3, replay=70, validate_every=100))
    assert [record["steps"] for record in run.metrics] == [*range(8, 201, 8)]


def test_a_factory_that_returns_one_environment_trains_as_with_one():
    env = Sign()
    with pytest.warns(UserWarning, match="the same one every time"):
        shared = sw.train(lambda: env, brief(steps=600))
    alone = sw.train(Sign, brief(steps=600, environments=1))
    assert [each.get("loss") for each in shared.metrics] == [e.get("loss") for e in alone.metrics]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda header, arrays: header["layers"].pop(),
        lambda header, arrays: header["layers"][0].update(neuron="lif"),
        lambda header, arrays: header["design"]["frames"].update(stack=2),
        lambda header, arrays: arrays.update({"layers.0.bias": np.zeros(33, "f4")}),
        lambda header, arrays: arrays.update({"layers.1.weights": np.zeros((2, 31), "f4")}),
        lambda header, arrays: arrays.update({"layers.0.weights": np.zeros((32, 1))}),
        lambda header, arrays: arrays.update({"scaling.gain": np.zeros(0)}),
    ],
)
def test_a_file_whose_layers_do_not_fit_reaches_no_kernel(spoil):
    header, arrays = pack(vars(sw.train(Sign, brief(steps=50)).agent))
    spoil(header, arrays)
    Path("agent").write_bytes(storage.pack("agent", header["format"], header, arrays))
    with pytest.raises(sw.SpikewrightError, match="cannot load"):
        sw.load("agent")


@pytest.mark.parametrize(("place", "message"), [(0, "cannot load"), (1, "is damaged")])
def test_a_stride_of_zero_or_of_a_dense_layer_reaches_no_kernel(place, message):
    run = sw.train(Side, brief(steps=50, convolutions=[(4, 4, 4)]))
    header, arrays = pack(vars(run.agent))
    header["layers"][place].update(stride=0)
    Path("agent").write_bytes(storage.pack("agent", header["format"], header, arrays))
    with pytest.raises(sw.SpikewrightError, match=message):
        sw.load("agent")


def test_defaults_follow_the_encoder_and_the_neuron():
    def window(**choices):
        with Resolver(Sign, 1) as resolver:
            draft = assign({"task": "sign", "from_factory": True}, {"method": "dqn"} | choices)
            return resolver.resolve(draft).experiment.method.window

    assert (window(), window(encoder="poisson"), window(encoder="poisson", window=3)) == (8, 20, 3)
    neurons = sw.LIF(), sw.Ternary(), sw.CubaLIF(), sw.Izhikevich(), sw.ReLU()
    assert list(map(first_rate, neurons)) == [0.15, 0.3, 0.15, 0.02, 0.15]


def test_a_layer_that_starts_too_busy_is_scaled_down():
    run = sw.train(Sign, brief(firing_rate=0.94, block_steps=50, learning_rate=1e-6))
    layers = [each["layers"][0] for each in run.metrics if "layers" in each]
    first, *_, last = (each["positive_rate"] + each["negative_rate"] for each in layers)
    assert last < 0.92 < first
