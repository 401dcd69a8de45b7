"""Q-learning against the clock, from an agent, and under a larger budget."""

from pathlib import Path

import numpy as np
import pytest
from toys import Side, Sign, brief, interrupt, quick

import spikewright as sw
from spikewright.training.methods.dqn.schedule import Schedule


def test_schedules_follow_the_clock_or_the_steps_whichever_leads():
    schedule = Schedule(sw.DQN(steps=10**6, learning_rate=1, exploration=0.5, update_every=8))
    schedule.steps = 1000
    schedule.pace(0.04)
    assert (schedule.updates, schedule.epsilon) == (0, 1)
    schedule.pace(0.25)  # The warm-up ends here, and not at 50,000 steps.
    schedule.steps += 80
    figures = schedule.updates, schedule.epsilon, schedule.learning_rate, schedule.advantage
    assert figures == pytest.approx((10, 0.55, 0.775, 0.4))
    schedule.steps = 500_000
    assert (schedule.epsilon, schedule.learning_rate) == pytest.approx((0.1, 0.55))


def test_a_run_against_the_clock_has_short_blocks_whatever_its_steps():
    settings = {"steps": 10**9, "max_seconds": 600, "test_episodes": 1, "validation_episodes": 1}
    run = sw.train(Sign, sw.DQN(**settings), callback=lambda _: True)
    assert (run.steps, run.experiment.method.validate_every) == (1000, 5)


@pytest.mark.parametrize(
    ("task", "layers", "observation"),
    [
        (Sign, {"hidden": (9, 7), "frame_stack": 2}, [0.3]),
        (Side, {"convolutions": [(4, 4, 2)], "dueling": False}, Side().reset(seed=0)[0]),
    ],
)
def test_a_run_begins_with_the_values_of_its_starting_agent(task, layers, observation):
    first = sw.train(task, brief(steps=300, **layers), neuron=sw.Asymmetric(learn_threshold=True))
    settings = {"steps": 300, "learning_rate": 1e-12, "validation_episodes": 4, "test_episodes": 1}
    still = sw.train(task, sw.DQN(**settings, advantage_learning=0), init=first)
    assert still.metrics[0]["epsilon"] == still.experiment.method.final_epsilon
    ours, theirs = (run.agent.network.layers for run in (still, first))
    assert ours[-1] is not theirs[-1]
    assert still.agent.design.decoder.calibration != first.agent.design.decoder.calibration
    for own, old in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(own.weights, old.weights, rtol=1e-4, atol=1e-7)
        np.testing.assert_allclose(own.bias, old.bias, rtol=1e-4, atol=1e-7)
    np.testing.assert_equal(still.agent.scaling, first.agent.scaling)
    assert ours[0].neuron.threshold == pytest.approx(theirs[0].neuron.threshold)
    assert still.agent.act(observation) == first.agent.act(observation)


def test_an_agent_that_does_not_fit_is_refused():
    with pytest.raises(sw.SpikewrightError, match="has Q-values"):
        sw.train(Sign, "dqn", init=sw.train(Sign, quick(generations=1)))
    with pytest.raises(sw.SpikewrightError, match="another network"):
        sw.train(Sign, brief(hidden=(8,)), init=sw.train(Sign, brief(steps=50)))


class Instant(Sign):
    """Every step fills two entries of the replay, which soon forgets the oldest."""

    def step(self, action):
        observation, reward, *_ = super().step(action)
        return observation, reward, True, False, {}


def test_an_unfinished_run_takes_more_steps_and_keeps_what_it_remembers():
    def stop(record):
        interrupt(record | {"block": record["block"] - 6})

    method = brief(steps=500, block_steps=50, gamma=0, learning_rate=0.003)
    with pytest.raises(KeyboardInterrupt):
        sw.train(Instant, method, out="run", callback=stop)
    assert not list(Path("run/replay").glob("0-*"))
    run = sw.resume("run", env=Instant, settings={"steps": 1200})
    assert (run.resumed_from, run.steps) == (400, 1200)
    assert run.metrics[-1]["updates"] == (1200 - method.warm_up) // method.update_every
    assert run.score == pytest.approx(0.1)


def test_a_finished_run_goes_on_from_its_champion():
    first = sw.train(Sign, brief(steps=300, gamma=0), out="run").progress.champion_score
    run = sw.resume("run", env=Sign, settings={"steps": 900})
    assert run.steps == 900
    assert run.progress.champion_score >= first
