"""A trained agent: everything that acting needs."""

import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import count
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from spikewright.agents import file as agent_file
from spikewright.agents.costs import Activity
from spikewright.agents.importing import bare, nir_network
from spikewright.agents.importing.nir_file import is_nir
from spikewright.core import storage
from spikewright.core.errors import SpikewrightError
from spikewright.core.seeds import stream
from spikewright.engine.controllers.base import Controller
from spikewright.engine.dispatch import controller_for
from spikewright.engine.network import Network, Population
from spikewright.model.calibration import Calibration
from spikewright.model.design import Design
from spikewright.model.examples import Examples, read_examples
from spikewright.model.scaling import Scaling
from spikewright.model.schema import Schema
from spikewright.model.state import Record, State
from spikewright.tasks.source import Factory, Source

MAX_BATCH = 1_000_000
_IDLE_CONTROLLERS = 4


@dataclasses.dataclass(frozen=True, eq=False)
class Agent:
    """Turns observations into actions: by `step` with your state, or by `act` with its own."""

    design: Design
    scaling: Scaling
    network: Network
    source: Source
    """What it was trained on."""
    activity: Activity | None = None
    seen_rows: NDArray[np.uint64] | None = None
    """If that was a table, a sorted hash of each row that it was trained or validated on."""
    factory: Factory | None = None
    """The user's function that makes the environment. It is never saved."""
    examples: Examples | None = None
    """Inputs that stand in for a task. They are never saved."""
    _measured_on: tuple[Any, ...] = ()
    """What `activity` holds for. `dataclasses.replace` hands it on, and so shows a change."""

    def __post_init__(self) -> None:
        self.network.require_design(self.design)
        self.scaling.require_features(0 if self.design.picture else self.design.observations.size)
        # A decoder is calibrated, and a table's columns relearned, with no change to any spike.
        decoder = self.design.decoder.model_copy(update={"calibration": None})
        coding = dict(self.design, decoder=decoder, observations=None)
        own = self.network, coding, *(each.tobytes() for each in self.scaling)
        if self._measured_on not in ((), own):
            vars(self)["activity"] = None
        vars(self)["_measured_on"] = own if self.activity else ()

    def initial_state(
        self, batch: int | None = None, seed: int | Sequence[int] | None = None
    ) -> State:
        """The state in which an episode begins, or each of a `batch` of episodes.

        The seed decides any random spikes, ties or actions. Row n of a batch has seed + n, unless
        each is given its own. Without a seed, each call gives fresh draws, in a repeatable order.
        """
        if batch is not None and (
            not isinstance(batch, int | np.integer) or not 0 < batch <= MAX_BATCH
        ):
            raise SpikewrightError(f"a batch must have 1 to {MAX_BATCH:,} rows, not {batch!r}")
        state = State.initial(self.design, self.network.layers, batch and int(batch))
        seeds = np.asarray(next(self._fresh) if seed is None else seed, object)
        if seeds.shape not in ((), ((rows := len(state.episodes)),)):
            raise SpikewrightError(f"the seed must be a whole number, or a list of {rows}")
        own = [_whole(each) % 2**63 for each in seeds.flat]
        state.episodes[:, 0] = own if seeds.ndim else own + np.arange(rows)
        return state

    def step(self, observation: Any, state: State, mask: Any = None) -> tuple[Any, State]:
        """The action and the next state. It changes neither the agent nor `state`.

        Under the state of a batch, observations and actions are as in a Gymnasium `VectorEnv`.
        `mask` is the environment's `info["action_mask"]`, or True if every choice is legal.
        """
        if not isinstance(state, State):
            raise SpikewrightError("step takes an observation, and a state from initial_state()")
        self._require_mask(mask)
        # Taken out while in use, so that threads can share an agent.
        controller = self._idle.pop(state.batch, None) or controller_for(
            self.population, state.batch
        )
        controller.state.assign(state)
        try:
            result = controller.act(observation, mask), controller.state.copy()
        except SpikewrightError as error:
            rows = f"a batch of {state.batch}" if state.batch else "one episode, not a batch"
            raise SpikewrightError(f"{error} (the state is of {rows})") from None
        self._idle[state.batch] = controller
        for batch in list(self._idle)[:-_IDLE_CONTROLLERS]:
            self._idle.pop(batch, None)
        return result

    def reset(self, seed: int | None = None) -> None:
        """Begin an episode for `act`. Without a seed, its draws follow from the last seed."""
        if seed is not None or "_controller" not in vars(self):
            vars(self)["_resets"] = _seeds_from(_whole(seed or 0))
        self._controller.reset(next(self._resets) % 2**63)

    def act(self, observation: Any, mask: Any = None) -> Any:
        """`step`, on a state that the agent keeps. Give each environment its own copy of it."""
        self._require_mask(mask)
        return self._controller.act(observation, mask)

    def record(
        self, observations: Iterable[Any], seed: int = 0, masks: Iterable[Any] | None = None
    ) -> Record:
        """The actions, spikes and potentials of an episode in which it sees these in turn.

        Masks change only the actions, so they may be left out.
        """
        if not np.iterable(observations) or not (observations := list(observations)):
            raise SpikewrightError("there is nothing to record; give a list of observations")
        masks = [None] * len(observations) if masks is None else masks
        if not np.iterable(masks) or len(masks := list(masks)) != len(observations):
            raise SpikewrightError("record takes a list of masks, with one for each observation")
        controller = controller_for(self.population, record=True)
        controller.reset(_whole(seed) % 2**63)
        return controller.record(observations, masks)

    def q_values(self, observation: Any) -> NDArray[np.float32]:
        """In place of `act`, the return that it expects from each action."""
        self._controller.act(observation)
        return self.design.decoder.calibrated.q_values(self._controller.q_values()[0])

    @property
    def schema(self) -> Schema:
        """The columns and labels of the table that it was trained on."""
        if self.design.observations.table is None:
            raise SpikewrightError(
                "the agent acts in an environment, and was not trained on a table"
            )
        return self.design.observations.table

    def predict(self, rows: Any) -> NDArray[Any]:
        """The label or the number of each row: of a file, a data frame, or an array[row, feature].

        Recordings are such a table, [case, channel, time], or a list of [channel, time]. There is
        an answer for each, or as in training for each of their samples, end to end.
        """
        return self.schema.spelt(self.classify(rows))

    def classify(self, rows: Any, graded: bool = False) -> NDArray[Any]:
        """The action behind each such answer, which is a place in `schema.labels` or the number."""
        if graded and self.schema.is_numeric:
            raise SpikewrightError("the agent predicts a number, which has no probabilities")
        samples, answered = self.source.questions(rows, self.schema)
        return np.asarray(samples.decide(self.population, answered, graded=graded)[0])

    def predict_proba(self, rows: Any) -> NDArray[np.float64]:
        """[row, class], at the classes' real frequencies. `predict` favours rare ones more."""
        return self.design.decoder.calibrated.probabilities(self.classify(rows, graded=True))

    def make_env(self, **arguments: Any) -> Any:
        """The environment as it was in training, with `arguments` such as `render_mode` on top."""
        return self.source.with_arguments(arguments).maker(self.factory)()

    def save(self, path: str | os.PathLike[str]) -> None:
        agent_file.write(storage.user_path(path), vars(self))

    def with_examples(self, example: Any) -> Self:
        """With inputs, [step, batch, ...] or [step, ...], on which to inspect and export it."""
        if example is None:
            return self
        examples = read_examples(example, self.design)
        changes: dict[str, Any] = {"examples": examples, "activity": None}
        if self.source.is_import:
            changes |= bare.with_room(self.design, self.network, self.scaling, examples)
        return dataclasses.replace(self, **changes)

    def calibrated(self, calibration: Calibration | None) -> Self:
        decoder = self.design.decoder.model_copy(update={"calibration": calibration})
        design = self.design.model_copy(update={"decoder": decoder})
        return dataclasses.replace(self, design=design) if calibration else self

    @cached_property
    def population(self) -> Population:
        """The agent as the engine takes it."""
        return Population.of(self.design, self.network, self.scaling)

    def _require_mask(self, mask: Any) -> None:
        # It never tried an illegal action, and so may well think it the best.
        if mask is None and self.design.actions.masked:
            raise SpikewrightError(
                "the agent was trained with action masks, and could act illegally without one; "
                "pass mask=info['action_mask'], or mask=True if every action is legal"
            )

    @cached_property
    def _controller(self) -> Controller:
        return controller_for(self.population)

    @cached_property
    def _idle(self) -> dict[int | None, Controller]:
        return {}

    @cached_property
    def _fresh(self) -> Iterator[int]:
        return _seeds_from(0)

    @cached_property
    def _resets(self) -> Iterator[int]:
        return _seeds_from(0, first=1)  # Acting with no reset has used the seed itself.

    def __getstate__(self) -> dict[str, Any]:
        """A copy starts at the beginning of an episode."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def __repr__(self) -> str:
        size = f"{self.network.neurons} {self.design.neuron.name} neurons"
        return f"<Agent for {self.source.task}: {size}, {self.network.synapses} synapses>"


AgentLike = Agent | str | os.PathLike[str]


def load(
    path: str | os.PathLike[str], *, env: Factory | None = None, example: Any = None, **graph: Any
) -> Agent:
    """The agent in a file, a run folder or a NIR graph. Nothing in the file is imported or run.

    An agent with your own neuron loads once that neuron's class is defined. `env` is your function
    that makes the environment, if there was one; only scoring needs it. `example` is inputs that
    stand in for a task. `graph` is what a NIR file does not say: `reset`, `window`, `output`,
    `time_step`, `written_by` and `last_fires`.
    """
    file = storage.user_path(path)
    if graph and file.exists() and not is_nir(file):
        raise SpikewrightError(f"{next(iter(graph))} is for a NIR graph, and {file} is none")
    with nir_network.read(file, graph) if is_nir(file) else agent_file.read(file) as parts:
        agent = Agent(**parts, factory=env)
    return agent.with_examples(example)


def loaded(agent: AgentLike) -> Agent:
    agent = getattr(agent, "agent", agent)  # A run's own agent knows its factory.
    return agent if isinstance(agent, Agent) else load(agent)


def _whole(seed: Any) -> int:
    if not isinstance(seed, int | np.integer):
        raise SpikewrightError(f"the seed must be a whole number, not {seed!r:.40}")
    return int(seed)


def _seeds_from(seed: int, first: int = 0) -> Iterator[int]:
    def nth(number: int) -> int:
        return int(stream(seed % 2**64, "episodes", number).integers(2**31)) if number else seed

    return map(nth, count(first))
