"""The engine's front door, and the only place that chooses between its two families of kernels.

The population kernels give a lane to each episode, and take one sparse layer between receptors and
a decoder of spikes. The layer kernels give a lane to each neuron, and take any network.
"""

import math
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikewright.core.errors import SpikewrightError
from spikewright.engine.controllers.base import Controller
from spikewright.engine.controllers.layers import LayerController
from spikewright.engine.controllers.population import PopulationController
from spikewright.engine.layers.threads import chunks
from spikewright.engine.network import Population
from spikewright.engine.physics import Physics
from spikewright.engine.population import rows as row_kernel
from spikewright.engine.population.layout import lay_out
from spikewright.model.design import Design
from spikewright.model.encoders import Direct
from spikewright.model.layers import Sparse
from spikewright.model.spaces import not_a_number

Features = NDArray[np.float64]
Sharing = Callable[[Callable[[Any], Any], Sequence[Any]], Any]

_WORK_PER_JOB = 2**25  # Synapse steps: a few milliseconds.
_ROWS_PER_JOB, _RECORDINGS_PER_JOB = 4096, 256


def controller_for(
    population: Population, batch: int | None = None, record: bool = False
) -> Controller:
    kind = PopulationController if fills_lanes(population) else LayerController
    return kind(population, batch, record)


def fills_lanes(population: Population) -> bool:
    """Whether it can play many episodes at once, and so whole ones in compiled physics."""
    design, (layer, *others) = population.design, population.wiring.layers
    return (
        _has_compiled_coding(design)
        and isinstance(layer, Sparse)
        and not others
        and layer.neuron == design.neuron
        and all(getattr(layer, name) == value for name, value in design.ports.items())
    )


def physics_for(population: Population, find: Callable[[], Physics | None]) -> Physics | None:
    """The task's compiled physics, which take a trial to find, if its kernels can use them."""
    return find() if fills_lanes(population) else None


def warm_ups(design: Design) -> list[Population]:
    """What to run so that kernels are compiled, where no network is needed to tell which."""
    return [Population.blank(design)] if _has_compiled_coding(design) else []


def decide_rows(
    population: Population,
    features: Features,
    rows: NDArray[np.intp],
    seed: int | None = 0,
    graded: bool = False,
    share: Sharing = map,
) -> NDArray[Any]:
    """Each member's choice[member, row] for these `rows` of `features`, each from rest.

    If `graded`, it is the evidence[member, choice, row] behind that instead. With no seed, a
    row's values decide its random draws, so that equal rows agree.
    """
    decide = _on_lanes if fills_lanes(population) else _on_layers
    size = sum(each[0].size for each in (*population.weights, *population.biases))
    # The members of a job each pay for the neurons of all, so are few.
    count = math.ceil(_WORK_PER_JOB / size / population.design.window / max(len(rows), 1))
    spans = np.split(rows, range(_ROWS_PER_JOB, len(rows), _ROWS_PER_JOB))
    firsts = range(0, len(population), count)

    def work(job: tuple[int, NDArray[np.intp]]) -> NDArray[Any]:
        first, own = job
        given, episodes = (
            np.ascontiguousarray(features[own], float),
            np.zeros((len(own), 2), np.int64),
        )
        if seed is not None:
            episodes[:, 0] = own + seed % 2**29
        elif population.design.is_random:
            episodes[:, 0] = list(map(zlib.crc32, given + 0.0))  # Or -0.0 would differ from 0.0.
        return np.asarray(decide(population[first : first + count], given, episodes, graded))

    return np.asarray(np.concatenate(_joined(work, firsts, spans, share)))


def decide_samples(
    population: Population,
    features: Features,
    starts: NDArray[np.intp],
    lengths: NDArray[np.intp],
    graded: bool = False,
    share: Sharing = map,
) -> NDArray[Any]:
    """As `decide_rows`, for all samples of these recordings, end to end. Each starts from rest."""
    design = population.design
    is_direct = isinstance(design.encoder, Direct) and not design.decoder.reads_spikes
    if not (is_direct and design.carry_state and design.window == design.frames.stack == 1):
        raise SpikewrightError(
            "whole recordings need the direct encoder, a readout, a window of 1 and carry_state; "
            "use act"
        )

    def work(job: tuple[int, slice]) -> NDArray[Any]:
        member, span = job
        scaling, network = population.member(member)
        own = zip(starts[span], lengths[span], strict=True)
        recordings = [scaling.scaled(features[start : start + length]) for start, length in own]
        readout = np.concatenate(network.simulate_each(recordings)).astype(float)
        if design.actions.kind == "continuous":
            return design.actions.from_shares(readout)[:, 0]
        return readout.T if graded else readout.argmax(axis=1)

    members, spans = range(len(population)), chunks(len(starts), _RECORDINGS_PER_JOB)
    return np.array(_joined(work, members, spans, share))


def _joined(
    work: Callable[[Any], Any], members: range, spans: Sequence[Any], share: Sharing
) -> list[NDArray[Any]]:
    """For each of `members`, its `work` on all the spans, end to end."""
    parts = iter(share(work, [(member, span) for member in members for span in spans]))
    return [np.concatenate([next(parts) for _ in spans], -1) for _ in members]


def _on_lanes(population: Population, features: Features, episodes: Any, graded: bool) -> Any:
    design, layout = population.design, lay_out(population)
    results = row_kernel.Results.of(design, len(population), len(features), graded)
    row_kernel.seat_everywhere(layout, 0)
    if (spoilt := row_kernel.kernel_for(design)(layout, features, episodes, None, results)) >= 0:
        raise not_a_number(spoilt)
    found = results.evidence(design) if graded else results.actions[:, 0].astype(np.intp)
    return found[..., : len(features)]


def _on_layers(population: Population, features: Features, episodes: Any, graded: bool) -> Any:
    controller, found = LayerController(population, len(features), record=False), []
    for member in range(len(population)):
        controller.reset(member=member)
        controller.state.episodes[:] = episodes
        choices = controller.act(features)
        found.append(controller.evidence() if graded else choices)
    return np.array(found)


def _has_compiled_coding(design: Design) -> bool:
    return design.has_receptors and design.decoder.reads_spikes
