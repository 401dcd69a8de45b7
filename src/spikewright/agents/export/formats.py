"""The one way in to every format."""

import dataclasses
import os
from typing import TYPE_CHECKING, Any

from spikewright.agents.agent import Agent, AgentLike, loaded
from spikewright.agents.export.options import Options
from spikewright.agents.importing import bare
from spikewright.core import storage
from spikewright.core.errors import SpikewrightError
from spikewright.engine.network import Network
from spikewright.tasks.source import Factory

if TYPE_CHECKING:
    from spikewright.nn.exporting import Module


@dataclasses.dataclass(frozen=True)
class Export:
    figures: dict[str, Any]

    def summary(self) -> dict[str, Any]:
        return dict(self.figures)


def export(
    agent: "AgentLike | Network | Module",
    out: str | os.PathLike[str],
    to: str = "c",
    *,
    integer: bool = False,
    prefix: str = "agent",
    max_loss: float = 0.02,
    accept_loss: bool = False,
    episodes: int | None = None,
    time_step: float | None = None,
    env: str | Factory | None = None,
    weight_bits: int | None = None,
    verify: str | None = None,
    example: Any = None,
    output: str | None = None,
) -> Export:
    """Write C or an "arduino" library into the folder `out`, or NIR into the file `out`.

    The `integer` agent is scored beside the original, and refused if it loses more than the share
    `max_loss` of the score, unless `accept_loss` is set. `time_step` is NIR's, in seconds.
    `to` may also be "nir-norse" or "nir-snntorch", for that library's own importer.
    `weight_bits` is 8 or 16, and by default the fewer that keep the score. `verify` names a chip,
    on whose emulator the C is tested and measured.

    A PyTorch model needs an `example` that it takes, on which the result is checked. For anything
    else such inputs stand in for a task. A model or a bare network gives its "values", or with
    `output="class"` the place of the greatest.
    """
    options = Options(
        to=to,
        integer=integer,
        prefix=prefix,
        max_loss=max_loss,
        accept_loss=accept_loss,
        episodes=episodes,
        time_step=time_step,
        weight_bits=weight_bits,
        verify=verify,
    )
    path = storage.user_path(out).absolute()
    network, subject = _subject(agent, example, output, options)
    if options.is_nir:
        from spikewright.agents.export.nir_graph import write_nir

        return Export(write_nir(network, subject, path, options.to, options.time_step))
    from spikewright.agents.export.c_folder import write_c

    assert subject is not None
    return Export(write_c(subject, path, options, env))


def _subject(
    given: Any, example: Any, output: str | None, options: Options
) -> tuple[Network, Agent | None]:
    """The network and its agent. Only NIR takes a network that is too large to have one."""
    coding: dict[str, Any] = {}
    if isinstance(given, Network):
        network, shape = given, given.layers[0].input_shape
        running = bare.Running(output=output or "values")
    elif hasattr(given, "named_modules"):
        if example is None:
            raise SpikewrightError("a PyTorch model needs example=, a tensor that it takes")
        from spikewright.nn.exporting import exported

        model = exported(given, example)
        network, shape, example = model.network, model.shape, model.inputs
        usual = "class" if model.encoder else "values"
        running = bare.Running(window=model.window, output=output or usual)
        coding = {"encoder": model.encoder, "takes_bytes": model.takes_bytes}
    elif not isinstance(getattr(given, "agent", given), Agent | str | os.PathLike):
        raise SpikewrightError(
            f"cannot export a {type(given).__name__}; give an agent, its path, or a PyTorch model"
        )
    elif output is not None:
        raise SpikewrightError("an agent has its output already; for a graph, give it to sw.load")
    else:
        agent = loaded(given).with_examples(example)
        return agent.network, agent
    try:
        agent = Agent(**bare.fields(network, shape, type(given).__name__, running, **coding))
    except SpikewrightError:
        if options.is_nir:
            return network, None
        raise
    # Examples may rescale the agent, and a graph must take the model's own inputs.
    return network, agent if options.is_nir else agent.with_examples(example)
