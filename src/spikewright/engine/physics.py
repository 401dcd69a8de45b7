"""The equations of Gymnasium's classic control tasks, on lanes.

`move(state, action)` gives the next state, the reward and whether the episode has terminated.
`observe(state)` gives the observation, before it is rounded to float32.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from spikewright.engine.compiler import inline
from spikewright.engine.lanes import double, single, where
from spikewright.engine.trigonometry import sin_cos, wrap

State = tuple[Any, ...]
Outcome = tuple[State, Any, Any]


class Physics(NamedTuple):
    move: Callable[[State, Any], Outcome]
    observe: Callable[[State], State]
    low: tuple[float, ...]
    high: tuple[float, ...]
    """Episodes start uniformly between `low` and `high`."""


@inline
def _clip(value: Any, low: float, high: float) -> Any:
    return min(max(value, low), high)


@inline
def _whole_state(state: State) -> State:
    return state


@inline
def _move_cart_pole(state: State, action: Any) -> Outcome:
    x, speed, angle, spin = state
    gravity, pole_mass, total_mass, half_length, dt = 9.8, 0.1, 1.1, 0.5, 0.02
    leverage = pole_mass * half_length / total_mass
    sin, cos = sin_cos(angle)
    push = (2 * action - 1) * (10 / total_mass) + leverage * spin * spin * sin
    twist = (gravity * sin - cos * push) / (half_length * 4 / 3 - leverage * cos * cos)
    acceleration = push - leverage * twist * cos
    x, angle = x + dt * speed, angle + dt * spin
    fallen = (abs(x) > 2.4) | (abs(angle) > 12 * 2 * math.pi / 360)
    return (x, speed + dt * acceleration, angle, spin + dt * twist), 1.0, fallen


@inline
def _acrobot_rates(state: State, torque: Any) -> State:
    """For links of unit mass, length and inertia, with their weight at the middle."""
    upper, lower, upper_spin, lower_spin = state
    upper_sin, upper_cos = sin_cos(upper)
    sin, cos = sin_cos(lower)
    inertia, coupling = 3.5 + cos, 1.25 + 0.5 * cos
    lower_pull = 4.9 * (upper_sin * cos + upper_cos * sin)
    upper_pull = 14.7 * upper_sin + lower_pull - sin * lower_spin * (0.5 * lower_spin + upper_spin)
    ratio = coupling / inertia
    drive = torque + ratio * upper_pull - 0.5 * upper_spin * upper_spin * sin - lower_pull
    lower_twist = drive / (1.25 - coupling * ratio)
    return upper_spin, lower_spin, -(coupling * lower_twist + upper_pull) / inertia, lower_twist


@inline
def _ahead(state: State, rates: State, dt: float) -> State:
    return (
        state[0] + dt * rates[0],
        state[1] + dt * rates[1],
        state[2] + dt * rates[2],
        state[3] + dt * rates[3],
    )


@inline
def _move_acrobot(state: State, action: Any) -> Outcome:
    dt, probe, moved = 0.2, state, state
    for share, reach in ((1 / 6, 0.5), (1 / 3, 0.5), (1 / 3, 1.0), (1 / 6, 0.0)):  # Runge-Kutta
        rates = _acrobot_rates(probe, action - 1)
        moved, probe = _ahead(moved, rates, share * dt), _ahead(state, rates, reach * dt)
    upper, lower = wrap(moved[0]), wrap(moved[1])
    upper_spin = _clip(moved[2], -4 * math.pi, 4 * math.pi)
    lower_spin = _clip(moved[3], -9 * math.pi, 9 * math.pi)
    risen = -sin_cos(upper)[1] - sin_cos(upper + lower)[1] > 1
    return (upper, lower, upper_spin, lower_spin), double(risen) - 1, risen


@inline
def _observe_acrobot(state: State) -> State:
    upper_sin, upper_cos = sin_cos(state[0])
    lower_sin, lower_cos = sin_cos(state[1])
    return upper_cos, upper_sin, lower_cos, lower_sin, state[2], state[3]


@inline
def _drive(state: State, force: Any, goal: float) -> tuple[State, Any]:
    position, speed = state
    speed = _clip(speed + (force - 0.0025 * sin_cos(3 * position)[1]), -0.07, 0.07)
    position = _clip(position + speed, -1.2, 0.6)
    speed = where((position == -1.2) & (speed < 0), 0.0, speed)
    return (position, speed), (position >= goal) & (speed >= 0)


@inline
def _move_mountain_car(state: State, action: Any) -> Outcome:
    state, arrived = _drive(state, (action - 1) * 0.001, 0.5)
    return state, -1.0, arrived


@inline
def _move_continuous_car(state: State, action: Any) -> Outcome:
    (position, speed), arrived = _drive(state, action * 0.0015, 0.45)
    reward = 100 * double(arrived) - 0.1 * action * action
    return (double(single(position)), double(single(speed))), reward, arrived


@inline
def _move_pendulum(state: State, torque: Any) -> Outcome:
    angle, spin = state
    lean, dt = wrap(angle), 0.05
    cost = lean * lean + 0.1 * spin * spin + 0.001 * torque * torque
    spin = _clip(spin + (15 * sin_cos(angle)[0] + double(3 * single(torque))) * dt, -8.0, 8.0)
    return (angle + spin * dt, spin), -cost, cost < 0


@inline
def _observe_pendulum(state: State) -> State:
    sin, cos = sin_cos(state[0])
    return cos, sin, state[1]


PHYSICS = {
    "CartPoleEnv": Physics(_move_cart_pole, _whole_state, (-0.05,) * 4, (0.05,) * 4),
    "AcrobotEnv": Physics(_move_acrobot, _observe_acrobot, (-0.1,) * 4, (0.1,) * 4),
    "MountainCarEnv": Physics(_move_mountain_car, _whole_state, (-0.6, 0.0), (-0.4, 0.0)),
    "Continuous_MountainCarEnv": Physics(
        _move_continuous_car, _whole_state, (-0.6, 0.0), (-0.4, 0.0)
    ),
    "PendulumEnv": Physics(_move_pendulum, _observe_pendulum, (-math.pi, -1.0), (math.pi, 1.0)),
}
"""By the name of the Gymnasium class that each one stands in for."""
