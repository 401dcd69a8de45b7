"""An encoder, a decoder and a method of a user's own, written as docs/architecture.md says."""

import dataclasses

import numpy as np
import pytest
from support.reference import actions_in_c
from support.runs import outcome
from toys import Sign, interrupt, quick

import spikewright as sw
from spikewright.core.settings import Named


class Thirds(sw.Encoder):
    """One neuron each for low, middling and high."""

    name = "thirds"
    edge: float = 0.1

    @property
    def bank(self):
        return 3

    def receptors(self, neuron, features):
        floor = np.array([-np.inf, -self.edge, self.edge])
        return sw.Receptors(floor, current=2 * neuron.scale.current)


class Raffle(sw.Voting):
    """Voting, in which every tie is drawn."""

    name = "raffle"
    ties: str = "random"


class Guessing(sw.Method):
    """Each round draws new weights from every input to every output."""

    name = "guessing"
    unit = "generation"
    guesses: int = 12
    spread: float = 1.0

    @classmethod
    def defaults(cls, observations, actions):
        coding = {"encoder": "signed-pair", "decoder": "voting"}
        return {"neuron": "lif", **coding, "method": {"name": cls.name}}

    def ranges(self):
        return {"spread": (0.5, 2.0)}

    @property
    def rounds(self):
        return self.guesses

    def start(self, design, task, seed):
        return Guesser(self, design, task, seed)


class Guesser:
    journal = None

    def __init__(self, method, design, task, seed):
        self.method, self.design, self.task, self.seed, self.made = method, design, task, seed, 0

    def advance(self):
        self.made += 1
        return sw.Round(steps=1, episodes=0, fitness=None, metrics={"made": self.made})

    def agent(self):
        design, rng = self.design, np.random.default_rng([self.seed, self.made])
        pre, post = np.indices((design.inputs, design.outputs), np.int32).reshape(2, -1)
        weights = rng.normal(0, self.method.spread, len(pre)).astype(np.float32)
        bias = np.zeros(design.inputs + design.outputs, np.float32)
        ends = {"pre": pre, "post": post + design.inputs, **design.ports}
        network = sw.Network([sw.Sparse(weights, bias, neuron=design.neuron, **ends)])
        return sw.Agent(design, self.task.scaling("learned", self.seed), network, self.task.source)

    def penalty(self, agent):
        return 0.0

    def state(self):
        return {"made": np.array([self.made])}

    def restore(self, state):
        self.made = int(state["made"][0])


# Defining a kind registers it, and other tests read the lists of kinds in messages.
OWN = {
    key: Named._latest.pop(key) for key in [(e.family, e.name) for e in (Thirds, Raffle, Guessing)]
}


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    for key, kind in OWN.items():
        monkeypatch.setitem(Named._latest, key, kind)


def test_an_encoder_drives_its_neurons_trains_and_goes_to_c():
    run = sw.train(Sign, quick(generations=10), neuron="lif", encoder=Thirds(edge=0.05), threads=1)
    assert run.score > 0.85
    agent = sw.load(run, env=Sign)
    assert agent.design.encoder == Thirds(edge=0.05)
    observations = agent.scaling.center + np.c_[[-1, 0, 1]] / agent.scaling.gain
    counts = agent.record(observations).layers[0].spikes[..., :3].sum(axis=1)
    assert counts.argmax(axis=1).tolist() == [0, 1, 2]
    assert actions_in_c(agent, observations).tolist() == list(map(agent.act, observations))


def test_a_decoder_is_found_by_name_saved_and_obeyed():
    run = sw.train(Sign, quick(generations=10), neuron="lif", decoder="raffle", threads=1)
    assert run.score > 0.85
    agent = sw.load(run)
    assert agent.design.decoder == Raffle()
    (layer,) = agent.network.layers
    network = agent.network.with_numbers([0 * layer.weights], [0 * layer.bias])
    silent = dataclasses.replace(agent, network=network)
    assert np.mean([silent.act([0.5]) for _ in range(1000)]) == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize(
    ("base", "actions"), [(sw.Decoder, None), (sw.Decoder, "discrete"), (sw.Voting, "continuous")]
)
def test_a_decoder_with_no_rule_is_refused(base, actions):
    with pytest.raises(sw.SpikewrightError, match="no rule for the decoder Fewest"):
        type("Fewest", (base,), {"actions": actions} if actions else {})()


def test_a_trained_decoders_calibration_does_not_reach_the_next_run():
    decoder = sw.Voting(calibration={"offsets": [1, 2, 3], "advantage_learning": 0.5})
    run = sw.train(Sign, quick(generations=1), neuron="lif", decoder=decoder, threads=1)
    assert run.experiment.decoder.calibration is run.agent.design.decoder.calibration is None


@pytest.mark.parametrize(
    ("floor", "cause"), [([0, 1], r"broadcast to .*\[1, 3\]"), ([1, 0, -1], "must rise")]
)
def test_receptors_that_do_not_fit_are_refused(monkeypatch, floor, cause):
    monkeypatch.setattr(Thirds, "receptors", lambda *_: sw.Receptors(np.array(floor), current=1))
    with pytest.raises(sw.SpikewrightError, match=cause):
        sw.train(Sign, quick(), neuron="lif", encoder=Thirds(edge=9), threads=1)


@pytest.mark.parametrize(
    ("kind", "member"),
    [(Thirds, "bank"), (Thirds, "receptors")]
    + [(Guessing, each) for each in ("defaults", "rounds", "start")],
)
def test_a_missing_member_is_named(monkeypatch, kind, member):
    monkeypatch.delattr(kind, member)
    with pytest.raises(sw.SpikewrightError, match=f"{kind.__name__} must define `{member}`"):
        sw.train(Sign, Guessing(), neuron="lif", encoder=Thirds(edge=9), threads=1)


def test_a_method_trains_resumes_and_is_tuned():
    method = Guessing(validate_every=1, validation_episodes=8, test_episodes=8)
    run = sw.train("toys:Sign-v0", method, threads=1)
    assert run.score > 0.85
    assert [each["made"] for each in run.metrics] == [*range(1, 13)]
    with pytest.raises(KeyboardInterrupt):
        sw.train("toys:Sign-v0", method, threads=1, out="broken", callback=interrupt)
    assert outcome(sw.resume("broken", threads=1)) == outcome(run)
    study = sw.tune("toys:Sign-v0", method, trials=3, workers=1, out="study")
    assert len({str(each.settings) for each in study.records}) == 3
