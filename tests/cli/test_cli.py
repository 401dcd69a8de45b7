import json
import shutil
import subprocess
import sys
from pathlib import Path

import adaptive_neuron
import pytest

import spikewright as sw

SMALL = ["--set", "population=16", "--set", "generations=2", "--set", "validation-episodes=4"]


def test_each_command_prints_one_json_object(cli):
    def figures(*arguments):
        status, output, _ = cli(*arguments, "--json")
        assert status == 0
        return json.loads(output)

    trained = figures(
        "train", "toys:Sign-v0", *SMALL, "--set", "env.chatty=true", "--seed", 4, "--out", "run"
    )
    assert trained["steps"] == 10 * trained["episodes"] > 0 < trained["seconds"]
    assert figures("evaluate", trained["agent"], "--seed", 4)["score"] == trained["score"]
    assert figures("resume", "run") == trained | {"resumed_from": trained["steps"]}
    inspected, network = figures("inspect", "run"), sw.load("run").network
    assert (inspected["neurons"], inspected["synapses"]) == (network.neurons, network.synapses)
    assert inspected["synaptic_operations"] > 0
    assert cli("inspect", "run")[1].splitlines()[1].split() == ["neuron", "izhikevich"]


def test_set_reaches_every_part(cli):
    settings = [
        "neuron.regime=fast",
        "encoder.count=4",
        "encoder.scaling=none",
        "target_score=None",
        "decoder.group=2",
        "carry_state=True",
        "weight_range=[-1,2]",
        "survival=.5",
        "env.max_episode_steps=9",
    ]
    options = [word for setting in settings for word in ("--set", setting)]
    cli("train", "CartPole", "--encoder", "Intervals", *SMALL, *options, "--out", "run")
    experiment = sw.Run("run").experiment
    assert (experiment.neuron.a, experiment.env) == (0.1, {"max_episode_steps": 9})
    assert (experiment.method.weight_range, experiment.method.survival) == ((-1, 2), 0.5)
    design = sw.load("run").design
    assert (design.inputs, design.outputs, design.carry_state) == (16, 4, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("train CartPol-v1", "did you mean 'CartPole-v1'"),
        ("train LunarLander-v2", "did you mean 'LunarLander-v3'"),
        ("train nowhere:Env-v0", "cannot import 'nowhere'"),
        ("train missing.toml", "cannot read the experiment"),
        ("train CartPole-v1 --neuron izhikevitch", "did you mean 'izhikevich'"),
        ("train CartPole-v1 --preset neuron_coding", "did you mean 'neuron-coding'"),
        ("train CartPole-v1 --method nest", "did you mean 'neat'"),
        ("train CartPole-v1 --set populaton=9", "did you mean 'population'"),
        ("train CartPole-v1 --set population=0", "'population' cannot be 0"),
        ("train CartPole-v1 --set population=many", "'population' cannot be 'many'"),
        ("train CartPole-v1 --set survival=nan", "'survival'"),
        ("train CartPole-v1 --set weight_range=[2,1]", "low, high"),
        ("train CartPole-v1 --set population", "KEY=VALUE"),
        ("train CartPole-v1 --set nueron.d=2", "did you mean 'neuron'"),
        ("train CartPole-v1 --set neuron.tau=2", "unknown Izhikevich setting 'tau'"),
        ("train CartPole-v1 --set env.wind=2", "wind"),
        ("train CartPole-v1 --set encoder.scaling=bounds", "finite bounds"),
        ("train CartPole-v1 --set hidden=1024 --set population=10000", "limit"),
        ("train CartPole-v1 --seed -1", "'seed' cannot be -1"),
        ("train CartPole-v1 --seed x", "--seed"),
        ("train CartPole-v1 --threads 0", "threads"),
        ("train CartPole-v1 --nueron lif", "--neuron"),
        ("train Pendulum-v1 --decoder voting", "use rate"),
        ("train Pendulum-v1 --preset neuron-coding", "covers only"),
        ("train toys:Words-v0", "unsupported observation space Text"),
        ("train toys:Sign-v0 --set env.fault=observation", "NaN"),
        ("train CartPole-v1 --set regime=fast", "--set neuron.regime="),
        ("train CartPole-v1 --set generations=true", "not a switch"),
        ("train CartPole-v1 --set neuron.threshold=1e300", "within"),
        (f"train CartPole-v1 --out {Path(__file__)}/run", "test_cli.py'"),
        ("resume .", "holds no run"),
        ("evaluate .", "holds no agent"),
        ("inspect nothing", "does not exist"),
        (f"evaluate {Path(__file__)}", "damaged"),
        ("evaluate", "AGENT"),
    ],
)
def test_a_mistake_gets_one_line_and_status_2(cli, tmp_path, arguments, cause):
    status, output, errors = cli(*arguments.split())
    assert (status, output, len(errors.splitlines())) == (2, "", 1)
    assert cause in errors
    assert not list(tmp_path.iterdir())


def test_a_users_environment_and_neuron_come_back_only_with_import(command):
    shutil.copy(adaptive_neuron.__file__, ".")
    neuron = "--import", "adaptive_neuron"
    line = "train", "toys:Sign-v0", *neuron, "--neuron", "adaptive-lif", *SMALL, "--out", "run"
    assert command(*line).returncode == 0
    for imports in ((), neuron):
        refused = command("evaluate", "run", *imports)
        assert refused.returncode == 2
        assert "--import" in refused.stderr
    assert command("evaluate", "run", *neuron, "--import", "toys").returncode == 0


def test_what_helpers_print_stays_out_of_the_json(command):
    slow = [
        "--set",
        "env.chatty=true",
        "--set",
        "env.pause=0.002",
        "--threads",
        2,
        "--set",
        "generations=6",
    ]
    result = command("train", "toys:Sign-v0", *SMALL, *slow, "--json")
    assert result.stderr.count("hello") == 3  # Its own, a try whether a second opens, a helper's.
    assert "score" in json.loads(result.stdout)


def test_help_loads_no_heavy_library():
    line = [sys.executable, "-X", "importtime", "-m", "spikewright", "train", "--help"]
    result = subprocess.run(line, capture_output=True, text=True, check=True)
    assert "--neuron" in result.stdout
    assert "numba" not in result.stderr
    assert "gymnasium" not in result.stderr


def test_evaluate_takes_other_arguments_for_the_environment(cli, pole_run):
    line = "evaluate", pole_run.path, "--episodes", 2, "--set", "env.max_episode_steps=7", "--json"
    assert json.loads(cli(*line)[1])["score"] == 7


def test_a_narrow_encoding_ends_in_no_traceback(command):
    Path("t.csv").write_text("x,y\n" + "".join(f"{n}.5,{'猫犬'[n > 19]}\n" for n in range(40)))
    command.options |= {"encoding": "cp1252"}
    command.options["env"]["PYTHONIOENCODING"] = "cp1252"
    result = command("train", "t.csv", "--target", "y", *SMALL)
    assert (result.returncode, "\\u732b" in result.stdout) == (0, True)
    assert command("inspect", "猫").stderr.startswith("error: \\u732b does not exist")


@pytest.mark.parametrize("arguments", ["--help", "--version", "inspect RUN"])
def test_a_closed_pipe_ends_quietly(command, pole_run, arguments):
    command.options["env"].pop("PYTHONUNBUFFERED", None)
    with command.start(*arguments.replace("RUN", str(pole_run.path)).split()) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 141)
