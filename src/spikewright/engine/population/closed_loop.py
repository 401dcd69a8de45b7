"""Whole episodes in compiled code: a lane takes the next episode as soon as its own ends."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikewright.engine.compiler import Kernel, inline, step_of
from spikewright.engine.lanes import WIDTH, double, load, load_like, rows, single, store
from spikewright.engine.network import Population
from spikewright.engine.physics import Physics
from spikewright.engine.population.decision import action_row, decide, enter_episode, seat
from spikewright.engine.population.layout import DECISIONS, OBSERVATION, lay_out

# The rows of the world; the task's state follows from _STATE on.
_RETURN, _ENDED, _STATE = range(3)
_IDLE = -1


def play(
    population: Population, physics: Physics, seeds: NDArray[np.int64], limit: int
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """The return and length of each episode in `seeds[network, episode]`, cut at `limit`."""
    returns, lengths = np.zeros(seeds.shape), np.zeros(seeds.shape, np.int64)
    _play_kernel(step_of(type(population.design.neuron)), physics)(
        lay_out(population),
        np.array(seeds, np.int64, order="C"),
        limit,
        rows(_STATE + len(physics.low), np.float64),
        np.full(WIDTH, _IDLE),
        returns,
        lengths,
    )
    return returns, lengths


@cache
def _play_kernel(step: Callable[..., Any], physics: Physics) -> Kernel:
    move, observe, low, high = physics

    def play(
        layout: Any, seeds: Any, limit: int, world: Any, jobs: Any, returns: Any, lengths: Any
    ) -> None:
        ports, episodes = layout.ports, seeds.shape[1]
        started = finished = 0
        store(world, _ENDED, 1.0)
        while True:
            for lane in range(WIDTH):
                if not world[_ENDED, lane]:
                    continue
                seated = jobs[lane] // episodes
                if jobs[lane] != _IDLE:
                    returns[seated, jobs[lane] % episodes] = world[_RETURN, lane]
                    lengths[seated, jobs[lane] % episodes] = ports[DECISIONS, lane]
                    jobs[lane] = _IDLE
                    finished += 1
                if started < seeds.size:
                    network, episode = divmod(started, episodes)
                    if network != seated:
                        seat(layout, lane, network)
                    enter_episode(layout, lane, seeds[network, episode], 0)
                    for variable in range(len(low)):
                        share = start_share(seeds[network, episode], variable)
                        span = high[variable] - low[variable]
                        world[_STATE + variable, lane] = low[variable] + share * span
                    world[_RETURN, lane] = 0
                    jobs[lane] = started
                    started += 1
            if finished == seeds.size:
                return

            for feature, value in enumerate(observe(load_like(world, _STATE, low))):
                store(ports, OBSERVATION + feature, double(single(value)))
            decide(layout, step)
            action = double(single(load(ports, action_row(layout))))
            state, reward, terminated = move(load_like(world, _STATE, low), action)
            ended = terminated | (load(ports, DECISIONS) >= limit)
            store(world, _STATE, state)
            store(world, _RETURN, load(world, _RETURN) + double(reward))
            store(world, _ENDED, double(ended))

    return Kernel(play, step, move, observe)


@inline
def start_share(seed: Any, variable: Any) -> Any:
    """A uniform number in [0, 1) from the SplitMix64 hash: seeding NumPy costs many decisions."""
    bits = np.uint64(seed * 8 + variable + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


def transition(
    physics: Physics, states: NDArray[Any], actions: NDArray[Any]
) -> NDArray[np.float64]:
    """One compiled step from each of `states[row, variable]`, to compare with an environment.

    A row of the result is the reward, 1 if terminated, the next state and its observation.
    """
    variables = len(physics.low)
    world, results = rows(_STATE + 3 * variables, np.float64), []
    for first in range(0, len(states), WIDTH):
        count = min(WIDTH, len(states) - first)
        world[_STATE : _STATE + variables, :count] = states[first : first + count].T
        world[_RETURN, :count] = actions[first : first + count]
        used = _transition_kernel(physics)(world)
        results.append(world[:used, :count].T.copy())
    return np.concatenate(results)


@cache
def _transition_kernel(physics: Physics) -> Kernel:
    move, observe, low, _ = physics

    def transition(world: Any) -> int:
        state, reward, terminated = move(load_like(world, _STATE, low), load(world, _RETURN))
        results = (double(reward), double(terminated), *state, *observe(state))
        store(world, 0, results)
        return len(results)

    return Kernel(transition, move, observe)
