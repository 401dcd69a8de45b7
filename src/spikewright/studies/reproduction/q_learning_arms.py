"""The Q-learning paper's experiments, and the same comparisons at a smaller size."""

from typing import Any

from spikewright.studies.reproduction.protocol import Arm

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


def arms() -> list[Arm]:
    paper = [
        _paper(game, neuron)._replace(published=figures)
        for game, own in GAMES.items()
        for neuron, figures in zip(NEURONS, own, strict=True)
    ]
    paper += [_paper("Breakout", name) for name in (*ABLATIONS, "asymmetric-poisson")]
    small = [_small(game, name) for game in SMALL_GAMES for name in COMPARED]
    small += [_small("Breakout", name) for name in ABLATIONS]
    ours = [
        Arm(
            f"defaults/{game}/asymmetric",
            f"ALE/{game}-v5",
            {"steps": steps},
            1,
            steps * _OUR_SECONDS_PER_STEP,
        )
        for game, steps in OUR_STEPS.items()
    ]
    return [*paper, *small, *ours]


def _settings(name: str) -> dict[str, Any]:
    neuron, _, variant = name.partition("-")
    return {"neuron": neuron, **_VARIANTS.get(variant, {})}


def _paper(game: str, name: str) -> Arm:
    settings = {"preset": "ternary-dqn", **_settings(name)}
    return Arm(
        f"paper/{game}/{name}", f"ALE/{game}-v5", settings, 1, 10**6 * _PAPER_SECONDS_PER_STEP
    )


def _small(game: str, name: str) -> Arm:
    settings = {**_SMALL, **_settings(name)}
    return Arm(f"minatar/{game}/{name}", f"MinAtar/{game}-v1", settings, 5, _SMALL_SECONDS)
