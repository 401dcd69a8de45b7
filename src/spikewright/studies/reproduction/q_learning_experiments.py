"""The Q-learning paper's experiments, and the same comparisons at a smaller size."""

from typing import Any

from spikewright.studies.reproduction.protocol import PaperExperiment

NEURONS = ("lif", "ternary", "asymmetric")
# Table 4, for each of those.
GAMES: dict[str, list[tuple[float, float]]] = {
    "BeamRider": [(2069, 580.4), (1518.6, 529.7), (4000, 967.25)],
    "Boxing": [(79.3, 9.5), (49.1, 18.5), (79.1, 7.1)],
    "Breakout": [(207.7, 64), (23.6, 6.5), (252.14, 70)],
    "CrazyClimber": [(53230, 11660), (4240, 1110), (54190, 13921)],
    "Gopher": [(1842, 465), (1162, 564.06), (2111.1, 648)],
    "Jamesbond": [(185, 109), (120, 52), (250, 140)],
    "SpaceInvaders": [(457, 64.8), (324, 102.3), (655, 123.7)],
}
SMALL_GAMES = ("Breakout", "SpaceInvaders")
COMPARED = (*NEURONS, "ternary-printed", "relu")
ABLATIONS = ("lif-learned", "ternary-learned", "asymmetric-both")
OUR_STEPS = {"Breakout": 400_000, "Jamesbond": 300_000}
"""The Atari games on which our defaults are run."""

_VARIANTS: dict[str, dict[str, Any]] = {
    "printed": {"neuron.printed_reset": True},
    "learned": {"neuron.learn_threshold": True},
    "both": {"neuron.learn_threshold": True},
    "poisson": {"encoder": "poisson"},
}
# A quarter of the default updates, so that 65 runs fit an afternoon on one core.
_SMALL = {"steps": 300_000, "update_every": 32, "environments": 32, "validate_every": 10}
_PAPER_SECONDS_PER_STEP, _OUR_SECONDS_PER_STEP, _SMALL_SECONDS = 0.038, 0.006, 150


def experiments() -> list[PaperExperiment]:
    paper = [
        _paper(game, neuron)._replace(published=figures)
        for game, own in GAMES.items()
        for neuron, figures in zip(NEURONS, own, strict=True)
    ]
    paper += [_paper("Breakout", name) for name in (*ABLATIONS, "asymmetric-poisson")]
    small = [_small(game, name) for game in SMALL_GAMES for name in COMPARED]
    small += [_small("Breakout", name) for name in ABLATIONS]
    ours = [_ours(game, steps) for game, steps in OUR_STEPS.items()]
    return [*paper, *small, *ours]


def _settings(name: str) -> dict[str, Any]:
    neuron, _, variant = name.partition("-")
    return {"neuron": neuron, **_VARIANTS.get(variant, {})}


def _paper(game: str, name: str) -> PaperExperiment:
    settings = {"preset": "ternary-dqn", **_settings(name)}
    seconds = 10**6 * _PAPER_SECONDS_PER_STEP
    return PaperExperiment(f"paper/{game}/{name}", f"ALE/{game}-v5", settings, 1, seconds)


def _small(game: str, name: str) -> PaperExperiment:
    task, settings = f"MinAtar/{game}-v1", _SMALL | _settings(name)
    return PaperExperiment(f"minatar/{game}/{name}", task, settings, 5, _SMALL_SECONDS)


def _ours(game: str, steps: int) -> PaperExperiment:
    name, seconds = f"defaults/{game}/asymmetric", steps * _OUR_SECONDS_PER_STEP
    return PaperExperiment(name, f"ALE/{game}-v5", {"steps": steps}, 1, seconds)
