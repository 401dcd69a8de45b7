"""What every method promises. A new one fails here until it has a small job in `JOBS`."""

import copy
import signal
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from support import chips
from support.reference import actions_in_c, built_in
from support.runs import outcome
from toys import brief, quick

import spikewright as sw
from spikewright.agents.activity import task_of

EPISODES = {"validate_every": 1, "validation_episodes": 4, "test_episodes": 4}
JOBS = {
    "neat": ("CartPole-v1", quick(population=100, validate_every=1, add_neuron=0.3)),
    "dqn": ("CartPole-v1", brief(steps=600, block_steps=150, learning_starts=100, hidden=(16,))),
    "backprop": ("wine", sw.Backprop(epochs=4, hidden=32, dropout=0.1, noise=0.1)),
    "ppo": ("Pendulum-v1", sw.PPO(steps=2048, rollout=512, hidden=16, **EPISODES)),
    "imitation": (
        "balancer:Balancer-v0",
        sw.Imitation(teacher="balancer:lqr", steps=2400, rollout=600, updates=20, **EPISODES),
    ),
}


@pytest.fixture(scope="module", params=built_in(sw.Method))
def job(request):
    return JOBS[request.param]


@pytest.fixture(scope="module")
def run(job, tmp_path_factory):
    return sw.train(*job, seed=1, threads=1, out=tmp_path_factory.mktemp("run"))


@pytest.fixture(scope="module")
def observations(run):
    with task_of(run.agent, None) as task:
        return task.examples(50, seed=0)


def acted(agent, observations):
    agent = copy.copy(agent)
    agent.reset(3)
    return [agent.act(each) for each in observations]


def test_one_seed_gives_one_agent_whatever_the_threads(job, run):
    assert outcome(sw.train(*job, seed=1, threads=3)) == outcome(run)
    assert outcome(sw.train(*job, seed=2, threads=1))[0] != outcome(run)[0]


def test_an_interrupted_run_resumes_to_the_same_end(job, run):
    def interrupt(record):
        if record[job[1].unit] == 2:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        sw.train(*job, seed=1, threads=1, out="broken", callback=interrupt)
    resumed = sw.resume("broken", threads=2)
    assert 0 < resumed.resumed_from < run.steps
    assert outcome(resumed) == outcome(run)


def test_its_experiment_file_repeats_the_run(run):
    assert outcome(sw.train(run.path / "experiment.toml", threads=1)) == outcome(run)


def test_a_loaded_agent_acts_alike_and_saves_the_same_bytes(run, observations):
    loaded = sw.load(run.path)
    np.testing.assert_equal(acted(loaded, observations), acted(run.agent, observations))
    loaded.save("again")
    assert Path("again").read_bytes() == (run.path / "agent.safetensors").read_bytes()
    assert safetensors.numpy.load_file("again")["layers.0.weights"].dtype == np.float32


def test_step_and_record_give_the_actions_of_act(run, observations):
    agent, expected = run.agent, acted(run.agent, observations)
    state = agent.initial_state(seed=3)
    for observation, wanted in zip(observations, expected, strict=True):
        action, state = agent.step(observation, state)
        np.testing.assert_equal(action, wanted)
    np.testing.assert_equal(agent.record(observations, seed=3).actions, expected)
    assert len(np.unique(expected, axis=0)) > 1


def test_evaluating_gives_the_runs_score(job, run):
    assert sw.evaluate(run, episodes=job[1].test_episodes, seed=1).score == run.score


def test_it_is_inspected_and_diagnosed_layer_by_layer(run):
    costs, layers = sw.inspect(run), run.agent.network.layers
    assert costs.synapses == run.agent.network.synapses
    assert min(costs.spikes, costs.synaptic_operations, costs.energy_estimate_pj) > 0
    rates = [each.spiking.positive for each in sw.diagnose(run).layers]
    assert len(rates) == sum(layer.neuron is not None for layer in layers)
    assert all(0 < rate < 1 for rate in rates)


def test_pruning_gives_a_smaller_agent(run):
    sw.prune(run, "small.safetensors", tolerance=0.5, episodes=8)
    assert sw.load("small.safetensors").network.synapses < run.agent.network.synapses


def test_its_c_takes_the_same_actions(run, observations):
    in_c = actions_in_c(run.agent, observations)
    np.testing.assert_allclose(in_c, np.squeeze(acted(run.agent, observations)), atol=1e-4)
    chips.run(chips.on_host("c", "self_test"))


def test_its_report_has_figures_and_names_the_task(job, run):
    sw.report(run, "report.html")
    page = Path("report.html").read_text(encoding="utf-8")
    assert job[0] in page
    assert page.count("<svg") + page.count("<img") >= 3
