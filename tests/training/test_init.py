"""Starting a run from an agent."""

import re
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from support.runs import outcome
from support.tables import frame
from toys import Quiz, brief, interrupt, quick

import spikewright as sw
from spikewright.agents.activity import task_of
from spikewright.training.methods.neat.genome import express

SHORT = {"env_kwargs": {"max_episode_steps": 100}, "threads": 1}


@pytest.fixture(scope="module")
def evolved(tmp_path_factory):
    method = quick(generations=6, add_neuron=0.9, add_connection=0.9, champion="fitness", elitism=0)
    return sw.train("CartPole-v1", method, out=tmp_path_factory.mktemp("evolved"), **SHORT)


@pytest.fixture(scope="module")
def student(evolved):
    """A streaming agent that watches only the pole's angle, and so soon drops it."""
    rng, neuron = np.random.default_rng(0), sw.LIF()
    signs = np.resize([1.0, -1.0], 8)
    weights = (np.outer(signs, [0, 0, 1, 0]) + rng.normal(0, 0.02, (8, 4))).astype(np.float32)
    readout = np.stack([-signs, signs]).astype(np.float32)
    layers = [
        sw.Dense(weights, np.linspace(0.3, 1, 8, dtype=np.float32), neuron),
        sw.Readout(readout, np.zeros(2, np.float32), decay=np.full(2, 0.3, np.float32)),
    ]
    coding = {"neuron": neuron, "encoder": "direct", "decoder": "greedy"}
    design = sw.Design(**dict(evolved.agent.design) | coding | {"window": 1, "carry_state": True})
    scaling = sw.Scaling(np.zeros(4), np.array([1.0, 2.0, 10.0, 2.0]))
    return sw.Agent(design, scaling, sw.Network(layers), evolved.agent.source)


@pytest.mark.parametrize("costs", [0, 0.01])
def test_a_population_is_founded_on_the_agents_own_network(evolved, costs):
    agent, method = evolved.agent, quick(synapse_cost=costs, hidden=2)
    with task_of(agent, None) as task:
        trainer = method.start(agent.design, task, 0)
        trainer.adopt(agent)
    population = express(trainer.genomes, trainer.genes, agent.design, method, trainer.scaling)

    def matrix(network):
        (layer,) = network.layers
        weights = np.zeros((layer.size, layer.size))
        weights[layer.pre, layer.post] = layer.weights
        return np.vstack([weights, layer.bias])

    scaling, founder = population.member(0)
    assert founder.neurons > agent.design.inputs + agent.design.outputs + 6
    np.testing.assert_allclose(matrix(founder), matrix(agent.network), rtol=1e-4, atol=1e-4)
    np.testing.assert_equal(scaling, agent.scaling)
    assert not np.allclose(matrix(population.member(1)[1]), matrix(founder))


def test_a_run_never_ends_worse_than_the_agent_that_it_began_with(pole_run):
    ruinous = quick(weight_step=100, first_step=1, final_step=1, elitism=0, validate_every=1)
    run = sw.train("CartPole-v1", ruinous, init=pole_run, threads=1)
    assert max(each["validation"] for each in run.metrics) < 500
    assert run.progress.start_score == run.progress.champion_score == 500
    agents = run.agent, pole_run.checkpoint().champion
    np.testing.assert_equal(*(each.network.layers[0].weights for each in agents))


@pytest.mark.parametrize("kind", ["evolved", "student"])
def test_a_run_resumes_and_repeats_once_its_agent_is_gone(evolved, student, kind):
    agent = {"evolved": evolved.agent, "student": student}[kind]
    agent.save("first.safetensors")
    method = quick(population=8, episodes=2, validate_every=1)
    with pytest.raises(KeyboardInterrupt):
        sw.train(
            "CartPole-v1", method, init="first.safetensors", out="run", callback=interrupt, **SHORT
        )
    Path("first.safetensors").unlink()
    run = sw.resume(shutil.move("run", "moved"), threads=1)
    assert run.experiment.init == str(Path("first.safetensors").absolute())
    assert outcome(run) == outcome(sw.train("CartPole-v1", method, init=agent, **SHORT))
    assert outcome(run) == outcome(sw.train("moved/experiment.toml", threads=1))


def test_evolution_improves_a_streaming_agent_and_keeps_its_layers(student):
    method = sw.NEAT(generations=10, population=16, episodes=2, validation_episodes=8)
    run = sw.train("CartPole-v1", method, init=student, **SHORT)
    assert sw.evaluate(student, episodes=20, threads=1).score < 60 < 85 < run.score
    assert run.agent.design == student.design
    for ours, theirs in zip(run.agent.network.layers, student.network.layers, strict=True):
        assert (ours.kind, ours.weights.shape) == (theirs.kind, theirs.weights.shape)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (
            "Acrobot-v1 --init evolved",
            "made for CartPole-v1, and Acrobot-v1 has other observations",
        ),
        ("iris --init evolved", "other observations"),
        ("CartPole-v1 --init evolved --neuron lif", "has the neuron izhikevich, not lif"),
        ("CartPole-v1 --init evolved --set decoder.group=3", "other input or output neurons"),
        ("CartPole-v1 --init evolved --set champion=fitness", "champion=validation"),
        ("CartPole-v1 --init evolved --set evolve_biases=false", "has biases"),
        ("CartPole-v1 --init student --method neat --set synapse_cost=1", "keeps the layers"),
        ("CartPole-v1 --init nothing", "does not exist"),
    ],
)
def test_an_agent_that_does_not_fit_gets_one_line(cli, evolved, student, arguments, cause):
    evolved.agent.save("evolved")
    student.save("student")
    status, _, errors = cli("train", *arguments.split(), "--threads", 1, "--out", "run")
    assert (status, errors.count("\n"), Path("run").exists()) == (2, 1, False)
    assert re.search(cause, errors)


def test_an_agent_with_q_values_goes_on_under_dqn():
    def switches():
        both = gym.spaces.Box(-1, 1, (1,)), gym.spaces.MultiBinary(2)
        return Quiz(*both, lambda shown, action: float(action[0]))

    first = sw.train(switches, brief(steps=100))
    scoring = {"validation_episodes": 2, "test_episodes": 2}
    assert sw.train(switches, {"steps": 100, **scoring}, init=first).summary()["method"] == "dqn"
    with pytest.raises(sw.SpikewrightError, match=r"combination of choices; use --method dqn"):
        sw.train(switches, "ppo", init=first)


def test_a_trainer_with_no_adopt_is_named(evolved, monkeypatch):
    monkeypatch.setattr(sw.NEAT, "start", lambda *_: object())
    with pytest.raises(sw.SpikewrightError, match="has no `adopt`"):
        sw.train("CartPole-v1", quick(), init=evolved, **SHORT)


def test_a_tables_test_rows_stay_unseen():
    rows, method = frame(), quick(generations=1, population=4)
    half = len(rows) // 2
    rows[:half].to_csv("old.csv", index=False)
    rows[half:].to_csv("new.csv", index=False)
    rows.to_csv("both.csv", index=False)
    first = sw.train("old.csv", method, target="kind", seed=1, threads=1)

    def train(file, **choices):
        return sw.train(file, method, init=first, seed=2, threads=1, **choices)

    np.testing.assert_equal(train("old.csv").agent.seen_rows, first.agent.seen_rows)
    for file, options in [("old.csv", {"split_seed": 2}), ("both.csv", {})]:
        with pytest.raises(sw.SpikewrightError, match="has seen test rows"):
            train(file, table=options)
    alone, both = sw.train("new.csv", method, target="kind", seed=1, threads=1), train("new.csv")
    expected = np.union1d(first.agent.seen_rows, alone.agent.seen_rows)
    np.testing.assert_equal(both.agent.seen_rows, expected)
