"""Pruning, on demand and at the end of training."""

import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from support import chips
from support.agents import agent_for, deep, evolved
from support.runs import outcome
from toys import Sign, brief, quick

import spikewright as sw
from spikewright.agents.activity import task_of
from spikewright.agents.layer_inputs import layer_inputs, matrix_of
from spikewright.agents.pruning import dense
from spikewright.agents.pruning.judge import Judge
from spikewright.agents.pruning.outputs import Outputs
from spikewright.agents.pruning.window import Window
from spikewright.tasks.environment import EnvironmentTask
from spikewright.training import loop

LINE = spaces.Box(-1, 1, (3,))


def watched(agent):
    with task_of(agent, None) as task:
        return task.watch(agent.population, 20)


def test_a_cost_on_synapses_and_pruning_make_a_tiny_cart_pole_agent():
    run = sw.train("CartPole-v1", sw.NEAT(hidden=0, synapse_cost=1))
    whole = run.checkpoint().champion
    assert run.progress.champion_score == pytest.approx(500 - whole.network.synapses, abs=1)
    sw.prune(run, "small.safetensors")
    assert sw.load("small.safetensors").network.synapses <= 7
    assert sw.evaluate("small.safetensors", seed=1).score >= 499


@pytest.mark.parametrize(("task", "method"), [(Sign, brief()), ("iris", quick())])
def test_pruning_keeps_the_score_of_a_deep_agent_and_of_a_classifier(task, method):
    figures = sw.prune(sw.train(task, method)).summary()
    assert figures["synapses"] < 0.8 * figures["original_synapses"]
    assert figures["score"] >= figures["original_score"] - 0.07


def test_pruning_keeps_a_rare_class():
    rng, is_fault = np.random.default_rng(0), np.arange(1000) < 12
    rows = rng.normal(size=(1000, 2)) + np.outer(is_fault, [4, 0])
    table = pd.DataFrame(rows, columns=["a", "b"]).assign(y=np.where(is_fault, "worn", "ok"))
    table.to_csv("t.csv", index=False)
    agent = sw.train("t.csv", quick(), target="y").agent
    pruned = sw.prune(agent, tolerance=0.2).agent
    before, after = (np.mean(each.predict(rows[is_fault]) == "worn") for each in (agent, pruned))
    assert (before > 0.9, after > 0.7) == (True, True)
    assert pruned.network.synapses < agent.network.synapses


@pytest.mark.parametrize("number", [0, 2, 4, 7])
@pytest.mark.parametrize("make", [deep, evolved])
def test_where_any_action_will_do_next_to_nothing_is_left(make, number):
    pruned = sw.prune(make(number), "small", episodes=1).agent
    assert sw.load("small").design.window == 1
    for layer in pruned.network.layers:
        if isinstance(layer, sw.Sparse):
            assert (layer.size, len(layer.weights)) == (layer.ports, 0)
        elif layer.neuron:
            assert len(layer.bias) == 1


@pytest.mark.parametrize("number", [0, 4], ids=["neuron", "filter"])
def test_a_twin_goes_first_and_the_other_takes_over_its_weights(number):
    agent = deep(number, "lif")
    first, *others = agent.network.layers
    keep = np.arange(len(first.bias)) < 4
    first = first.with_neurons(keep)
    first.weights[3], first.bias[3] = first.weights[1], first.bias[1]
    layers = [first, others[0].with_channels(keep), *others[1:]]
    agent = dataclasses.replace(agent, network=sw.Network(layers))
    seen = watched(agent)
    (cut,) = dense.Neurons(agent, layer_inputs(agent, seen), 0).without(slice(0, 1))
    assert len(np.unique(cut.network.layers[0].weights, axis=0)) == 3
    before, after = (e.record(seen[0][1]).layers[1].currents for e in (agent, cut))
    assert np.abs(after - before).mean() < 0.03 * before.std()


@pytest.mark.parametrize("number", [0, 4])
def test_a_readout_gives_what_its_inputs_foretell(number):
    agent = deep(number, "lif")
    seen = watched(agent)[:1]
    foretold = layer_inputs(agent, seen)[-1] @ matrix_of(agent.network.layers[-1]).T
    given = agent.record(seen[0][1], seen[0][0]).layers[-1].potentials[:, -1]
    np.testing.assert_allclose(foretold, given, atol=1e-4)


def test_a_shorter_window_keeps_the_size_of_a_summed_readout():
    def network(design):
        layer = sw.Dense(np.zeros((1, 3), "f4"), np.float32([9]), design.neuron)
        return sw.Network([layer, sw.Readout(np.float32([[1], [2]]), np.float32([0.5, 0]))])

    coding = {"neuron": "lif", "encoder": "direct", "decoder": "greedy", "window": 8}
    agent = agent_for(LINE, spaces.Discrete(2), network, **coding)
    (short,) = Window(agent, [], 0).without(slice(0, 6))
    assert (short.design.window, short.q_values([0, 0, 0]).tolist()) == (2, [12, 16])


def test_a_shorter_window_keeps_the_size_of_a_rate_decoders_numbers():
    def network(design):
        """The "up" neuron fires in every step but the first."""
        weights, bias = np.zeros((9, 9)), np.zeros(9)
        weights[8, 7] = bias[8] = 9
        (layer,) = sw.Network.recurrent(weights, design.neuron, bias).layers
        return sw.Network([dataclasses.replace(layer, **design.ports)])

    coding = {"neuron": "lif", "encoder": "signed-pair", "decoder": sw.Rate(full_rate=2)}
    agent = agent_for(LINE, spaces.Box(-1, 1, (1,)), network, window=10, **coding)
    (short,) = Window(agent, [], 0).without(slice(0, 8))
    restored = Outputs(agent, watched(agent)).restored(short, agent)
    given = [each.act([0, 0, 0])[0] for each in (agent, short, restored)]
    assert given == pytest.approx([0.9 / 2, 0.5 / 2, 0.9 / 2])


def test_a_bad_candidate_fails_soon_and_a_good_one_plays_every_episode(pole_run):
    agent = pole_run.agent
    (layer,) = agent.network.layers
    contrary = dataclasses.replace(layer, weights=-layer.weights)
    contrary = dataclasses.replace(agent, network=sw.Network([contrary]))
    with task_of(agent, None) as task:
        judge = Judge(agent, task, 0, tolerance=0, episodes=512, steps=600_000)
        assert not judge.passes(contrary)
        assert judge.steps_left > 600_000 - 512 * 500 - 8 * 500
        assert judge.can_judge
        assert judge.passes(agent)
        assert not judge.can_judge


@pytest.mark.skipif(not chips.HAS_TOOLS, reason="needs Arm's gcc and QEMU")
def test_the_default_agent_is_far_cheaper_on_a_chip_than_its_champion(pole_run):
    options = {"integer": True, "verify": "cortex-m3", "episodes": 2}
    cheap = sw.export(pole_run, "cheap", **options).summary()
    whole = sw.export(pole_run.checkpoint().champion, "whole", **options).summary()
    assert pole_run.score == 500
    assert cheap["mean_instructions"] < whole["mean_instructions"] / 4
    assert cheap["measured_flash_bytes"] < whole["measured_flash_bytes"]


def wine(out, **settings):
    return sw.train("wine", sw.NEAT(**{"generations": 20} | settings), out=out)


def test_pruning_changes_nothing_of_training_and_is_off_under_a_chosen_window():
    run, whole, chosen = wine("run"), wine("whole", prune_share=0), wine("chosen", window=50)
    assert run.agent.network.synapses < whole.agent.network.synapses
    assert outcome(run)[1] == outcome(whole)[1]
    assert outcome(chosen) == outcome(whole)
    assert sw.evaluate(run).score == run.score


def test_a_run_that_is_stopped_while_pruning_or_loses_its_agent_ends_the_same(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(loop, "pruned", interrupt)
        with pytest.raises(KeyboardInterrupt):
            wine("broken")
    expected = outcome(run := wine("run"))
    assert outcome(sw.resume("broken")) == expected
    (run.path / "agent.safetensors").unlink()
    assert outcome(sw.resume("run")) == expected


def test_further_training_goes_on_from_the_whole_champion():
    run, whole = wine("run"), wine("whole", prune_share=0)
    started = [sw.train("wine", sw.NEAT(generations=2), init=each) for each in (run, whole)]
    assert outcome(started[0]) == outcome(started[1])
    longer = [sw.resume(each, settings={"generations": 25}) for each in (run, whole)]
    assert outcome(longer[0])[1] == outcome(longer[1])[1]
    assert longer[0].agent.network.synapses < longer[1].agent.network.synapses


def test_it_keeps_to_its_share_of_the_steps(monkeypatch):
    steps, judge = [], EnvironmentTask.judge

    def counted(*arguments):
        judged = judge(*arguments)
        steps.append(judged.steps)
        return judged

    monkeypatch.setattr(EnvironmentTask, "judge", counted)
    sw.train("MountainCar-v0", sw.NEAT(generations=10))
    assert not steps  # Too few for a fair trial.
    run = sw.train("MountainCar-v0", sw.NEAT(generations=30))
    assert 0 < sum(steps) <= 0.3 * run.steps


def test_a_paper_and_a_study_leave_their_champions_whole():
    paper = sw.train("iris", quick(generations=1), preset="neuron-coding")
    sw.compare("iris", quick(), vary={"hidden": [0]}, seeds=1, workers=1, out="study")
    (file,) = Path("study").rglob("agent.safetensors")
    shares = [each.experiment.method.prune_share for each in (paper, sw.Run(file.parent))]
    assert shares == [0, 0]
