"""A trained agent: everything that acting needs, and the file that holds it."""

import dataclasses
import os
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from spikewright import storage
from spikewright.design import Design
from spikewright.engine.cohort import Cohort, reaching_outputs
from spikewright.errors import SpikewrightError
from spikewright.network import Network
from spikewright.scaling import Scaling
from spikewright.settings import Settings
from spikewright.tasks.source import Factory, Source

if TYPE_CHECKING:
    from spikewright.engine.controller import Controller

AGENT_FILE = "agent.safetensors"
FORMAT_VERSION = 1


class Activity(Settings):
    """Means per decision, measured in play."""

    spikes: float
    synaptic_operations: float
    """Spikes that crossed a synapse, counted once for each synapse."""


@dataclasses.dataclass(frozen=True, eq=False)
class Agent:
    """Turns observations into actions. It has state, so give each environment a copy of its own."""

    design: Design
    scaling: Scaling
    network: Network
    source: Source
    """What it was trained on."""
    activity: Activity | None = None
    factory: Factory | None = None
    """The user's function that makes the environment. It is never saved."""

    def __post_init__(self) -> None:
        if self.network.neuron != self.design.neuron:
            raise SpikewrightError("the network's neuron is not the one that the design names")
        if self.network.neurons < self.design.inputs + self.design.outputs:
            raise SpikewrightError("the network has too few neurons for its inputs and outputs")
        for values in self.scaling:
            fits = values.shape == (self.design.observations.size,) and values.dtype == np.float64
            if not fits or not np.isfinite(values).all():
                raise SpikewrightError("the scaling needs one finite float64 for each feature")

    def reset(self, seed: int | None = None) -> None:
        """Start an episode. The seed matters only to a decoder that draws ties by lot."""
        self._controller.reset(seed or 0)

    def act(self, observation: Any) -> Any:
        """The action for `observation`, ready for `env.step`."""
        return self._controller.act(observation)

    def save(self, path: str | os.PathLike[str]) -> None:
        storage.write_atomically(
            storage.user_path(path), storage.pack("agent", FORMAT_VERSION, *self.state())
        )

    @cached_property
    def _controller(self) -> "Controller":
        from spikewright.engine.controller import Controller

        return Controller(self.cohort())

    def __getstate__(self) -> dict[str, Any]:
        """A copy starts at the beginning of an episode."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def __repr__(self) -> str:
        size = f"{self.network.neurons} {self.design.neuron.name} neurons"
        return f"<Agent for {self.source.task}: {size}, {self.network.synapses} synapses>"

    def cohort(self) -> Cohort:
        """The agent as the engine takes it."""
        network, (center, gain) = self.network, self.scaling
        weights, bias, scaling = (
            network.weights[None],
            network.bias[None],
            Scaling(center[None], gain[None]),
        )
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
        header = {
            "design": self.design.describe(),
            "layers": [{"kind": "recurrent"}],
            "source": self.source.describe(),
            "activity": self.activity and self.activity.describe(),
        }
        layer = {name: getattr(self.network, name) for name in ("pre", "post", "weights", "bias")}
        return header, storage.flatten({"layers": {"0": layer}, "scaling": self.scaling})

    @classmethod
    def restore(cls, header: dict[str, Any], arrays: storage.Arrays) -> Self:
        design, saved = Design(**header["design"]), storage.unflatten(arrays)
        if header["layers"] != [{"kind": "recurrent"}]:
            raise SpikewrightError("it has layers that this release does not know; upgrade it")
        return cls(
            design,
            Scaling(**saved["scaling"]),
            Network(design.neuron, **saved["layers"]["0"]),
            Source(**header["source"]),
            header["activity"] and Activity(**header["activity"]),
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
        raise SpikewrightError(f"{path} holds no agent; if it is an unfinished run, resume it")
    with storage.unpack(file, "agent", FORMAT_VERSION) as (header, arrays):
        return dataclasses.replace(Agent.restore(header, arrays), factory=env)
