import copy
import json
import math
import shutil
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from support.tables import frame
from toys import Side, Sign, brief, quick

import spikewright as sw
from spikewright.agents import file as agent_file
from spikewright.core import storage
from spikewright.tasks.paths import shareable


def test_a_loaded_agent_balances_the_pole_in_a_users_own_loop(pole_run):
    evaluation, agent = sw.evaluate(pole_run, episodes=3, seed=5), sw.load(pole_run.path)
    env = gym.make("CartPole-v1")
    for seed, reported in zip(evaluation.seeds.tolist(), evaluation.returns, strict=True):
        (observation, _), total, over = env.reset(seed=seed), 0, False
        agent.reset()
        while not over:
            observation, reward, terminated, truncated, _ = env.step(agent.act(observation))
            total, over = total + reward, terminated or truncated
        assert total == reported == 500


def test_a_cut_or_altered_file_is_refused(pole_run):
    whole, rng = (pole_run.path / "agent.safetensors").read_bytes(), np.random.default_rng(0)
    damaged = [whole[:length] for length in (0, 7, 100, len(whole) - 1)] + [whole + b"x"]
    for position in rng.integers(len(whole), size=400):
        altered = bytearray(whole)
        altered[position] ^= 1 << rng.integers(8)
        damaged.append(altered)
    for content in damaged:
        Path("agent").write_bytes(content)
        with pytest.raises(sw.SpikewrightError, match=r"damaged|upgrade"):
            sw.load("agent")


def rewritten(agent, change, version=agent_file.FORMAT_VERSION):
    """A file with a good checksum and bad content."""
    header, arrays = copy.deepcopy(agent_file.pack(vars(agent)))
    change(header, arrays)
    Path("agent").write_bytes(storage.pack("agent", version, header, arrays))
    return "agent"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda h, a: a["layers.0.pre"].put(0, 10**6), "does not have"),
        (lambda h, a: a["layers.0.post"].put(0, -1), "does not have"),
        (lambda h, a: a["layers.0.weights"].put(0, np.nan), "finite"),
        (lambda h, a: a.update({"scaling.gain": np.ones(3)}), "each feature"),
        (lambda h, a: a.pop("layers.0.bias"), "damaged"),
        (lambda h, a: h["design"]["decoder"].update(group=200), "does not fit the decoder"),
        (lambda h, a: h["layers"][0].update(ports=10**4), "too few neurons"),
        (lambda h, a: h["layers"][0].update(inputs=3), "takes an input of shape"),
        (lambda h, a: h["layers"][0].update(kind="attention"), "does not know; upgrade"),
        (lambda h, a: h["design"]["actions"].update(counts=[2, 2]), "each of its entries"),
        (lambda h, a: h["design"].update(window=10**9), "window"),
        (lambda h, a: h["design"].update(neuron="os.system"), "unknown neuron"),
    ],
)
def test_content_is_checked_before_a_kernel_sees_it(pole_run, change, cause):
    with pytest.raises(sw.SpikewrightError, match=cause):
        sw.load(rewritten(pole_run.agent, change))


def test_other_files_are_told_apart(pole_run):
    with pytest.raises(sw.SpikewrightError, match=r"version 3.*upgrade"):
        sw.load(rewritten(pole_run.agent, lambda *_: None, version=3))
    with pytest.raises(sw.SpikewrightError, match="no Spikewright agent"):
        sw.load(pole_run.path / "checkpoint.safetensors")


def test_no_file_makes_us_import_a_module(pole_run, tmp_path, monkeypatch):
    Path("planted.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    file = rewritten(pole_run.agent, lambda h, a: h["source"].update(task="planted:Env-v0"))
    Path("experiment.toml").write_text(f"task = {json.dumps('planted:Env-v0')}")
    for use in (lambda: sw.evaluate(file), lambda: sw.train("experiment.toml")):
        with pytest.raises(sw.SpikewrightError, match="--import planted"):
            use()
    assert "planted" not in sys.modules


def test_an_agent_knows_whether_its_own_neuron_has_changed():
    def defined(leak):
        class Own(sw.LIF):
            name = "own"
            tau: float = 10.0

            @staticmethod
            def step(state, current, params, fire):
                v = state[0] * math.exp(-leak / params.tau) + current
                spike = fire(v, 1.0)
                return (v - spike,), spike

        return Own()

    run = sw.train(Sign, brief(), neuron=defined(1.0))
    defined(1.0)
    sw.load(run)
    defined(2.0)
    with pytest.raises(sw.SpikewrightError, match="equations of the neuron 'own' have changed"):
        sw.load(run)


def test_a_plain_reset_goes_on_to_fresh_draws_that_follow_from_the_last_seed():
    method = brief(steps=300, convolutions=[(4, 4, 4)])
    trained = sw.train(Side, method, decoder={"name": "greedy", "epsilon": 1.0}).agent

    def episodes(*seeds):
        agent, image = copy.copy(trained), np.zeros((12, 12), np.uint8)
        return [agent.reset(seed) or tuple(agent.act(image) for _ in range(40)) for seed in seeds]

    played = episodes(None, None, 7, None, None)
    assert len(set(played)) == 5
    assert played[:2] == episodes(0, None)
    assert played[2:] * 2 == episodes(7, None, None, 7, None, None)


@pytest.mark.parametrize("data", ["home/alice/My Data", "scratch/alice"])
def test_an_agent_names_no_local_folder_and_still_finds_its_table(tmp_path, monkeypatch, data):
    monkeypatch.setenv("HOME", str(tmp_path / "home/alice"))
    monkeypatch.setenv("LOGNAME", "alice")
    Path(data).mkdir(parents=True)
    frame().to_csv(f"{data}/t.csv", index=False)
    run = sw.train(f"{data}/t.csv", quick(generations=1), target="kind", out="runs/a")
    run.agent.save("runs/near.safetensors")
    shutil.move("runs/a", "moved")
    monkeypatch.chdir(tmp_path.parent)
    for file in (tmp_path / "moved/agent.safetensors", tmp_path / "runs/near.safetensors"):
        assert b"alice" not in file.read_bytes()
        assert tmp_path.name.encode() not in file.read_bytes()
        assert sw.evaluate(file).score == sw.Run(tmp_path / "moved").score


def test_an_agent_names_no_route_that_passes_the_root(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    frame().to_csv("t.csv", index=False)
    source = sw.train("t.csv", quick(generations=1), target="kind").agent.source
    assert shareable(source, Path("/elsewhere/agents")).task == "t.csv"


def test_a_file_among_an_environments_arguments_is_kept_out_too(tmp_path):
    Path("arm.xml").touch()
    given = {"model": str(tmp_path / "arm.xml"), "topic": "/camera/left/image"}
    run = sw.train(lambda **_: Sign(), quick(generations=1), env_kwargs=given, threads=1)
    run.agent.save("runs/near.safetensors")
    for file in (run.path / "agent.safetensors", Path("runs/near.safetensors")):
        assert tmp_path.name.encode() not in file.read_bytes()
        assert sw.load(file).source.env == given
