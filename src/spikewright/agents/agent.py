"""A trained agent: everything that acting needs, and the file that holds it."""

import dataclasses
import os
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from spikewright.agents import migrations
from spikewright.core import storage
from spikewright.core.errors import SpikewrightError
from spikewright.core.seeds import stream
from spikewright.core.settings import Settings
from spikewright.engine import classifying
from spikewright.engine.cohort import Cohort, reaching_outputs
from spikewright.engine.network import Network
from spikewright.model.design import Design
from spikewright.model.layers import FeedForward, Layer, as_image
from spikewright.model.neurons import Neuron
from spikewright.model.scaling import Scaling
from spikewright.model.schema import Schema
from spikewright.tasks import paths
from spikewright.tasks.source import Factory, Source

if TYPE_CHECKING:
    from spikewright.engine.controller import Players

AGENT_FILE = "agent.safetensors"
FORMAT_VERSION = 2


class Activity(Settings):
    """Means per decision, measured in play."""

    spikes: float
    synaptic_operations: float
    """Pairs of an input and a weight of which neither is zero."""
    multiply_accumulates: float
    """Those of them whose input is more than a spike."""
    activations: float
    """The spikes, without those of a deep network's encoder."""


@dataclasses.dataclass(frozen=True, eq=False)
class Agent:
    """Turns observations into actions. It has state, so give each environment a copy of its own."""

    design: Design
    scaling: Scaling
    network: Network | FeedForward
    source: Source
    """What it was trained on."""
    activity: Activity | None = None
    factory: Factory | None = None
    """The user's function that makes the environment. It is never saved."""
    sharpness: float = 1.0
    """For a classifier, what one more spike adds to a class's log-probability."""
    advantage_learning: float = 0.0
    """How strong that was in training. It widened the gaps between the network's Q-values."""
    seen_rows: NDArray[np.uint64] | None = None
    """For a classifier, a sorted hash of each row that it was trained or validated on."""
    offsets: tuple[float, ...] | None = None
    """For unbalanced classes, what is added to each one's log-probability."""

    def __post_init__(self) -> None:
        design, network, features = self.design, self.network, self.design.observations.size
        if isinstance(network, FeedForward) != design.is_deep:
            raise SpikewrightError("the network is not of the kind that the design names")
        if isinstance(network, FeedForward):
            ends = as_image(design.input_shape), (design.outputs, 1, 1)
            if (network.shapes[0], network.shapes[-1]) != ends:
                raise SpikewrightError("the network does not fit the observations and actions")
            if not all(design.neuron.may_become(layer.neuron) for layer in network.layers[:-1]):
                raise SpikewrightError("a layer's neuron is not the one that the design names")
            network.require_size(design.window)
            features *= design.observations.picture is None
        elif network.neuron != design.neuron:
            raise SpikewrightError("the network's neuron is not the one that the design names")
        elif network.neurons < design.inputs + design.outputs:
            raise SpikewrightError("the network has too few neurons for its inputs and outputs")
        if not 0 < self.sharpness < 1e6:
            raise SpikewrightError("a classifier's sharpness must be a positive number")
        if self.offsets is not None and (
            len(self.offsets) != len(self.schema.labels) or not np.isfinite(self.offsets).all()
        ):
            raise SpikewrightError("a classifier's offsets must be one number for each class")
        if not 0 <= self.advantage_learning < 1:
            raise SpikewrightError("the strength of advantage learning must lie from 0 to 1")
        seen = self.seen_rows
        if seen is not None and (seen.dtype != np.uint64 or seen.ndim != 1):
            raise SpikewrightError("the hashes of a classifier's rows must be a vector of uint64")
        self.scaling.require_features(features)

    def reset(self, seed: int | None = None) -> None:
        """Start an episode. The seed decides any random spikes, ties or actions.

        Without one, they are fresh draws that follow from the last seed, which at first is 0.
        """
        state = vars(self)
        last, count = state.get("_episode", (0, 0 if "_controller" in state else -1))
        last, count = state["_episode"] = (last, count + 1) if seed is None else (int(seed), 0)
        self._controller.reset(
            int(stream(last % 2**64, "episodes", count).integers(2**31)) if count else last
        )

    def act(self, observation: Any) -> Any:
        """The action for `observation`, ready for `env.step`."""
        return self._controller.act(observation)

    def q_values(self, observation: Any) -> NDArray[np.float32]:
        """In place of `act`, what a deep agent expects from each action."""
        if not self.design.is_deep:
            raise SpikewrightError("only an agent from dqn has Q-values; use act")
        values: NDArray[np.float32] = self._controller.values(observation)
        return np.asarray(values + np.float32(self.advantage_learning) * (values.max() - values))

    @property
    def schema(self) -> Schema:
        """A classifier's columns and labels."""
        if self.design.observations.table is None:
            raise SpikewrightError(
                "the agent acts in an environment, and was not trained on a table"
            )
        return self.design.observations.table

    def predict(self, rows: Any) -> NDArray[np.str_]:
        """The label of each row: of a file, a data frame, or an array[row, feature]."""
        return np.array(self.schema.labels)[self.classify(rows)]

    def classify(self, rows: Any) -> NDArray[np.intp]:
        """The same, as places in `schema.labels`."""
        return classifying.classes(*self._batch(rows), None)[0]  # type: ignore[no-any-return]

    def predict_proba(self, rows: Any) -> NDArray[np.float64]:
        """[row, class], at the classes' real frequencies. `predict` favours rare ones more."""
        evidence = classifying.evidence(*self._batch(rows), None)[0]
        logits = evidence * self.sharpness + np.reshape(self.offsets or 0.0, (-1, 1))
        return np.exp(classifying.log_probabilities(logits, 1.0).T)

    def _batch(self, rows: Any) -> tuple[Cohort, NDArray[np.float64], NDArray[np.intp]]:
        schema = self.schema
        if isinstance(rows, np.ndarray | list | tuple):
            features = schema.completed(rows)
        else:
            from spikewright.tasks.tables.dataset import features_in

            features = features_in(rows, schema, self.source.table)
        return self.evolved(), features, np.arange(len(features))

    def make_env(self, **arguments: Any) -> Any:
        """The environment as it was in training, with `arguments` such as `render_mode` on top."""
        return self.source.with_arguments(arguments).maker(self.factory)()

    def save(self, path: str | os.PathLike[str]) -> None:
        file, (header, arrays) = storage.user_path(path), self.state()
        header["source"] = paths.shareable(self.source, file.parent).describe()
        storage.write_atomically(file, storage.pack("agent", FORMAT_VERSION, header, arrays))

    @cached_property
    def _controller(self) -> Any:
        from spikewright.engine.controller import controller_for

        return controller_for(self.cohort())

    def __getstate__(self) -> dict[str, Any]:
        """A copy starts at the beginning of an episode."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def __repr__(self) -> str:
        size = f"{self.network.neurons} {self.design.neuron.name} neurons"
        return f"<Agent for {self.source.task}: {size}, {self.network.synapses} synapses>"

    def cohort(self) -> "Players":
        """The agent as the engine takes it."""
        from spikewright.engine.layers.controller import DeepCohort

        if isinstance(self.network, FeedForward):
            return DeepCohort(self.design, self.scaling, self.network)
        return self.evolved()

    def evolved(self) -> Cohort:
        """The same, where the network is known to be recurrent."""
        network, scaling = self.network, Scaling(*(each[None] for each in self.scaling))
        assert isinstance(network, Network)
        weights, bias = network.weights[None], network.bias[None]
        return Cohort(self.design, network.pre, network.post, weights, bias, scaling)

    @classmethod
    def of(cls, cohort: Cohort, source: Source) -> Self:
        """The cohort's first network, without what cannot affect its actions."""
        design, weights, bias = cohort.design, cohort.weights[0], cohort.bias[0]
        pre, post, weights = (array[weights != 0] for array in (cohort.pre, cohort.post, weights))
        kept = reaching_outputs(design, len(bias), pre, post)
        synapses = kept[post]
        kept[: design.inputs] = True
        number = (np.cumsum(kept) - 1).astype(np.int32)
        pre, post = number[pre[synapses]], number[post[synapses]]
        network = Network(design.neuron, pre, post, weights[synapses], bias[kept])
        return cls(design, Scaling(*(values[0] for values in cohort.scaling)), network, source)

    def state(self) -> tuple[dict[str, Any], storage.Arrays]:
        layers = self.network.layers if isinstance(self.network, FeedForward) else (self.network,)
        header: dict[str, Any] = {
            "format": FORMAT_VERSION,
            "design": self.design.describe(),
            "advantage_learning": self.advantage_learning,
            "layers": [layer.describe() for layer in layers],
            "source": self.source.describe(),
            "activity": self.activity and self.activity.describe(),
            **({"sharpness": self.sharpness} if self.design.observations.table else {}),
            **({"offsets": self.offsets} if self.offsets else {}),
        }
        if type(self.design.neuron).__module__ != Neuron.__module__:
            header["response"] = self.design.neuron.response()
        arrays = {
            number: {k: v for k, v in vars(layer).items() if isinstance(v, np.ndarray)}
            for number, layer in enumerate(layers)
        }
        seen = {} if self.seen_rows is None else {"seen_rows": self.seen_rows}
        return header, storage.flatten({"layers": arrays, "scaling": self.scaling, **seen})

    @classmethod
    def restore(cls, header: dict[str, Any], arrays: storage.Arrays) -> Self:
        header, arrays = migrations.agent(header, arrays)
        design, saved = Design(**header["design"]), storage.unflatten(arrays)
        if "response" in header:
            _require_response(design.neuron, header["response"])
        network: Network | FeedForward
        if header["layers"] == [{"kind": "recurrent"}]:
            network = Network(design.neuron, **saved["layers"]["0"])
        else:
            described = enumerate(header["layers"])
            layers = (Layer.restore(each, saved["layers"][str(n)]) for n, each in described)
            network = FeedForward(as_image(design.input_shape), tuple(layers))
        return cls(
            design,
            Scaling(**saved["scaling"]),
            network,
            Source(**header["source"]),
            None if header["activity"] is None else Activity(**header["activity"]),
            sharpness=header.get("sharpness", 1.0),
            advantage_learning=header["advantage_learning"],
            seen_rows=saved.get("seen_rows"),
            offsets=tuple(map(float, header.get("offsets", ()))) or None,
        )


def _require_response(neuron: Neuron, saved: list[float]) -> None:
    if len(own := neuron.response()) != len(saved) or not np.allclose(own, saved):
        raise SpikewrightError(
            f"the equations of the neuron {neuron.name!r} have changed since training; "
            "bring the old ones back, and give the new ones another name"
        )


def load(path: str | os.PathLike[str], *, env: Factory | None = None) -> Agent:
    """The agent in a file or a run folder. Nothing in the file is imported or run.

    An agent with your own neuron loads once that neuron's class is defined. `env` is your function
    that makes the environment, if there was one; only scoring needs it.
    """
    file = storage.user_path(path)
    if not file.exists():
        raise SpikewrightError(f"{path} does not exist; give an agent file or a run folder")
    if file.is_dir() and not (file := file / AGENT_FILE).exists():
        raise SpikewrightError(
            f"{path} holds no agent; give one run's folder, and resume it if it is unfinished"
        )
    with storage.unpack(file, "agent", FORMAT_VERSION) as (header, arrays):
        agent = Agent.restore(header, arrays)
        source = paths.located(agent.source, file.parent)
        return dataclasses.replace(agent, source=source, factory=env)
