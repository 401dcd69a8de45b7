"""The evolution paper's 42 conditions, and the experiments that test its explanations."""

from itertools import product
from types import SimpleNamespace
from typing import Any

import numpy as np

from spikewright.model.neurons import Izhikevich, Neuron
from spikewright.studies.reproduction.protocol import PaperExperiment, Row

RUNS = 31
THEIRS, HELD_OUT = "champion_score", "score"
"""The paper's measure in a result file, and the score on test episodes or rows."""

CONTROL = {"cartpole": "CartPole-v1", "acrobot": "Acrobot-v1", "mountaincar": "MountainCar-v0"}
TABLES = ("iris", "wine", "breast-cancer")
NEURONS = ("izhikevich", "cuba-lif")
CONTROL_CODINGS: dict[str, Row] = {
    "small": {"encoder": "signed-pair"},
    "large-multiple": {"encoder": "intervals"},
    "large-single": {"encoder": "intervals", "encoder.spikes": "single"},
}
TABLE_CODINGS = {
    f"{short}-{output}": {"encoder": encoder, "decoder": decoder}
    for short, encoder in (("single", "single-spike"), ("temporal", "temporal"))
    for output, decoder in (("first", "first-spike"), ("voting", "voting"))
}
CODED_TASKS = [*product(CONTROL, CONTROL_CODINGS), *product(TABLES, TABLE_CODINGS)]
RESCALED = [*((task, "small") for task in CONTROL), *((task, "temporal-voting") for task in TABLES)]
RESTARTED = [("cartpole", "small"), *product(TABLES, TABLE_CODINGS)]
"""Where LIF is also run from the potential at which the authors' code starts it."""
PROBED = [("mountaincar", "small"), ("wine", "temporal-voting")]
"""Where the open questions are asked."""

# Tables 2, 5, 6, 8 and 10, and Section 3.3: the mean and deviation for each of the NEURONS.
_PUBLISHED = {
    ("cartpole", "small"): ((499.93, 0.35), (120.45, 34.76)),
    ("cartpole", "large-multiple"): ((375.95, 103.08), (289.13, 105.54)),
    ("cartpole", "large-single"): ((343.76, 106.22), (24.69, 0.66)),
    ("acrobot", "small"): ((-120.24, 41.1), (-101.32, 12.21)),
    ("acrobot", "large-multiple"): ((-122.34, 11.84), (-136.52, 18.03)),
    ("acrobot", "large-single"): ((-126.72, 12.96), (-492.62, 2.31)),
    ("mountaincar", "small"): ((-102.25, 3.57), (-200.0, 0.0)),
    ("mountaincar", "large-multiple"): ((-200.0, 0.0), (-200.0, 0.0)),
    ("mountaincar", "large-single"): ((-200.0, 0.0), (-200.0, 0.0)),
    ("iris", "single-first"): ((0.92, 0.03), (0.76, 0.07)),
    ("iris", "single-voting"): ((0.92, 0.02), (0.72, 0.07)),
    ("iris", "temporal-first"): ((0.94, 0.02), (0.71, 0.1)),
    ("iris", "temporal-voting"): ((0.95, 0.01), (0.75, 0.06)),
    ("wine", "single-first"): ((0.96, 0.01), (0.61, 0.07)),
    ("wine", "single-voting"): ((0.97, 0.01), (0.66, 0.06)),
    ("wine", "temporal-first"): ((0.96, 0.01), (0.61, 0.06)),
    ("wine", "temporal-voting"): ((0.97, 0.01), (0.66, 0.06)),
    ("breast-cancer", "single-first"): ((0.96, 0.01), (0.84, 0.04)),
    ("breast-cancer", "single-voting"): ((0.96, 0.01), (0.86, 0.02)),
    ("breast-cancer", "temporal-first"): ((0.96, 0.01), (0.79, 0.04)),
    ("breast-cancer", "temporal-voting"): ((0.96, 0.03), (0.89, 0.02)),
}
# For the small coding and for the large, or for a table.
_SECONDS = {"cartpole": (8, 15), "acrobot": (22, 200), "mountaincar": (5, 45)}
_TABLE_SECONDS = {"iris": 0.2, "wine": 0.3, "breast-cancer": 0.5}
_IZHIKEVICHS_SEARCH = {"weight_range": [-10.0, 10.0], "weight_step": 5.0}  # On a table.
_GAINS = {"cartpole": 130, "acrobot": 130, "mountaincar": 30}


def experiments() -> list[PaperExperiment]:
    published, tuned = [], []
    for (task, coding), pair in _PUBLISHED.items():
        for neuron, figures in zip(NEURONS, pair, strict=True):
            published.append(_experiment("published", task, coding, neuron, published=figures))
            tuned.append(_experiment("tuned", task, coding, neuron, published=figures, trials=100))
    rescaled = [
        _experiment("own-scale", task, coding, "cuba-lif", _own_scale(task, "cuba-lif"))
        for task, coding in RESCALED
    ]
    # Own scale also changes the genes' range and step. This changes nothing else.
    search = {"neuron": "cuba-lif", "weight_unit": 10.0, **_IZHIKEVICHS_SEARCH}
    rescaled += [
        _experiment("own-scale", task, "temporal-voting", "same-search", search) for task in TABLES
    ]
    started = [
        _experiment("authors-start", task, coding, "cuba-lif", {"neuron.v_start": 0.0})
        for task, coding in RESTARTED
    ]
    probes = [
        _experiment("open", task, coding, name, settings, seeds=RUNS if task in TABLES else 15)
        for task, coding in PROBED
        for name, settings in variations(task).items()
    ]
    return [*tuned, *published, *rescaled, *started, *probes]


def variations(task: str) -> dict[str, Row]:
    """Each changes the Izhikevich condition."""
    changes: dict[str, Row] = {"no-adaptation": {"neuron.adaptation": False}}
    changes |= {regime: {"neuron.regime": regime} for regime in ("fast", "bursting", "chattering")}
    changes |= {"doubled": {"generations": 100}}
    changes |= {"inverted": {"encoder.inverted": True}} if task in TABLES else {}
    changes = {name: {"neuron": "izhikevich", **own} for name, own in changes.items()}
    others = {
        name: {"neuron": name, **_own_scale(task, name)}
        for name in ("lif", "ternary", "asymmetric")
    }
    if task in TABLES:  # On MountainCar the published gain draws no spike from it.
        others["cuba-lif-doubled"] = {"neuron": "cuba-lif", "generations": 100}
    return changes | others


def _experiment(
    series: str, task: str, coding: str, name: str, changes: Row | None = None, **more: Any
) -> PaperExperiment:
    codings = CONTROL_CODINGS | TABLE_CODINGS
    settings = {"preset": "neuron-coding", "neuron": name, **codings[coding], **(changes or {})}
    seconds = _TABLE_SECONDS.get(task) or _SECONDS[task][coding != "small"]
    seconds *= settings.get("generations", 50) / 50
    path = f"{series}/{task}/{coding}/{name}"
    return PaperExperiment(path, CONTROL.get(task, task), settings, RUNS, seconds)._replace(**more)


def _own_scale(task: str, name: str) -> Row:
    """The gain and the weights that Izhikevich's neuron gets, in proportion to this one's scale."""
    neuron, theirs = Neuron.resolve(name), Izhikevich()
    if task in TABLES:
        unit = _least_weight(neuron) / _least_weight(theirs)
        return {"weight_unit": unit, **_IZHIKEVICHS_SEARCH}
    # The same observation then makes both start to fire, and the same makes both fire fast.
    own, other = neuron.scale, theirs.scale
    slope = (own.current - own.onset) / (other.current - other.onset)
    return {
        "weight_unit": own.weight / other.weight,
        "encoder.gain": _GAINS[task] * slope,
        "encoder.baseline": own.onset - slope * other.onset,
    }


def _least_weight(neuron: Neuron) -> float:
    """Through which one spike draws another within 10 steps. A table's inputs have no rate."""
    weights = np.ldexp(1 + np.arange(64) / 64, np.arange(-8, 16)[:, None]).ravel()
    params = SimpleNamespace(**neuron.parameters())
    state, fired = neuron.rest(), np.zeros(len(weights))
    for step in range(10):
        current = weights * neuron.synaptic_decay**step
        state, spike = neuron.step(state, current, params, lambda v, at: (v >= at) * 1.0)
        fired += spike
    return float(weights[np.argmax(fired > 0)])
